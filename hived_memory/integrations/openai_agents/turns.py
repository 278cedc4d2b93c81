"""Whether a run repeats one that is already in its session, and so must not add its items again.

A session has to store a run's input before it can know the agent, and only a durable agent knows
whether it will replay. So the two meet here, under the run's context:

1. The run reads its history, without a last turn that was cut short and may now be repeated.
2. Its input is stored at once, unless an earlier turn has the same. Then it waits for step 3.
3. A durable agent picks its recording, whose id is that of the turn: an earlier one, or a new one.
4. Of the items that the run adds, those that its turn already has are left out.
"""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from agents import RunContextWrapper

from hived_memory.integrations.openai_agents.conversation import (
    Conversation,
    Item,
    StoredTurn,
    as_stored,
)
from hived_memory.integrations.openai_agents.watch import Watch

_IDENTITY = ("type", "role", "call_id")


@dataclass
class Turns:
    """What one handle has done with one conversation."""

    conversation: Conversation
    latest: tuple[str, Watch | None] = ("", None)
    """The turn that it last added to, and that turn's run."""
    has_moved_on: bool = False
    """Whether it has begun a new turn, after which it is not going through the old ones again."""

    @property
    def cut_short(self) -> StoredTurn | None:
        """The last turn, if its run stopped before its end."""
        last = self.conversation.owners[-1] if self.conversation.owners else None
        if not (last and last.is_open):
            return None
        id, watch = self.latest
        return last if id != last.id or (watch and watch.has_stopped()) else None


@dataclass
class Turn:
    """One run's dealings with its session."""

    id: str = field(default_factory=lambda: secrets.token_hex(10))
    turns: Turns | None = None
    """Set when the run reads its history."""
    history_length: int = 0
    left_out: StoredTurn | None = None
    """What that history lacked."""
    input: list[Item] | None = None
    unstored: list[Item] = field(default_factory=list)
    position: int = 0
    """How many of the run's items the stored turn is known to have."""
    watch: Watch | None = None
    """Set once a durable agent has begun the run."""
    has_ended: bool = False

    @property
    def is_open(self) -> bool:
        """An agent that is not durable does not tell when it ends."""
        return not self.has_ended if self.watch else self.position == 0

    def must_wait(self) -> bool:
        assert self.turns
        stored = self.turns.conversation.turns.values()
        return not self.watch and any(each.input == self.input for each in stored)

    def choose(self, whole_input: list[Item], can_go_on: Callable[[str], bool]) -> str:
        """A program that starts again repeats its turns from the first, or only the last one."""
        assert self.turns
        stored = list(self.turns.conversation.turns.values())
        candidates = [each for each in stored[-1:] if can_go_on(each.id)]
        if not self.turns.has_moved_on:
            candidates[:0] = [each for each in stored if can_go_on(each.id)][:1]
        if self.left_out and self.left_out.items == self.left_out.input:
            candidates.append(self.left_out)
        repeated = next((each for each in candidates if self._repeats(each, whole_input)), None)
        if repeated and not self.position:
            self.id = repeated.id
        else:
            self.turns.has_moved_on = True
        self.turns.latest = self.id, self.watch
        return self.id

    def take_new(self, conversation: Conversation) -> list[Item]:
        """The unstored items, after any that an earlier try at this turn stored."""
        waiting = self.left_out
        if not self.watch and waiting and waiting.items == waiting.input == self.input:
            self.id = waiting.id
        items, self.unstored = self.unstored, []
        stored = conversation.turns.get(self.id)
        known = 0
        for item, earlier in zip(
            items, stored.items[self.position :] if stored else (), strict=False
        ):
            if any(item.get(name) != earlier.get(name) for name in _IDENTITY):
                break
            known += 1
        self.position += len(items)
        return items[known:]

    def restore_history(self, whole_input: list[Item], request: list[Item]) -> None:
        """Show the model the turn that was left out, if this run does not repeat it after all."""
        if not (self.left_out and self.left_out.id != self.id and self.input):
            return
        halves = Counter(item.get("call_id") for item in self.left_out.items)
        has_unanswered_call = any(call and count == 1 for call, count in halves.items())
        start = len(whole_input) - len(self.input)
        if not has_unanswered_call and request[: len(whole_input)] == whole_input:
            request[start:start] = as_stored(self.left_out.items)

    def _repeats(self, stored: StoredTurn, whole_input: list[Item]) -> bool:
        if self.input is not None:
            return self.input == stored.input
        # A streamed run starts its agent before it stores its input, which follows the history.
        start = len(whole_input) - len(stored.input)
        return 0 <= start <= self.history_length and whole_input[start:] == stored.input


_turns = WeakKeyDictionary[RunContextWrapper[Any], Turn]()


def turn_of(context: RunContextWrapper[Any]) -> Turn:
    return _turns.get(context) or _turns.setdefault(context, Turn())


def is_starting(context: RunContextWrapper[Any]) -> bool:
    """A run that goes on from a RunState is not: it has asked a model before."""
    turn = turn_of(context)
    return not (turn.turns or turn.watch or context.usage.requests)
