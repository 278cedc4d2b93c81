"""How much a soak has done. One in which little was done, or nothing broke, has shown nothing.

It is all counted from the ledgers, so a soak that is behind knows it in time to go on.
"""

from collections import Counter, defaultdict
from itertools import accumulate, pairwise

from tests.soak.checker import Violation
from tests.soak.ledger import Acknowledged, Ended, Failed, Ran, Returned, Said, Snooped
from tests.soak.plan import IN_FILE, LEAST_STEPS
from tests.soak.snooping import PROBES

_AT_LEAST_ONCE = (
    "takeovers",
    "stale writes refused",
    "events acknowledged",
    "calls replayed",
    "shared journals passed between Runs",
    "steps acknowledged in the file",
)


def count(ledgers):
    figures = Counter({"Runs": len(ledgers), "Runs at once": _most_at_once(ledgers)})
    for ledger in ledgers:
        acknowledged = ledger.all(Acknowledged)
        steps = sum(bool(each.ref) for each in acknowledged)
        figures["steps acknowledged"] += steps
        figures["steps acknowledged in the file"] += steps * (ledger.run.colony == IN_FILE)
        figures["events acknowledged"] += sum(
            len(ledger.sent[each.write].events) for each in acknowledged
        )
        returned = [(each.step, each.key) for each in ledger.all(Returned)]
        figures["calls run"] += len(ledger.all(Ran))
        figures["calls replayed"] += len(returned) - len(set(returned))
        figures["takeovers"] += len(sorted({each.attempt for each in ledger.resumes})[1:])
        refused = Counter(each.during for each in ledger.all(Ended) if each.how == "refused")
        figures["stale writes refused"] += refused["write"] + refused["errand"]
        figures["stale resumes and flushes refused"] += refused["resume"] + refused["flush"]
        figures["reads of siblings answered"] += sum(len(s.seen) for s in ledger.all(Snooped))
    figures["shared journals passed between Runs"] = _handovers(ledgers)
    figures.update(f"{each.error}s survived" for ledger in ledgers for each in ledger.all(Failed))
    return figures


def shortfalls(plan, ledgers, bites):
    figures = count(ledgers) + bites
    paced_steps = int(plan.runs * plan.seconds / plan.pace)
    least = dict.fromkeys([*bites, *_AT_LEAST_ONCE], 1)
    least["Runs at once"] = plan.runs
    least["steps acknowledged"] = max(plan.runs * (LEAST_STEPS - 1), paced_steps // 10)
    for name, needed in least.items():
        if figures[name] < needed:
            yield Violation("too little", f"{name}: {figures[name]}, under {needed}")
    answered = {probe for ledger in ledgers for each in ledger.all(Snooped) for probe in each.seen}
    for probe in PROBES:
        if probe.__name__ not in answered:
            yield Violation("too little", f"no answer to {probe.__name__}")


def _handovers(ledgers):
    sessions = defaultdict(list)
    for ledger in ledgers:
        lines = [(each.step, each.uid) for each in ledger.all(Said)]
        sessions[ledger.run.colony, ledger.run.session] += lines
    return sum(a != b for lines in sessions.values() for (_, a), (_, b) in pairwise(sorted(lines)))


def _most_at_once(ledgers):
    spans = [[each.time for each in ledger.records] for ledger in ledgers if ledger.records]
    changes = sorted([(min(span), 1) for span in spans] + [(max(span), -1) for span in spans])
    return max(accumulate(change for _, change in changes), default=0)
