"""Whether a run repeats one that is already in its session, and so must not add its items again.

A turn is what one run adds to a session. The SDK has the session store a run's input before the
agent starts, yet only the durable agent knows whether the run is a replay. So the session and the
agent share a `Turn`, which they find by the run's context:

1. The run reads its history, without a last turn that was cut short and may now be repeated.
2. Its input is stored at once, unless an earlier turn has the same. Then it waits for step 3.
3. A durable agent chooses the turn, an earlier one or a new one, and with it its recording.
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
    TurnNote,
    as_stored,
)
from hived_memory.integrations.openai_agents.watch import Watch
from hived_memory.integrations.recording import Recording

_IDENTITY = ("type", "role", "call_id")


@dataclass
class Turns:
    """What one handle has done with one conversation."""

    conversation: Conversation
    latest: tuple[str, Watch | None] = ("", None)
    """The turn that it last added to, and that turn's run."""
    has_moved_on: bool = False
    """Whether it has begun a new turn, after which it is not going through the old ones again."""

    def cut_short(self) -> list[StoredTurn]:
        """The last turn and those that it went on from, if its run stopped before its end."""
        last = self.conversation.owners[-1] if self.conversation.owners else None
        id, watch = self.latest
        if not (last and last.is_open) or (id == last.id and not (watch and watch.has_stopped())):
            return []
        chain: list[StoredTurn] = []
        for turn in reversed(self.conversation.owners):
            if turn is not (chain[0] if chain else None):
                if not turn or (chain and chain[0].input):
                    break
                chain.insert(0, turn)
        return chain


@dataclass
class Turn:
    """One run's dealings with its session."""

    id: str = field(default_factory=lambda: secrets.token_hex(10))
    turns: Turns | None = None
    """Set when the run reads its history."""
    history_length: int = 0
    left_out: list[StoredTurn] = field(default_factory=list)
    """The turns that were cut short, and so kept out of that history."""
    input: list[Item] | None = None
    unstored: list[Item] = field(default_factory=list)
    position: int = 0
    """How many of the run's items the stored turn is known to have."""
    watch: Watch | None = None
    """Set once a durable agent has begun the run."""
    recording: Recording | None = None
    has_ended: bool = False

    def note(self) -> TurnNote:
        """What to store beside the next items. Only a durable agent tells when its run ends."""
        is_open = not self.has_ended if self.watch else self.unstored == self.input
        return TurnNote(id=self.id, input_length=len(self.input or ()), is_open=is_open)

    def note_failure(self) -> None:
        """A write failed, and takes the run with it, even after the agent's last reply."""
        if self.watch and self.recording:
            self.watch.note_failure()
            self.recording.reopen()

    def must_wait(self) -> bool:
        """Whether the input may be a repeat, which only step 3 can tell."""
        assert self.turns
        stored = self.turns.conversation.turns.values()
        return not self.watch and any(each.input == self.input for each in stored)

    def take_unanswered(self) -> None:
        """Even an agent that is not durable need not add an input that still awaits its answer."""
        for each in self.left_out:
            if not self.watch and each.items == each.input == self.input:
                self.id = each.id

    def choose(self, whole_input: list[Item], can_go_on: Callable[[str], bool]) -> str:
        """A program that starts again repeats its turns from the first, or only the last one."""
        assert self.turns
        stored = [each for each in self.turns.conversation.turns.values() if each.input]
        candidates = [each for each in stored[-1:] if can_go_on(each.id)]
        if not self.turns.has_moved_on:
            candidates[:0] = [each for each in stored if can_go_on(each.id)][:1]
        candidates += [each for each in self.left_out if each.items == each.input]
        repeated = next((each for each in candidates if self._repeats(each, whole_input)), None)
        if repeated and not self.position:
            self.id = repeated.id
        else:
            self.turns.has_moved_on = True
        self.turns.latest = self.id, self.watch
        return self.id

    def take_new(self, conversation: Conversation) -> list[Item]:
        """The unstored items, after any that an earlier try at this turn stored."""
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
        if not (self.left_out and self.left_out[0].id != self.id and self.input):
            return
        items = [item for each in self.left_out for item in each.items]
        halves = Counter(item.get("call_id") for item in items)
        has_unanswered_call = any(call and count == 1 for call, count in halves.items())
        start = len(whole_input) - len(self.input)
        if not has_unanswered_call and request[: len(whole_input)] == whole_input:
            request[start:start] = as_stored(items)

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
