"""A cancel, or Ctrl-C, while a write waits: before it lands and after."""

import asyncio
import signal
import threading
from itertools import count

import pytest

from hived_memory import AsyncRunMemory, RunMemory
from hived_memory.clients.runtime import run_blocking
from tests.support import wait_until

OLD, NEW = b"old", b"new" * 100_000


def value(memory, key):
    return (item := memory.kv.get(key)) and item.value


def texts(memory, key):
    return [hit.text for hit in memory.knowledge.search(key, mode="sparse")]


# The write, on either kind of handle, and what must come true without its caller.
WRITES = {
    "put": (lambda m, key: m.kv.put(key, NEW), lambda m, key: value(m, key) == NEW),
    "swap": (lambda m, key: m.kv.put(key, NEW, if_version=1), lambda m, key: value(m, key) == NEW),
    "create": (
        lambda m, key: m.kv.put(f"{key}+", NEW, if_version=0),
        lambda m, key: value(m, f"{key}+") == NEW,
    ),
    "update": (
        lambda m, key: m.kv.update(key, lambda old: old + b"!"),
        lambda m, key: value(m, key) == b"old!",
    ),
    "delete": (lambda m, key: m.kv.delete(key), lambda m, key: not value(m, key)),
    "add": (
        lambda m, key: m.knowledge.add(f"{key} anew", id=key),
        lambda m, key: texts(m, key) == [f"{key} anew"],
    ),
    "forget": (lambda m, key: m.knowledge.delete(key), lambda m, key: not texts(m, key)),
    "upload": (
        lambda m, key: m.artifacts.put(key, NEW),
        lambda m, key: m.artifacts.get(key) in (OLD, NEW),
    ),
    "remove": (lambda m, key: m.artifacts.delete(key), lambda m, key: not m.artifacts.stat(key)),
    "acquire": (lambda m, key: m.lease(key, ttl=600).acquire(), lambda m, key: is_free(m, key)),
}


def is_free(memory, name):
    with memory.lease(name, wait=20) as lease:
        return lease.is_held


class Interrupting:
    """Makes a call on a blocking handle, and says whether the fault got it interrupted."""

    def __init__(self, grant):
        self.memory = RunMemory(grant)

    def run(self, call):
        return call()

    def strike(self, call, fault):
        is_over = False

        def interrupt(*_):
            if not is_over:
                raise KeyboardInterrupt

        def press_ctrl_c():
            while not (is_over or fault.struck.wait(0.002)):
                pass
            if not is_over:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        handler = signal.signal(signal.SIGINT, interrupt)
        (presser := threading.Thread(target=press_ctrl_c)).start()
        try:
            call()
            return False
        except KeyboardInterrupt:
            return True
        finally:
            is_over = True
            presser.join()
            signal.signal(signal.SIGINT, handler)

    def settle(self):
        run_blocking(self.memory._core._connection.runtime.settle(30))


class Cancelling:
    """The same for asyncio."""

    def __init__(self, grant):
        self.memory, self.loop = AsyncRunMemory(grant), asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def run(self, call):
        async def main():
            return await call()

        return asyncio.run_coroutine_threadsafe(main(), self.loop).result()

    def strike(self, call, fault):
        async def main():
            task = asyncio.ensure_future(call())
            while not (task.done() or fault.struck.is_set()):
                await asyncio.wait([task], timeout=0.002)
            was_waiting = task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() if was_waiting else not task.exception()
            return was_waiting

        return self.run(main)

    def settle(self):
        self.run(lambda: self.memory._connection.runtime.settle(30))


@pytest.fixture
def grant(hive):
    return hive.grant()


@pytest.fixture
def witness(grant):
    with RunMemory(grant) as memory:
        yield memory


@pytest.fixture
def drone(grant, style):
    drone = (Interrupting if style == "sync" else Cancelling)(grant)
    yield drone
    drone.run(drone.memory.close)
    if style == "async":
        drone.loop.call_soon_threadsafe(drone.loop.stop)


@pytest.mark.parametrize("name", WRITES)
def test_a_write_ends_well_whichever_wait_loses_its_caller(hive, drone, witness, name):
    write, has_ended_well = WRITES[name]
    for wait in count():
        key = f"key{wait}"
        witness.kv.put(key, OLD)
        witness.knowledge.add(key, id=key)
        witness.artifacts.put(key, OLD)
        fault = hive.faults.pause(wait // 2 + 1, after=wait % 2)
        was_struck = drone.strike(lambda: write(drone.memory, key), fault)  # noqa: B023
        hive.faults.clear()
        if not was_struck:
            break
        wait_until(lambda: has_ended_well(witness, key))  # noqa: B023
        drone.settle()  # Or the next fault could strike what is left of this write.
    assert wait >= 2


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("op", ["lease.renew", "lease.release"])
def test_a_release_that_loses_its_caller_still_releases(hive, drone, witness, op, after):
    lease = drone.memory.lease("plan", ttl=600)
    drone.run(lease.acquire)
    assert drone.strike(lease.release, hive.faults.pause(1, op=op, after=after))
    hive.faults.clear()
    assert not lease.is_held
    assert is_free(witness, "plan")


def test_a_wait_that_loses_its_caller_never_takes_the_lease(hive, drone, witness):
    with witness.lease("plan"):
        fault = hive.faults.pause(1, op="lease.acquire")
        assert drone.strike(drone.memory.lease("plan", ttl=600, wait=600).acquire, fault)
    fault.release()
    drone.run(drone.memory.lease("plan", wait=20).acquire)


def test_a_cancelled_write_cannot_overtake_the_next(hive):
    async def main():
        async with AsyncRunMemory(hive.grant()) as memory:
            fault = hive.faults.pause(1)
            first = asyncio.create_task(memory.kv.put("k", b"first"))
            await asyncio.to_thread(fault.struck.wait)
            asyncio.get_running_loop().call_later(0.05, fault.release)
            first.cancel()
            assert await memory.kv.put("k", b"second") == 2

    asyncio.run(main())


def test_an_interrupted_upload_leaves_the_callers_file_alone(hive, witness, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    (path := tmp_path / "new").write_bytes(NEW)
    witness.artifacts.put("a", OLD)
    with path.open("rb") as file:
        with pytest.raises(KeyboardInterrupt):
            witness.artifacts.put("a", file, progress=interrupt)
        assert witness.artifacts.get("a") == OLD
        file.seek(0)
        witness.artifacts.put("a", file)
    assert witness.artifacts.get("a") == NEW
