"""Reading back what is stored, in two ways: as a plain mindD client, and by the public API."""

import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

from hived_memory import AsyncRunMemory, rpcs
from tests.soak.errands import CALLS, CONVERSATION
from tests.soak.ledger import digest, fingerprint
from tests.soak.plan import COLONIES
from tests.soak.wire import Wire, mindd_token

_EARLIER_STATES = 3


@dataclass
class Stored:
    """One Run, by the public API."""

    last_write: str
    steps: list[int]
    states: dict[int, str]
    """The digests at the latest step and at a few earlier ones."""
    events: list[tuple[int, int, str]]
    """Each with its number and its step."""
    authors: set[str]
    receipts: list[tuple[int, str, str]]
    """The step, key and result of each recorded call."""


async def read_by_api(grant):
    async with AsyncRunMemory(grant) as memory:
        checkpoints = await memory.checkpoints.list()
        entries = await memory.transcript.read()
        latest = await memory.checkpoints.load()
        calls = await memory.journal(CALLS).transcript.read(types=["hived.call"])
        steps = [each.step for each in checkpoints]
        states = {latest.step: digest(latest.state)}
        for step in random.Random(grant.run.uid).sample(steps, min(len(steps), _EARLIER_STATES)):
            states[step] = digest((await memory.checkpoints.load(step)).state)
    has_later_events = len(entries) > checkpoints[-1].events
    return Stored(
        last_write=(entries[-1].payload if has_later_events else latest.state)["write"],
        steps=steps,
        states=states,
        events=[(e.seq, e.step, fingerprint(e.type, e.role, e.payload)) for e in entries],
        authors={entry.author.run for entry in entries},
        receipts=[(call.step, call.id, call.payload) for call in calls],
    )


async def read_conversation(grant):
    """A Session's latest state; and each line with its step, the line before it and its author."""
    async with AsyncRunMemory(grant) as memory:
        journal = memory.shared("session").journal(CONVERSATION)
        entries = await journal.transcript.read()
        state = (await journal.checkpoints.load()).state if entries else None
    return state, [(e.payload["line"], e.step, e.payload["after"], e.author.run) for e in entries]


def read_from_wire(endpoint, key):
    """Each Run's own transcript, by Colony and session; and how many of each kind of record."""
    sessions, records = defaultdict(list), Counter()
    for colony in COLONIES:
        with Wire(endpoint, mindd_token(key, colony), timeout=60) as wire:
            cursor = 0
            while page := wire.call(rpcs.EPISODIC_RANGE, after_cursor=cursor, limit=2000):
                cursor = page[-1].cursor
                for event in (each for each in page if each.session_id.endswith("/transcript")):
                    data = json.loads(event.payload)
                    alone = {"type": event.type, "role": event.role, "payload": data}
                    sessions[colony, event.session_id] += [
                        fingerprint(each["type"], each["role"], each["payload"])
                        for each in (data if event.type == "hived.pack" else [alone])
                    ]
            keys = [item.key for item in wire.call(rpcs.KV_SCAN)]
            records.update(
                key.split("/")[-2] for key in keys if "/journal/" in key and key[-1].isdigit()
            )
    return sessions, records
