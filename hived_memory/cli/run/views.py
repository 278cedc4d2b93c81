"""How the results of `hived-memory run` read on a terminal."""

import sys
from collections.abc import Sequence

import click

from hived_memory.cli.output import counted, print_table, size, text, time, value
lazy from hived_memory import (
    ArtifactInfo,
    Author,
    Change,
    CheckpointInfo,
    Entry,
    Exported,
    Item,
    JournalInfo,
    Purged,
    Retained,
    RunDetails,
    RunInfo,
)
lazy from hived_memory.journal.events import CALL, CALL_STARTED, CALL_UNSTORED

_HOLDS = {
    "open": "Run {} is open: `hived-memory run close --missing-ok` it once it has ended",
    "unshipped": "Run {} has an outbox to ship: `hived-memory run close` it again",
    "incomplete": "Run {} is incomplete: repeat its restore or fork, or purge it",
    "damaged": "Run {} has a damaged head: restore it, or `hived-memory run purge` it",
    "unreadable": "Run {} is stored in a newer format: upgrade hived-memory",
    "shared": "{} is shared: --shared erases its old events too",
    "journal": "{} has events after its last state, which resume() needs: commit, or delete it",
    "foreign": "other mindD clients have stored or erased events here: --foreign erases theirs too",
}
_HOLDS_SHOWN = 20
_BRIEF = 60


def runs(listed: Sequence[RunInfo], *, lack: str) -> None:
    if not listed:
        click.echo(f"No Run in this Colony {lack}.", err=True)
        return
    print_table(
        ("UID", "AGENT", "STATUS", "ATTEMPT", "STEP", "EVENTS", "STATE", "UPDATED"),
        (
            (
                *(run.uid, run.agent, _status(run), run.attempt, run.step, run.events),
                *(size(run.state_bytes), time(run.updated_at)),
            )
            for run in listed
        ),
    )


def details(shown: RunDetails) -> None:
    run = shown.run
    facts = {
        "Run": run.uid,
        "Agent": run.agent,
        "Status": _status(run),
        "Updated": time(run.updated_at),
        "Step": f"{run.step} ({shown.ref})" if shown.ref else "0",
        "State": size(run.state_bytes),
        "Events": f"{run.events:,}",
        "Journals": f"{run.journals:,} named",
        "Unshipped": f"{counted(run.unshipped_events, 'event')}, "
        f"{counted(run.unshipped_checkpoints, 'checkpoint')}",
    }
    if shown.revoked:
        facts["Revoked"] = _attempts(shown.revoked)
    for name, fact in facts.items():
        click.echo(f"{click.style(name.ljust(11), bold=True)}{text(fact) or '-'}")
    if shown.attempts:
        click.echo()
        rows = ((each.attempt, each.from_step, time(each.resumed_at)) for each in shown.attempts)
        print_table(("ATTEMPT", "FROM STEP", "RESUMED"), rows)
    click.echo()
    print_table(
        ("STORED", "RECORDS", "SIZE"),
        ((part, f"{used.records:,}", size(used.bytes)) for part, used in shown.usage.items()),
    )


def journals(listed: Sequence[JournalInfo]) -> None:
    print_table(("NAME", "UPDATED"), ((each.name, time(each.updated_at)) for each in listed))


def entry(event: Entry) -> None:
    where = f"step {event.step:<3}" if event.step is not None else _author(event.author)
    place = click.style(f"{event.seq:>5}  {time(event.time)}  {where}", dim=True)
    label = click.style(text(event.type), bold=True)
    role = f" ({text(event.role)})" if event.role else ""
    payload = "" if event.payload is None else f"  {value(event.payload)}"
    if event.duration is not None:
        label = f"{click.style('call', bold=True)} {text(event.id or '')}"
        took = f" took {_duration(event.duration)}"
        endings = {CALL: took, CALL_STARTED: " started", CALL_UNSTORED: f"{took}, and is in doubt"}
        role = endings.get(event.type, "")
    click.echo(f"{place}  {label}{role}{payload}")


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def checkpoints(listed: Sequence[CheckpointInfo]) -> None:
    print_table(
        ("STEP", "TIME", "STATE", "EVENTS", "REF"),
        ((each.step, time(each.time), size(each.size), each.events, each.ref) for each in listed),
    )


def changes(listed: Sequence[Change]) -> None:
    if not listed:
        click.echo("The two states are the same.", err=True)
    for change in listed:
        path = "state" + "".join(f"[{value(key)}]" for key in change.path)
        if change.kind == "added":
            click.secho(f"+ {path}: {value(change.after)}", fg="green")
        elif change.kind == "removed":
            click.secho(f"- {path}: {value(change.before)}", fg="red")
        else:
            before, after = value(change.before), value(change.after)
            if before == after:  # As a tuple and a list do, in JSON.
                before, after = type(change.before).__name__, type(change.after).__name__
            label = " key order" if change.kind == "reordered" else ""
            click.secho(f"~ {path}{label}: {before} -> {after}", fg="yellow")


def names(listed: Sequence[str]) -> None:
    for name in listed:
        click.echo(text(name))


def items(listed: Sequence[Item]) -> None:
    rows = (
        (it.key, it.version, _author(it.author), time(it.expires_at), _brief(it.value))
        for it in listed
    )
    print_table(("KEY", "VERSION", "AUTHOR", "EXPIRES", "VALUE"), rows)


def item(found: Item) -> None:
    """A pipe gets bytes as they are, and a terminal never does."""
    if isinstance(found.value, bytes) and not sys.stdout.isatty():
        click.echo(found.value, nl=False)
    else:
        click.echo(value(found.value, indent=2))


def artifacts(listed: Sequence[ArtifactInfo]) -> None:
    rows = (
        (it.name, size(it.size), it.content_type, _author(it.author), time(it.created_at))
        for it in listed
    )
    print_table(("NAME", "SIZE", "TYPE", "AUTHOR", "CREATED"), rows)


def exported(report: Exported) -> None:
    held = (
        counted(report.journals, "journal"),
        counted(report.transcript_events, "transcript event"),
        counted(report.kv_keys, "kv key"),
        counted(report.log_events, "log event"),
        counted(report.artifacts, "artifact"),
    )
    click.echo(f"Exported {', '.join(held)}.")
    if report.has_knowledge:
        click.echo("Left out: the Run's knowledge, which mindD cannot list. Add it again.")


def run(info: RunInfo) -> None:
    click.echo(summary(info))


def summary(run: RunInfo) -> str:
    if run.status == "damaged":
        return f"Run {text(run.uid)} has a damaged head."
    agent = f" of {text(run.agent)}" if run.agent else ""
    reached = f"at step {run.step} with {counted(run.events, 'event')}"
    return f"Run {text(run.uid)}{agent} is {_status(run)}, {reached}."


def revoked(run: RunInfo, highest: int | str) -> None:
    click.echo(f"Revoked {_attempts(highest)} of Run {text(run.uid)}.")


def purged(report: Purged) -> None:
    erased = (
        counted(report.journal_records, "journal record"),
        counted(report.kv_keys, "kv key"),
        counted(report.knowledge_records, "knowledge record"),
        counted(report.artifacts, "artifact"),
    )
    click.echo(f"Erased {', '.join(erased)}.")
    click.echo(f"Tombstoned {counted(report.events_tombstoned, 'event')}.")
    click.echo("Left:\n  the Run's head, with its uid and Agent, which keeps it closed")
    click.echo("  whatever it wrote to shared scopes")
    if report.events_not_erased:
        click.echo(
            f"  {counted(report.events_not_erased, 'tombstoned event')}: mindD hides them, but "
            "erases them only with `hived-memory run retain`"
        )
    if report.absent_blocks:
        click.echo(f"Skipped {', '.join(report.absent_blocks)}: the server has no such namespace.")
    if not report.is_fenced:
        click.echo(
            "No guard fences the Run. If its Cell is alive, purge again once its token has expired."
        )


def retained(report: Retained, *, dry_run: bool) -> None:
    click.echo(f"{'Would erase' if dry_run else 'Erased'} {counted(report.erased, 'event')}.")
    if report.holds:
        click.echo(f"Refused to erase {counted(report.held_back, 'more old event')}, because:")
    for hold in report.holds[:_HOLDS_SHOWN]:
        click.echo(f"  {_HOLDS[hold.kind].format(text(hold.name))}")
    if len(report.holds) > _HOLDS_SHOWN:
        click.echo(f"  and {len(report.holds) - _HOLDS_SHOWN:,} more, which --json lists")


def _attempts(highest: int | str) -> str:
    return {"all": "every attempt", 1: "attempt 1"}.get(highest, f"attempts 1 to {highest}")


def _status(run: RunInfo) -> str:
    if run.is_partly_purged:
        return f"{run.status} (partly purged)"
    return f"{run.status} ({text(run.outcome)})" if run.outcome else run.status


def _author(author: Author | None) -> str:
    return text(f"{author.agent}/{author.run}") if author else "-"


def _brief(data: object) -> str:
    shown = size(len(data)) if isinstance(data, bytes) else value(data)
    return shown if len(shown) <= _BRIEF else f"{shown[: _BRIEF - 3]}..."
