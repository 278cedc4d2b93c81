"""Keeping other libraries' locks off the main thread.

A signal handler can raise between any two bytecodes of the main thread. grpcio, httpcore and
`threading` itself are then left holding a lock, and whoever needs it next waits for good. So their
code runs on a helper thread, and the main thread waits on a `SimpleQueue`, which is written in C.
"""

import _thread
import contextvars
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

_BATCH_SECONDS = 0.004
_SPARE_HELPERS = 2
_END: Any = sentinel("_END")
_BROKEN: Any = sentinel("_BROKEN")

_idle: list[queue.SimpleQueue[Callable[[], object]]] = []
"""The inbox of each helper that has nothing to do."""
os.register_at_fork(after_in_child=_idle.clear)


class BrokenOffError(Exception):
    """The caller stopped feeding items before their end."""


class _Outcome(NamedTuple):
    value: Any
    error: BaseException | None = None

    def unwrap(self) -> Any:
        try:
            if self.error:
                raise self.error
            return self.value
        finally:
            del self  # Or the error and its traceback would hold each other.


def can_be_interrupted() -> bool:
    # No other thread runs while the interpreter shuts down, so there is no helper to turn to.
    return threading.get_ident() == threading.main_thread().ident and not sys.is_finalizing()


def start_thread(function: Callable[[], object], name: str) -> None:
    """Start a daemon thread. An interrupt leaves it either started or not."""
    thread = threading.Thread(target=function, name=name, daemon=True)
    if can_be_interrupted():
        # Low-level, but documented, and the only way to start a thread that takes no Python lock.
        _thread.start_new_thread(thread.start, ())
    else:
        thread.start()


def call[T](function: Callable[[], T]) -> T:
    """Call `function`, which goes on to its end if the caller is interrupted."""
    if not can_be_interrupted():
        return function()
    news: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
    hand_over(function, news.put)
    return news.get().unwrap()  # type: ignore[no-any-return]


def iterate[T](items: Generator[T], *, may_idle: bool) -> Generator[T]:
    """Run a generator: unless it may idle, some milliseconds of it for each change of thread."""
    turn = threading.Lock()
    has_ended = False

    def take() -> tuple[list[T], Exception | None]:
        nonlocal has_ended
        batch: list[T] = []
        until = 0.0
        with turn:
            try:
                for item in items:
                    batch.append(item)
                    until = until or time.monotonic() + _BATCH_SECONDS  # From the first item on.
                    if may_idle or time.monotonic() > until:
                        return batch, None
            except Exception as error:
                return batch, error
        has_ended = True
        return batch, None

    def close() -> None:
        with turn:
            items.close()

    try:
        while not has_ended:
            batch, failure = call(take)
            yield from batch
            if failure:
                raise failure
    finally:
        failure = None  # Or the error and its traceback would hold each other.
        if not has_ended and not sys.is_finalizing():
            hand_over(close, lambda _: None)


def feed[Item, T](items: Iterator[Item], consume: Callable[[Iterator[Item]], T]) -> T:
    """Call `consume` on a helper, and make its items here, one ahead of it.

    That overlaps making them with using them, and keeps their source's callbacks on the caller's
    thread. If the source fails or is interrupted, the consumer's iterator raises BrokenOffError.
    """
    pipe: queue.SimpleQueue[Item] = queue.SimpleQueue()
    news: queue.SimpleQueue[_Outcome | None] = queue.SimpleQueue()

    def piped() -> Iterator[Item]:
        while (item := pipe.get()) is not _END:
            if item is _BROKEN:
                raise BrokenOffError
            news.put(None)
            yield item

    try:
        hand_over(lambda: consume(piped()), news.put)
        news.put(None)
        outcome = None
        for item in items:
            pipe.put(item)
            if outcome := news.get():
                break
        else:
            pipe.put(_END)
        while not outcome:
            outcome = news.get()
        return outcome.unwrap()  # type: ignore[no-any-return]
    finally:
        outcome = None  # Or the error and its traceback would hold each other.
        pipe.put(_BROKEN)


def hand_over(function: Callable[[], object], report: Callable[[_Outcome], object]) -> None:
    context = contextvars.copy_context()
    try:
        inbox, is_new = _idle.pop(), False
    except IndexError:
        inbox, is_new = queue.SimpleQueue(), True

    def job() -> bool:
        outcome = _outcome_of(lambda: context.run(function))
        if stays := len(_idle) < _SPARE_HELPERS:
            _idle.append(inbox)  # Before the report, so that the caller's next call finds it.
        report(outcome)
        return stays

    inbox.put(job)
    if is_new:
        start_thread(lambda: _help(inbox), "hived-memory-helper")


def _outcome_of(function: Callable[[], object]) -> _Outcome:
    try:
        return _Outcome(function())
    except BaseException as error:
        return _Outcome(None, error)


def _help(inbox: queue.SimpleQueue[Callable[[], object]]) -> None:
    while inbox.get()():
        pass
