"""The SDK's Session protocol, on a conversation."""

from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from agents import RunContextWrapper, SessionSettings, TResponseInputItem

from hived_memory import mapping
from hived_memory.drone.bridge import bridge_to
from hived_memory.drone.memory import AsyncRunMemory, RunMemory
from hived_memory.drone.scopes import AsyncBlocks, AsyncSharedMemory, SharedMemory
from hived_memory.integrations.openai_agents.conversation import Conversation, Item, as_stored
from hived_memory.integrations.openai_agents.runs import (
    Run,
    find_run,
    reopening_on_error,
    waiting_launch,
)
from hived_memory.integrations.openai_agents.turns import Turn, Turns

_opened = WeakKeyDictionary[AsyncBlocks, dict[str, Turns]]()
_plain_turns = WeakKeyDictionary[RunContextWrapper[Any], Turn]()
"""Those of agents that are not durable."""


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
        await self._catch_up()
        items = await self._history_for(wrapper) if wrapper else self._conversation.items
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None and limit >= 0:
            items = items[max(len(items) - limit, 0) :]
        copies: list[TResponseInputItem] = msgspec.to_builtins(items, builtin_types=[bytes])
        return copies

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        if not items:
            return
        new, note = as_stored(items), None
        with reopening_on_error(wrapper):
            if wrapper:
                if not (turn := _turn_of(wrapper)).has_history:
                    await self._catch_up()
                new, note = self._turns.take_new(turn, new)
            if new:
                await self._runtime.wait_for(lambda: self._conversation.add(new, note))

    async def pop_item(
        self, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> TResponseInputItem | None:
        """Remove the last item, and return it."""
        if wrapper and (turn := _turn_of(wrapper)).position:
            turn.position -= 1
        item: TResponseInputItem | None = await self._runtime.wait_for(self._conversation.pop)
        return item

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Erase every item."""
        await self._runtime.wait_for(self._conversation.clear)

    async def _catch_up(self) -> None:
        if not self._conversation.is_surely_current:
            await self._runtime.wait_for(self._conversation.refresh)

    async def _history_for(self, context: RunContextWrapper[Any]) -> list[Item]:
        """A run's first read decides its turn, so that a repeat sees the history it saw before."""
        launch = waiting_launch(context)
        if launch and launch.session is self and not launch.is_resumed:
            await Run.begin(launch, context, self._turns)
        turn = _turn_of(context)
        if turn.has_history:
            return self._conversation.items
        turn.has_history = True
        if not (find_run(context) or context.usage.requests):  # A RunState has made requests.
            self._turns.guess(turn)
        return self._conversation.before(turn.id)


def _turn_of(context: RunContextWrapper[Any]) -> Turn:
    if run := find_run(context):
        return run.turn
    return _plain_turns.get(context) or _plain_turns.setdefault(context, Turn())
