"""What the process around a handle may do to it: signals, forks and gevent."""

import json
import os
import subprocess
import sys
import textwrap
from itertools import count
from pathlib import Path
from queue import SimpleQueue

import pytest

from hived_memory.clients.runtime import Threads, Worker
from hived_memory.testing import Hive


@pytest.fixture(params=["grpc", "http"])
def python(request):
    def run(*arguments):
        environment = {**os.environ, "BOOTSTRAP": json.dumps(hive.bootstrap())}
        environment.pop("GRPC_ENABLE_FORK_SUPPORT", None)
        done = subprocess.run(
            [sys.executable, *map(textwrap.dedent, arguments)],
            env=environment,
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    with Hive(http=request.param == "http") as hive:
        yield run


def test_interrupts_at_random_moments_wedge_nothing(python):
    (struck,) = python("-m", "tests.clients.storm", "1", "25")
    assert int(struck) > 0


def test_a_fork_beside_a_busy_handle_harms_neither_side(python):
    program = """
        import os, signal, sys, threading
        from hived_memory import RunMemory, UsageError

        def keep_busy(call):
            while not is_over:
                call()

        memory, is_over = RunMemory.from_bootstrap(os.environ["BOOTSTRAP"], retry_for=0), False
        memory.artifacts.put("a", bytes(3_000_000))
        file = memory.artifacts.open("a")
        calls = memory.kv.list, lambda: memory.kv.put("k", b"v")
        threads = [threading.Thread(target=keep_busy, args=[call]) for call in calls]
        [thread.start() for thread in threads]
        for leave in os._exit, os._exit, sys.exit:
            if not os.fork():
                signal.alarm(30)
                for call in (*calls, file.read):
                    try:
                        call()
                        leave(1)
                    except UsageError:
                        pass
                memory.close()
                leave(0)
            print(os.wait()[1], flush=True)
        is_over = True
        print(len(file.read()))
    """
    assert python("-c", program) == ["0", "0", "0", "3000000"]


def test_an_interrupt_in_the_first_calls_imports_breaks_nothing(python):
    program = """
        import os, signal, sys, threading
        from hived_memory import RunMemory

        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "asyncio.streams":
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with RunMemory.from_bootstrap(os.environ["BOOTSTRAP"]) as memory:
            sys.addaudithook(interrupt)
            try:
                memory.resume()
            except KeyboardInterrupt:
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                print(memory.resume().step)
    """
    assert python("-c", program) == ["0"]


def test_a_handle_commits_and_closes_while_the_interpreter_shuts_down(python):
    program = """
        import os
        from hived_memory import Event, RunMemory

        def steps():
            with RunMemory.from_bootstrap(os.environ["BOOTSTRAP"]) as memory:
                memory.resume()
                try:
                    yield
                except GeneratorExit:
                    memory.commit("last", events=[Event("end", 1)])
            print(memory.step)

        next(unfinished := steps())
    """
    assert python("-c", program) == ["1"]


def test_under_gevent_a_waiting_call_lets_other_greenlets_run(python):
    program = """
        from gevent import monkey, spawn
        monkey.patch_all()
        import os
        from hived_memory import RunMemory

        with RunMemory.from_bootstrap(os.environ["BOOTSTRAP"]) as memory:
            with memory.lease("plan"):
                waiter = spawn(memory.lease("plan", wait=60).acquire)
                waiter.join(0.05)
                memory.artifacts.put("a", b"data")
            waiter.get()
            print(memory.artifacts.get("a").decode())
    """
    assert python("-c", program) == ["data"]


def test_a_worker_survives_an_interrupt_at_any_bytecode_of_wake():
    def interrupt_at(opcode):
        opcodes = count(1)

        def trace(frame, event, _):
            if frame.f_code is not Worker.wake.__code__:
                return None
            frame.f_trace_opcodes = True
            # Python runs no signal handler while a `with` takes or leaves a lock written in C.
            if event == "opcode" and not in_locking(frame) and next(opcodes) == opcode:
                raise KeyboardInterrupt
            return trace

        return trace

    def in_locking(frame):
        return frame.f_lineno == frame.f_code.co_firstlineno + 1

    for opcode in count(1):
        wanted, done = [], SimpleQueue()

        async def step(wanted=wanted, done=done):
            if wanted:
                done.put(True)

        worker, tracer = Worker(Threads(), step, "worker"), sys.gettrace()
        sys.settrace(interrupt_at(opcode))
        try:
            worker.wake()
            break
        except KeyboardInterrupt:
            wanted.append(True)
            worker.wake()
            assert done.get(timeout=30)
        finally:
            sys.settrace(tracer)
            worker.stop()
    assert opcode > 10
