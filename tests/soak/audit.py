"""The verdict on a whole soak: what every Run has stored, and the logs."""

import asyncio
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from hived_memory.errors import HivedMemoryError
from tests.soak import checker, snooping, stored, wire
from tests.soak.checker import Violation
from tests.soak.ledger import Acknowledged
from tests.soak.plan import IN_FILE

_ALARMS = re.compile(r'"level":"ERROR"|Traceback|Fatal Python|never retrieved|v4\.public\.')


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


async def audit_storage(plan, ledgers, servers, report):
    stub, guard = servers.stub.own_endpoint, servers.guards[0].own_endpoint
    sessions, records = await asyncio.to_thread(stored.read_from_wire, stub, servers.guard_key)
    report.figures["events on the wire"] = sum(map(len, sessions.values()))
    report.figures.update({f"{kind} records": count for kind, count in sorted(records.items())})
    if plan.is_long and not records["snapshot"]:
        report.violations.append(Violation("too little", "no snapshot was written"))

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
        report.figures["states read back"] += len(found.states)
        report.figures["unacknowledged writes that landed"] += len(in_doubt & landed)
        report.figures["unacknowledged writes that did not"] += len(in_doubt - landed)
    report.violations += [Violation("event never committed", f"in {each}") for each in sessions]

    # Without the guard every probe must succeed, or its silence would say nothing.
    victim = ledgers[0].run
    token = wire.mindd_token(servers.guard_key, victim.colony)
    snoop = replace(victim, uid="nobody", session="nobody")  # Or shared events are its own.
    seen = await asyncio.to_thread(snooping.snoop, stub, token, snoop, victim.uid, plan.patience)
    for probe in snooping.PROBES:
        if not seen.get(probe.__name__):
            report.violations.append(Violation("blind probe", probe.__name__))


async def _audit_conversations(ledgers, grant, report):
    by_session = defaultdict(list)
    for ledger in ledgers:
        by_session[ledger.run.colony, ledger.run.session].append(ledger)
    for (_, session), speakers in by_session.items():
        try:
            state, lines = await stored.read_conversation(grant(speakers[0].run))
        except HivedMemoryError as error:
            report.violations.append(Violation("unreadable", f"{session}: {error!r}"))
        else:
            report.violations += checker.check_conversation(speakers, state, lines)


def audit_logs(folder, report):
    for path in sorted(folder.glob("*.log")):
        with path.open(errors="replace") as lines:
            if alarm := next(filter(_ALARMS.search, lines), None):
                report.violations.append(Violation("alarm", f"{path.name}: {alarm.strip():.300}"))
