"""Several processes on one file, with real kills and real signals."""

import random
import sys
import time

import pytest

from hived_memory import Issuer, LeaseHeldError, Operator, Run, RunMemory, local
from hived_memory.tokens import SigningKey
from tests.support import wait_until

DRONE = """
    with RunMemory(local(path, run=sys.argv[2])) as memory:
        step = memory.resume().state or 0
        try:
            while True:
                step += 1
                memory.commit(step, [Event("step", step)])
                memory.artifacts.put("latest", b"%8d" % step * 1000)
                print(step)
        except StaleAttemptError:
            print("replaced")
"""
STUB = """
    from hived_memory.cli import main

    os.environ["HIVED_MEMORY_SIGNING_KEY"] = sys.argv[2]
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    main(["stub", "--data", path, "--listen", "127.0.0.1:0"])
"""


def test_kills_lose_nothing_and_harm_no_other_process(path, child):
    key, dice = SigningKey.generate().secret_hex, random.Random(1)
    stub, acknowledged = child(STUB, key), {}
    drones = {run: child(DRONE, run) for run in "ab"}
    issuer = Issuer(endpoint=stub.stdout.readline().partition("=")[2], signing_key=key)
    with RunMemory(issuer.grant(Run("local", "agent", "served", 5))) as served:
        served.resume()
        for turn, run in enumerate("abab"):
            first = drones[run].stdout.readline()
            assert int(first) > acknowledged.get(run, 0)
            served.commit(turn)
            time.sleep(dice.uniform(0.01, 0.05))
            assert drones[run].poll() is None
            drones[run].kill()
            acknowledged[run] = int([first, *drones[run].stdout][-1])
            if turn < 2:
                drones[run] = child(DRONE, run)
    stub.kill()
    for run, last in acknowledged.items():
        with RunMemory(local(path, run=run)) as memory:
            step = memory.resume().state
            assert memory.run.attempt == 3 and step - last in (0, 1)
            assert [entry.payload for entry in memory.transcript.read()] == [*range(1, step + 1)]
            latest = memory.artifacts.get("latest")
            assert latest == latest[:8] * 1000 and int(latest[:8]) >= last
    assert len(list(path.parent.glob("*-artifacts/*"))) == 2
    with RunMemory(local(path, run="served")) as memory:
        assert (memory.run.attempt, memory.resume().state) == (6, 3)


def test_a_live_drone_is_followed_and_then_taken_over(path, child):
    drone = child(DRONE, "r")
    drone.stdout.readline()
    entries = Operator(Issuer(endpoint=f"sqlite:///{path}")).follow("local", "r")
    assert [next(entries).payload for _ in range(50)] == list(range(1, 51))
    with RunMemory(local(path, run="r")) as memory:
        assert all(len(memory.artifacts.get("latest")) == 8000 for _ in range(200))
        step = memory.resume().state
    *_, acknowledged, last_words = drone.stdout.read().split()
    assert step - int(acknowledged) in (0, 1) and last_words == "replaced"


def test_leases_mail_and_uploads_work_between_processes(path, child):
    other = child("""
        import io

        class Slow(io.BytesIO):
            def read(self, size=-1):
                if self.tell() and os.path.exists(path + "-artifacts") and not waited:
                    waited.append(print("uploading") or input())
                return super().read(size)

        waited = []
        with RunMemory(local(path, run="other", shared={"agent": "write"})) as memory:
            team = memory.shared("agent")
            with team.lease("report", ttl=60):
                team.artifacts.put("report", Slow(bytes(5_000_000)))
            team.mailbox.send("me", "done")
    """)
    assert other.stdout.readline() == "uploading\n"
    wait_until(lambda: list(path.parent.glob("*-artifacts/*")))
    with RunMemory(local(path, run="me", shared={"agent": "write"})) as memory:  # It sweeps.
        team = memory.shared("agent")
        with pytest.raises(LeaseHeldError), team.lease("report"):
            pass
        print(file=other.stdin, flush=True)
        with team.lease("report", wait=30):
            assert team.artifacts.get("report") == bytes(5_000_000)
        assert [mail.payload for mail in team.mailbox.read(wait=30)] == ["done"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's locks")
def test_an_agent_may_read_its_own_folder(path, child):
    with RunMemory(local(path, run="r"), retry_for=0) as memory:
        memory.resume()
        assert all(file.read_bytes() for file in path.parent.iterdir())
        assert child("local(path, run='other')").wait() == 0
        memory.commit("kept")
        reader = child("print(RunMemory(local(path, run='r')).resume().state)")
        assert reader.stdout.read() == "kept\n"


def test_a_fork_works_unless_the_file_is_open(child):
    process = child("""
        def fork():
            if not os.fork():
                try:
                    print(local(path, run="r").run.attempt)
                except UsageError as error:
                    print(error)
                os._exit(0)
            os.wait()

        with RunMemory(local(path, run="r")) as memory:
            fork()
            memory.kv.put("k", b"1")
            fork()
            print(memory.kv.put("k", b"2"))
    """)
    worked, refused, went_on = process.stdout.read().splitlines()
    assert (worked, went_on) == ("2", "2") and "'spawn'" in refused


def test_ctrl_c_never_leaves_a_lock_or_a_transaction_open(child):
    process = child(
        """
        import random, signal, sqlite3
        from concurrent.futures import ThreadPoolExecutor

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: None
        dice, kept, pool = random.Random(1), [], ThreadPoolExecutor(1)
        memory, bystander = (RunMemory(local(path, run=run)) for run in "ab")
        memory.knowledge.add_many([Document(f"word {n}", id=str(n)) for n in range(30)])
        notes, outsider = memory.log("notes"), sqlite3.connect(path, isolation_level=None)
        calls = (
            lambda: memory.kv.put("k", b"v"),
            lambda: memory.kv.get_many(["k", "l"]),
            lambda: notes.append(Event("note")),
            lambda: notes.read(last=30),
            lambda: memory.knowledge.search("word"),
            lambda: memory.artifacts.put("a", b"bytes"),
        )
        for call in calls:
            call()
        for turn in range(int(sys.argv[2])):
            try:
                signal.setitimer(signal.ITIMER_REAL, dice.uniform(1e-5, 1e-3))
                for _ in range(50):
                    calls[turn % len(calls)]()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as interrupt:
                kept.append(interrupt)  # With its frames, as a REPL or a logger would.
            outsider.execute("REPLACE INTO attempts VALUES ('a', 'b', ?)", (turn,))
            pool.submit(bystander.kv.put, "k", b"v").result(60)
        print(len(kept), memory.artifacts.get("a"))
    """,
        "400",
    )
    interrupts, artifact = process.stdout.read().split()
    assert int(interrupts) > 300 and artifact == "b'bytes'"


def test_a_process_ends_although_its_loop_was_left_waiting_for_mail(child):
    process = child("""
        import asyncio
        from hived_memory import AsyncRunMemory
        loop = asyncio.new_event_loop()
        waiting = loop.create_task(AsyncRunMemory(local(path, run="r")).mailbox.read(wait=600))
        loop.run_until_complete(asyncio.sleep(0.3))
    """)
    assert process.wait(timeout=30) == 0
