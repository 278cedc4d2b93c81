"""Whether a run repeats one that is already in its session, and so must not add its items again.

A turn is what one run adds to a session. A run that repeats a turn reads the history up to that
turn, and of the items that it adds, those that the turn already has are left out.
"""

import secrets
from dataclasses import dataclass, field

from hived_memory.integrations.openai_agents.conversation import (
    Conversation,
    Item,
    StoredTurn,
    TurnNote,
)
from hived_memory.integrations.openai_agents.launch import request_for
from hived_memory.integrations.recording import TurnTest

_IDENTITY = ("type", "role", "call_id")


def _new_id() -> str:
    return secrets.token_hex(10)


@dataclass
class Turn:
    """One run's dealings with its session."""

    id: str = field(default_factory=_new_id)
    request: str | None = None
    has_history: bool = False
    is_at_input: bool = False
    """Whether the next items that it adds are its input."""
    position: int = 0
    """How many items it has added."""


@dataclass
class Turns:
    """What one handle has done with one conversation."""

    conversation: Conversation
    latest: str = ""
    """The turn that it last added to."""
    has_moved_on: bool = False
    """Whether it has begun a new turn, after which it is not going through the old ones again."""

    def choose(self, turn: Turn, is_free: TurnTest, is_recorded: TurnTest) -> str:
        """A program that starts again repeats its turns from the first, or only the last one."""
        stored = (each for each in reversed(self.conversation.turns.values()) if each.request)
        last, unanswered = next(stored, None), self._unanswered()
        candidates = [last] if last and (last is unanswered or is_recorded(last.id)) else []
        if not self.has_moved_on:
            earlier = [each for each in stored if is_recorded(each.id) and is_free(each.id)]
            candidates[:0] = earlier[-1:]
        repeats = [each for each in candidates if each.request == turn.request and is_free(each.id)]
        if repeats:
            turn.id = repeats[0].id
        else:
            self.has_moved_on = True
        return turn.id

    def guess(self, turn: Turn) -> None:
        """For an agent that is not durable, whose input is not known until it is added.

        It may repeat an input that another handle has left without an answer.
        """
        turn.is_at_input = True
        if (unanswered := self._unanswered()) and unanswered.id != self.latest:
            turn.id = unanswered.id

    def take_new(self, turn: Turn, items: list[Item]) -> tuple[list[Item], TurnNote]:
        """The items after any that an earlier try at this turn stored, and the note for them."""
        stored = self.conversation.turns.get(turn.id)
        if turn.is_at_input and not turn.request:
            turn.request, turn.is_at_input = request_for(items), items[-1].get("role") == "user"
            if stored and stored.request != turn.request:  # The guess was wrong.
                turn.id, stored = _new_id(), None
        known = 0
        for item, earlier in zip(
            items, stored.items[turn.position :] if stored else (), strict=False
        ):
            if any(item.get(name) != earlier.get(name) for name in _IDENTITY):
                break
            known += 1
        note = TurnNote(id=turn.id, request=turn.request, is_input=turn.is_at_input)
        turn.position += len(items)
        turn.is_at_input = False
        self.latest = turn.id
        return items[known:], note

    def _unanswered(self) -> StoredTurn | None:
        last = self.conversation.owners[-1] if self.conversation.owners else None
        return last if last and last.is_unanswered else None
