"""The SDK's Session protocol, on a conversation."""

from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from agents import RunContextWrapper, SessionSettings, TResponseInputItem

from hived_memory import mapping
from hived_memory.drone.bridge import bridge_to
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.drone.scopes import AsyncBlocks, AsyncSharedMemory, SharedMemory
from hived_memory.integrations.openai_agents.conversation import Conversation, as_stored
from hived_memory.integrations.openai_agents.runs import run_of
from hived_memory.integrations.openai_agents.turns import Turns, is_starting, turn_of

_opened = WeakKeyDictionary[AsyncBlocks, dict[str, Turns]]()


class HivedSession:
    """A conversation's history, in a Run's memory or in a scope that it shares."""

    def __init__(
        self,
        session_id: str,
        memory: RunMemory | AsyncRunMemory | SharedMemory | AsyncSharedMemory,
        *,
        session_settings: SessionSettings | None = None,
    ) -> None:
        mapping.check_name(session_id, "a session's id")
        self.session_id = session_id
        self.session_settings = session_settings
        scope, self._runtime = bridge_to(memory)
        journal = scope.journal(mapping.OPENAI_SESSION_JOURNALS + session_id)
        is_private = isinstance(scope, AsyncRunMemory)
        fresh = Turns(Conversation(journal, self._runtime, is_private=is_private))
        self._turns = _opened.setdefault(scope, {}).setdefault(session_id, fresh)
        self._conversation = self._turns.conversation

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """The items, oldest first; only the last `limit` if that is set."""
        conversation = self._conversation
        if not conversation.is_surely_current:
            await self._runtime.wait_for(conversation.refresh)
        items, turn = conversation.items, None
        if wrapper and (inner := _inner_turn(wrapper)):
            items = conversation.without({inner})
        elif wrapper and is_starting(wrapper):
            turn = turn_of(wrapper)
            turn.turns, turn.left_out = self._turns, self._turns.cut_short()
            if turn.left_out:
                items = conversation.without({each.id for each in turn.left_out})
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None and limit >= 0:
            items = items[max(len(items) - limit, 0) :]
        if turn:
            turn.history_length = len(items)
        copies: list[TResponseInputItem] = msgspec.to_builtins(items, builtin_types=[bytes])
        return copies

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        conversation = self._conversation
        if not items:
            return
        if not wrapper:
            stored = as_stored(items)
            await self._runtime.wait_for(lambda: conversation.add(stored))
            return
        if not (turn := turn_of(wrapper)).turns and not conversation.is_surely_current:
            await self._runtime.wait_for(conversation.refresh)
        turn.unstored += as_stored(items)
        if turn.turns and turn.input is None:
            turn.input = list(turn.unstored)
            turn.take_unanswered()
            if turn.must_wait():
                return
        await self._store(wrapper)

    async def pop_item(
        self, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> TResponseInputItem | None:
        """Remove the last item, and return it."""
        if wrapper:
            await self._store(wrapper)
            turn_of(wrapper).position = max(turn_of(wrapper).position - 1, 0)
        item: TResponseInputItem | None = await self._runtime.wait_for(self._conversation.pop)
        return item

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Erase every item."""
        await self._runtime.wait_for(self._conversation.clear)

    async def _store(self, wrapper: RunContextWrapper[Any]) -> None:
        conversation, turn = self._conversation, turn_of(wrapper)
        turn.id = _inner_turn(wrapper) or turn.id
        note = turn.note()
        new = turn.take_new(conversation)
        self._turns.latest = turn.id, turn.watch
        try:
            if new:
                await self._runtime.wait_for(lambda: conversation.add(new, note))
        except BaseException:
            turn.note_failure()
            raise


def _inner_turn(context: RunContextWrapper[Any]) -> str | None:
    """For an agent used as a tool, the id of its turn. Each try at that tool call has the same."""
    run = run_of(context)
    return run.recording.uuid if run and not run.turn else None
