"""Interrupts a Drone at random moments while another thread uses its handle.

python -m tests.clients.storm SEED ROUNDS, with a BootstrapResponse in $BOOTSTRAP.
"""

import faulthandler
import os
import random
import signal
import sys
import threading
import time

from hived_memory import RunMemory

DATA = random.Random(0).randbytes(300_000)


def calls(memory, name):
    def read():
        with memory.artifacts.open("data") as file:
            assert file.read(1000) + file.read() == DATA

    def hold():
        with memory.lease(name, ttl=0.5, wait=30):
            pass

    return [
        lambda: memory.kv.put(name, b"v"),
        lambda: memory.kv.get(name),
        lambda: memory.kv.update(name, lambda _: b"w"),
        memory.kv.list,
        lambda: memory.artifacts.put(name, DATA),
        lambda: memory.artifacts.open("data").close(),
        read,
        *([hold] if name == "other" else []),
    ]


def main(seed, rounds):
    chance, is_armed, is_over, failures = random.Random(seed), False, False, []

    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    def keep_busy():
        while not is_over:
            for call in calls(memory, "other"):
                call()

    signal.signal(signal.SIGALRM, interrupt)
    threading.excepthook = failures.append
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that strikes in a finalizer.
    with RunMemory.from_bootstrap(os.environ["BOOTSTRAP"]) as memory:
        memory.artifacts.put("data", DATA)
        mine, durations, struck = calls(memory, "main"), {}, 0
        for call in mine:
            call()
        other = threading.Thread(target=keep_busy)
        other.start()
        for _ in range(rounds):
            faulthandler.dump_traceback_later(30, exit=True)
            call = chance.choice(mine)
            try:
                is_armed = True
                delay = chance.uniform(1e-6, durations.get(call, 0.002))
                signal.setitimer(signal.ITIMER_REAL, delay)
                call()
                is_armed = False
            except KeyboardInterrupt:
                is_armed = False
                struck += 1
            started = time.monotonic()
            call()
            durations[call] = time.monotonic() - started
        is_over = True
        other.join()
    assert not failures, failures
    print(struck)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
