"""Shared by the tests: real text, a look at what is stored, and both kinds of handle."""

import asyncio
import inspect
import json
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from pydoc_data.topics import topics

import pytest

from hived_memory import AsyncRunMemory, RunMemory
from hived_memory.clients.connection import Connection, Minted
from hived_memory.clients.episodic import EpisodicClient
from hived_memory.clients.kv import KVClient
from hived_memory.clients.runtime import Threads, iterate_blocking, run_blocking
from hived_memory.grant import read_claims
from hived_memory.keeper.issuer import signer_of

PROSE = "\n".join(topics[name] for name in sorted(topics))


def prose(index, size=1000):
    """Real text that differs with the index."""
    start = index * 7919 % (len(PROSE) - size)
    return PROSE[start : start + size]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@contextmanager
def plain_connection(hive, run):
    """A connection for calls that RunMemory would not make, as any mindD client could."""
    claims = read_claims(hive.grant(run).token)
    del claims["attempt"]  # So that it neither raises the Run's fence nor goes stale.
    token = signer_of(hive.issuer).mint(claims, 600)
    connection = Connection(hive.endpoint, Minted(lambda: token), Threads(), retry_for=0)
    try:
        yield connection
    finally:
        run_blocking(connection.close())


def plain_kv(hive, run, method, *args, **keywords):
    with plain_connection(hive, run) as connection:
        return run_blocking(getattr(KVClient(connection, "hived"), method)(*args, **keywords))


def stored_keys(hive, run):
    """Every kv value of the Run, by its key."""
    items = plain_kv(hive, run, "scan", f"run/{run.uid}/", values=True)
    return {item.key: item.value for item in items}


def stored_events(hive, run, session="transcript"):
    """The events of one of the Run's sessions, or with "" those of all."""
    with plain_connection(hive, run) as connection:
        prefix = f"run/{run.uid}/"
        events = EpisodicClient(connection, "hived").range(session and prefix + session)
        return [event for event in iterate_blocking(events) if event.session_id.startswith(prefix)]


def stored_payloads(hive, run):
    """The transcript as any other mindD client would read it."""
    payloads = []
    for event in stored_events(hive, run):
        data = json.loads(event.payload)
        payloads += [each["payload"] for each in data] if event.type == "hived.pack" else [data]
    return payloads


@contextmanager
def interrupt_at(event):
    """Ctrl-C once the event is set, which must end the block."""

    def interrupt():
        event.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, previous)


class OnLoop:
    """Makes an async object look like its blocking twin, by running it on a loop elsewhere."""

    def __init__(self, target, loop):
        self.target, self.loop = target, loop

    def __getattr__(self, name):
        attribute = getattr(self.target, name)
        if callable(attribute):
            return lambda *args, **kwargs: self._adapt(attribute(*args, **kwargs))
        return self._adapt(attribute)

    def __enter__(self):
        return self._adapt(self.target.__aenter__())

    def __exit__(self, *failure):
        return self._adapt(self.target.__aexit__(*failure))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._adapt(anext(self.target))
        except StopAsyncIteration:
            raise StopIteration from None

    def _adapt(self, value):
        if inspect.isawaitable(value):

            async def wait():
                return await value

            value = asyncio.run_coroutine_threadsafe(wait(), self.loop).result()
        is_async = type(value).__name__.lstrip("_").lower().startswith("async")
        return OnLoop(value, self.loop) if is_async else value


@contextmanager
def opener(style):
    """A function that opens handles in this style, all of which are closed in the end."""
    with ExitStack() as stack:
        if style == "sync":
            yield lambda grant, **options: stack.enter_context(RunMemory(grant, **options))
            return
        loop = stack.enter_context(_background_loop())
        yield lambda grant, **options: stack.enter_context(
            OnLoop(AsyncRunMemory(grant, **options), loop)
        )


@contextmanager
def _background_loop():
    started, finished = threading.Event(), asyncio.Event()
    loops = []

    async def idle():
        loops.append(asyncio.get_running_loop())
        started.set()
        await finished.wait()

    thread = threading.Thread(target=lambda: asyncio.run(idle()), daemon=True)
    thread.start()
    started.wait()
    try:
        yield loops[0]
    finally:
        loops[0].call_soon_threadsafe(finished.set)
        thread.join()
