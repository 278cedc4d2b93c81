"""The verdict on a whole soak: every Run, the logs, and whether enough happened."""

import asyncio
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from hived_memory.errors import HivedMemoryError
from tests.soak import checker, snooping, stored, wire
from tests.soak.checker import Violation
from tests.soak.ledger import Acknowledged, Ended, Failed, Ran, Returned, Snooped
from tests.soak.plan import IN_FILE, LEAST_STEPS

_ALARMS = re.compile(r'"level":"ERROR"|Traceback|Fatal Python|never retrieved|v4\.public\.')

_AT_LEAST_ONCE = (
    "takeovers",
    "stale writes refused",
    "events on the wire",
    "calls replayed",
    "shared journals passed between Runs",
    "steps stored in the file",
)


@dataclass
class Report:
    figures: Counter = field(default_factory=Counter)
    resources: dict = field(default_factory=dict)
    violations: list = field(default_factory=list)

    def __str__(self):
        lines = [f"{value:>9,}  {name}" for name, value in self.figures.items()]
        lines += [f"{name}: {usage}" for name, usage in self.resources.items()]
        for kind, count in Counter(each.kind for each in self.violations).items():
            examples = [each.detail for each in self.violations if each.kind == kind][:4]
            lines += [f"FAILED, {kind} ({count}):", *(f"    {each}" for each in examples)]
        return "\n".join(lines if self.violations else [*lines, "Passed."])


async def audit_storage(ledgers, servers, report):
    stub, guard = servers.stub.own_endpoint, servers.guards[0].own_endpoint
    sessions, records = await asyncio.to_thread(stored.read_from_wire, stub, servers.guard_key)
    report.figures["events on the wire"] = sum(map(len, sessions.values()))
    report.figures.update({f"{kind} records": count for kind, count in sorted(records.items())})

    def grant(run):
        issuer = servers.issuer(servers.file if run.colony == IN_FILE else guard, 600)
        return issuer.grant(run, shared={"session": "read"}, access="read")

    await _audit_conversations(ledgers, grant, report)
    for ledger in ledgers:
        run, is_in_file = ledger.run, ledger.run.colony == IN_FILE
        transcript = run.colony, f"run/{run.uid}/transcript"
        on_wire = None if is_in_file else sessions.pop(transcript, [])
        try:
            found = await stored.read_by_api(grant(run))
        except HivedMemoryError as error:
            report.violations.append(Violation("unreadable", f"{run.uid}: {error!r}"))
            continue
        report.violations += checker.check_stored(ledger, found, on_wire)
        landed = {sent.write for sent in ledger.history_up_to(found.last_write)}
        in_doubt = ledger.sent.keys() - {each.write for each in ledger.all(Acknowledged)}
        report.figures["steps stored"] += len(found.steps)
        report.figures["steps stored in the file"] += len(found.steps) * is_in_file
        report.figures["states read back"] += len(found.states)
        report.figures["unacknowledged writes that landed"] += len(in_doubt & landed)
        report.figures["unacknowledged writes that did not"] += len(in_doubt - landed)
    report.violations += [Violation("event never committed", f"in {each}") for each in sessions]

    # Without the guard every probe must succeed, or its silence would say nothing.
    victim = ledgers[0].run
    token = wire.mindd_token(servers.guard_key, victim.colony)
    snoop = replace(victim, uid="nobody", session="nobody")  # Or shared events are its own.
    seen = await asyncio.to_thread(snooping.snoop, stub, token, snoop, victim.uid)
    for probe in snooping.PROBES:
        if not seen.get(probe.__name__):
            report.violations.append(Violation("blind probe", probe.__name__))


async def _audit_conversations(ledgers, grant, report):
    by_session = defaultdict(list)
    for ledger in ledgers:
        by_session[ledger.run.colony, ledger.run.session].append(ledger)
    for speakers in by_session.values():
        state, lines = await stored.read_conversation(grant(speakers[0].run))
        report.violations += checker.check_conversation(speakers, state, lines)
        handovers = sum(a[-1] != b[-1] for a, b in pairwise(lines))
        report.figures["shared journals passed between Runs"] += handovers


def audit_ledgers(ledgers, report):
    figures = report.figures
    figures["Runs"], figures["Runs at once"] = len(ledgers), _most_at_once(ledgers)
    for ledger in ledgers:
        report.violations += checker.check_answers(ledger)
        acknowledged = ledger.all(Acknowledged)
        refused = Counter(each.during for each in ledger.all(Ended) if each.how == "refused")
        figures["steps acknowledged"] += sum(bool(each.ref) for each in acknowledged)
        figures["events acknowledged"] += sum(
            len(ledger.sent[a.write].events) for a in acknowledged
        )
        returned = [(each.step, each.key) for each in ledger.all(Returned)]
        figures["calls run"] += len(ledger.all(Ran))
        figures["calls replayed"] += len(returned) - len(set(returned))
        figures["takeovers"] += len(sorted({each.attempt for each in ledger.resumes})[1:])
        figures["stale writes refused"] += refused["write"] + refused["errand"]
        figures["stale resumes and flushes refused"] += refused["resume"] + refused["flush"]
        figures["reads of siblings answered"] += sum(len(s.seen) for s in ledger.all(Snooped))
    figures.update(f"{each.error}s survived" for ledger in ledgers for each in ledger.all(Failed))


def audit_effort(plan, ledgers, bites, report):
    """A soak in which little was done, or nothing broke, has shown nothing."""
    report.figures.update(bites)
    paced_steps = int(plan.runs * plan.seconds / plan.pace)
    least = dict.fromkeys([*bites, *_AT_LEAST_ONCE], 1)
    least["Runs at once"] = plan.runs
    least["steps acknowledged"] = max(plan.runs * (LEAST_STEPS - 1), paced_steps // 10)
    least["snapshot records"] = int(plan.is_long)
    for name, needed in least.items():
        if (count := report.figures[name]) < needed:
            report.violations.append(Violation("too little", f"{name}: {count}, under {needed}"))
    answered = {probe for ledger in ledgers for each in ledger.all(Snooped) for probe in each.seen}
    for probe in snooping.PROBES:
        if probe.__name__ not in answered:
            report.violations.append(Violation("too little", f"no answer to {probe.__name__}"))


def audit_logs(folder, report):
    for path in sorted(folder.glob("*.log")):
        with path.open(errors="replace") as lines:
            if alarm := next(filter(_ALARMS.search, lines), None):
                report.violations.append(Violation("alarm", f"{path.name}: {alarm.strip():.300}"))


def _most_at_once(ledgers):
    spans = [[each.time for each in ledger.records] for ledger in ledgers if ledger.records]
    changes = sorted([(min(span), 1) for span in spans] + [(max(span), -1) for span in spans])
    return max(accumulate(change for _, change in changes), default=0)
