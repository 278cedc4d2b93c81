"""Holds one Run's ledger against what is stored. Pure, and it knows nothing of the journal.

Each write names the one that it followed. Walking back from the last stored write gives the Run's
one true history, which everything that any Drone was told must agree with.
"""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tests.soak.ledger import (
    SETTLED,
    Acknowledged,
    Ended,
    Ran,
    Resumed,
    Returned,
    Said,
    Sent,
    Snooped,
    digest,
)


class Violation(NamedTuple):
    kind: str
    detail: str

    def __str__(self):
        return f"{self.kind}: {self.detail}"


class RunLedger:
    def __init__(self, run, records):
        self.run = run
        self.records = records
        self.sent = {each.write: each for each in self.all(Sent)}
        self.resumes = self.all(Resumed)

    def all(self, kind):
        return [each for each in self.records if isinstance(each, kind)]

    def is_replaced(self, attempt, at):
        return any(each.attempt > attempt and each.time < at for each in self.resumes)

    def history_up_to(self, write):
        history = []
        while write in self.sent:
            history.append(self.sent[write])
            write = history[-1].after
        return history[::-1]


def check_answers(ledger):
    """What the Drones were told, whatever is stored."""
    uid = ledger.run.uid
    for each in ledger.all(Acknowledged):
        sent = ledger.sent[each.write]
        if ledger.is_replaced(sent.attempt, at=sent.time):
            yield Violation("stale commit", f"{each.write} was accepted after a later resume()")
    for each in ledger.resumes:
        if ledger.is_replaced(each.attempt, at=each.asked_at):
            yield Violation("stale resume", f"{uid}/{each.attempt} took the Run back")
    for each in ledger.all(Ended):
        is_latest = each.attempt == ledger.run.attempt
        if each.how == "crashed" or (is_latest and each.how == "refused"):
            yield Violation(f"Drone {each.how}", f"{uid}/{each.attempt}: {each.message}")
    for each in ledger.all(Snooped):
        for probe, keys in each.seen.items():
            if keys:
                yield Violation("seen across Runs", f"{uid} saw {keys[0]} by {probe}")


def check_stored(ledger, stored, on_wire):
    uid, history = ledger.run.uid, ledger.history_up_to(stored.last_write)
    position = {None: 0} | {sent.write: number for number, sent in enumerate(history, 1)}
    for each in ledger.all(Acknowledged):
        if each.write not in position:
            yield Violation("step lost", f"{each.write} was acknowledged and is not stored")
    for resumed in ledger.resumes:
        yield from _check_resume(ledger, resumed, history, position)

    states = {sent.step: sent.state for sent in history if sent.state}
    if stored.steps != list(states):
        yield Violation("step lost", f"{uid} lists steps {stored.steps}, not 1 to {len(states)}")
    for step, state in stored.states.items():
        if state != states.get(step):
            yield Violation("wrong state", f"{uid} at step {step}")

    events = [(sent.step, event) for sent in history for event in sent.events]
    expected, by_api = [event for _, event in events], [event for *_, event in stored.events]
    if on_wire is not None:
        yield from _check_events(expected, on_wire, f"{uid} on the wire")
    yield from _check_events(expected, by_api, f"{uid} by the API")
    if by_api == expected and stored.events != [(n, *each) for n, each in enumerate(events, 1)]:
        yield Violation("event misnumbered", f"{uid} has an event with a wrong seq or step")
    if stored.authors - {uid}:
        yield Violation("seen across Runs", f"{uid} holds events by {stored.authors}")
    yield from _check_calls(ledger, stored.receipts)


def check_conversation(ledgers, state, lines):
    """One Session's journal, which has passed between the Runs of these ledgers."""
    session = ledgers[0].run.session
    for (before, *_), (line, _, after, _) in pairwise([(None,), *lines]):
        if after != before:
            yield Violation("line lost", f"{line} of {session} follows {after}, not {before}")
    if state != (lines[-1][0] if lines else None):
        yield Violation("wrong state", f"{session} does not end with its last line")
    stored = {line: (step, author) for line, step, _, author in lines}
    for said in (each for ledger in ledgers for each in ledger.all(Said)):
        if stored.get(said.line) != (said.step, said.uid):
            yield Violation("line lost", f"{said.line} is not step {said.step} of {session}")


def _check_calls(ledger, receipts):
    """An attempt that does not know that it was replaced may still run a function. No other may."""
    uid, runs = ledger.run.uid, defaultdict(list)
    for each in sorted(ledger.all(Ran), key=lambda ran: (ran.attempt, ran.time)):
        runs[each.step, each.key].append(each)
    for step, key, receipt in receipts:
        if receipt != SETTLED and [each.receipt for each in runs[step, key]][-1:] != [receipt]:
            yield Violation("call ran again", f"{key} of {uid} at step {step}, once recorded")
    for (step, key), each in runs.items():
        if key == "mail" and len(each) > 1:
            yield Violation("call ran again", f"{key} of {uid} at step {step}, at most once")
    for each in ledger.all(Returned):
        if (each.step, each.key, each.receipt) not in receipts:
            yield Violation("result lost", f"{each.key} of {uid} at step {each.step}")
    keyed = {(each.step, each.key, each.idempotency_key) for each in ledger.all(Ran)}
    if not len(keyed) == len({each[:2] for each in keyed}) == len({each[2] for each in keyed}):
        yield Violation("wrong idempotency key", f"{uid} has not exactly one for each call")


def _check_resume(ledger, resumed, history, position):
    name = f"{resumed.uid}/{resumed.attempt}"
    if resumed.last_write not in position:
        yield Violation("step lost", f"{name} resumed at {resumed.last_write}, which is not stored")
        return
    before, after = history[: position[resumed.last_write]], history[position[resumed.last_write] :]
    step, state, events = 0, digest(None), []
    for sent in before:
        if sent.state:
            step, state, events = sent.step, sent.state, []
        else:
            events += sent.events
    if (resumed.step, resumed.state, resumed.events) != (step, state, events):
        yield Violation("wrong state", f"{name} did not resume with what step {step} left")
    for sent in after:
        if sent.attempt < resumed.attempt:
            yield Violation("stale commit", f"{sent.write} is stored, and {name} never saw it")
    for each in ledger.all(Acknowledged):
        if each.time < resumed.asked_at and position.get(each.write, 0) > len(before):
            yield Violation("step lost", f"{name} resumed without {each.write}")


def _check_events(expected, found, where):
    missing, extra = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
    for event in missing:
        yield Violation("event missing", f"{event} of {where}")
    for event in extra:
        kind = "event doubled" if event in expected else "event never committed"
        yield Violation(kind, f"{event} of {where}")
    if not missing and not extra and found != expected:
        yield Violation("events out of order", where)
