"""The journals that one handle has opened."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any, Self, TypeForm

from hived_memory import errors, telemetry
from hived_memory.codec import state as state_codec
from hived_memory.codec.classes import Classes
from hived_memory.drone.context import RunContext
from hived_memory.journal import events as event_codec
from hived_memory.journal.attempt import Attempt
from hived_memory.journal.calls import Calls, Invocation
from hived_memory.journal.head import Found
from hived_memory.journal.reader import Reader
from hived_memory.journal.tenure import State, Write
from hived_memory.journal.writer import Writer
from hived_memory.mapping import Scope
from hived_memory.types import Event

_AT_ONCE = 16


class OpenJournal:
    """What the public classes of one journal share. As a `with`, it says where an error arose."""

    def __init__(self, context: RunContext, name: str, attempt: Attempt, classes: Classes) -> None:
        site = attempt.own._replace(scope=context.scope, name=name)
        self.context = context
        self.classes = classes
        self.reader = Reader(site)
        self.writer = Writer(site, attempt)
        self.calls = Calls(self.writer)
        self._attributes = telemetry.run_attributes(attempt.run)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, errors.HivedMemoryError):
            run = self.writer.attempt.run
            error.about(run=run.uid, attempt=run.attempt, step=self.writer.step)

    def check_blocks(self) -> None:
        self.context.namespace("kv")
        self.context.namespace("episodic")

    def declare(self, kind: TypeForm[Any] | None) -> None:
        state_codec.check_kind(kind)
        if kind is not None:
            self.classes = self.classes.including(kind)

    def span(self, name: str) -> AbstractContextManager[telemetry.Attributed]:
        return telemetry.span(f"hived_memory.{name}", self._attributes)

    def note_step(self, span: telemetry.Attributed, step: int) -> None:
        span.set_attribute(telemetry.STEP, step)
        if not self.writer.site.name:
            self.context.connection.span_attributes[telemetry.STEP] = step

    async def write(
        self, state: State | None, events: Iterable[Event], step: int | None = None
    ) -> tuple[Found, int]:
        write = Write(state, [*map(event_codec.encode, events)])
        tenure = await self.writer.tenure_when_ready()
        with tenure.lock:
            if state:
                self.calls.check_none_open(tenure)
            tenure.queue(write, step)
        await tenure.finish(write)
        return tenure.found, write.step

    async def call(self, key: str, invocation: Invocation, at_most_once: bool) -> Any:
        with self, self.span("call") as span:
            try:
                self.context.check_writable()
                span.set_attribute(telemetry.STEP, self.writer.step or 0)
                classes = self.classes.including_result_of(invocation.function)
                return await self.calls.run(
                    key, invocation, classes, span, at_most_once=at_most_once
                )
            except errors.HivedMemoryError as error:
                error.about(key=key)
                raise


class OpenJournals:
    def __init__(self, attempt: Attempt, classes: Classes) -> None:
        self.attempt = attempt
        self._classes = classes
        self._journals: dict[tuple[Scope, str], OpenJournal] = {}

    def own(self, context: RunContext) -> OpenJournal:
        return self._open(context, "")

    def named(self, context: RunContext, name: str) -> OpenJournal:
        event_codec.check_label(name, "a journal's name")
        journal = self._open(context, name)
        journal.check_blocks()
        return journal

    async def flush(self) -> None:
        async def flush(journal: OpenJournal) -> None:
            with journal, suppress(errors.ConflictError):  # Whoever has it now ships it.
                await journal.writer.flush()

        await self._on_each(flush)

    async def close(self, patience: float) -> None:
        """Flush what goes smoothly. The rest is safe in the heads."""
        is_answering = True

        async def close(journal: OpenJournal) -> None:
            nonlocal is_answering
            if is_answering:
                with suppress(errors.HivedMemoryError):  # Each call's caller has had this error.
                    await journal.calls.record_held()
                is_answering = await journal.writer.close(patience) and is_answering

        try:
            await self._on_each(close)
        finally:
            for journal in self._journals.copy().values():
                journal.writer.stop()

    def _open(self, context: RunContext, name: str) -> OpenJournal:
        place = context.scope, name
        return self._journals.get(place) or self._journals.setdefault(
            place, OpenJournal(context, name, self.attempt, self._classes)
        )

    async def _on_each(self, action: Callable[[OpenJournal], Awaitable[None]]) -> None:
        """On several at once, since each takes a few round trips."""
        left = [each for each in self._journals.copy().values() if each.writer.step is not None]
        runtime = self.attempt.own.kv.connection.runtime
        failures: list[Exception] = []
        ended: list[None] = []
        signal = runtime.signal()

        async def work() -> None:
            with suppress(IndexError):
                while not failures:
                    await action(left.pop())

        async def help_out() -> None:
            try:
                await work()
            except Exception as failure:
                failures.append(failure)
            finally:
                ended.append(None)
                signal.notify()

        helpers = min(len(left), _AT_ONCE) - 1
        for _ in range(helpers):
            runtime.spawn(help_out, "hived-memory-flush")
        await work()
        await signal.until(lambda: len(ended) >= helpers)
        if failures:
            raise failures[0]
