"""`hived-memory doctor`"""

import shutil
import textwrap
from typing import Any

import click

from hived_memory.cli import options, output
from hived_memory.cli.output import EXIT_REFUSED, EXIT_TRY_AGAIN, counted, text
lazy from hived_memory.keeper.doctor.checks import Report, diagnose

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red", "unchecked": "cyan"}
_DETAIL_AT = 28


@click.command()
@click.option("--colony", metavar="NAME", default="", help="Check the namespaces set for it.")
@options.blocks("The blocks that your Agents use.  [default: all five]")
@click.option(
    "--timeout",
    type=click.FloatRange(0.01, 60),
    default=5.0,
    metavar="SECONDS",
    help="For each call.  [default: 5]",
)
@click.option("--strict", is_flag=True, help="Also fail on a warning, or on what is unchecked.")
@options.as_json
@options.settings
def doctor(as_json: bool, strict: bool, **given: Any) -> None:
    """Check the endpoint, and say how to fix each problem.

    It writes a few records in a tenant of its own, and erases them. The exit code is 1 if there is
    a problem, and 75 if the server is down.
    """
    with output.progress():
        report = diagnose(**given)
    passes = all(each.status == "ok" for each in report.findings) if strict else report.ok
    if as_json:
        output.print_json({"ok": passes, **output.plain(report)})
    else:
        _print(report, passes=passes)
    if not passes:
        raise click.exceptions.Exit(EXIT_TRY_AGAIN if report.try_again else EXIT_REFUSED)


def _print(report: Report, *, passes: bool) -> None:
    numbers = {step.id: number for number, step in enumerate(report.steps, 1)}
    if report.endpoint:
        click.secho(f"{text(report.endpoint)}\n", bold=True)
    for finding in report.findings:
        status = click.style(finding.status.ljust(10), fg=_COLOURS[finding.status])
        click.echo(f"{status} {finding.check:<16} {_wrapped(text(finding.detail), _DETAIL_AT)}")
        if fix := sorted(numbers[step] for step in finding.fix):
            steps = f"step{'s' if fix[1:] else ''} {', '.join(map(str, fix))}"
            click.secho(f"{'':{_DETAIL_AT}}Fix: {steps}", dim=True)
    for number, step in enumerate(report.steps, 1):
        click.echo(f"\n{click.style(f'{number}.'.ljust(4), bold=True)}{_wrapped(step.text, 4)}")
        # Not indented, so that it can be pasted as it is.
        if pasted := "\n".join(step.commands) + step.yaml.rstrip():
            click.secho(f"\n{pasted}", fg="cyan")
    if problems := sum(finding.status == "problem" for finding in report.findings):
        verdict = f"{counted(problems, 'problem')}. Run `hived-memory doctor` again afterwards."
    elif passes:
        verdict = "No problems."
    else:
        doubts = ", ".join(each.check for each in report.findings if each.status != "ok")
        verdict = f"Failed, because --strict needs every check to be ok: {doubts}."
    click.secho(f"\n{verdict}", bold=True)


def _wrapped(words: str, indent: int) -> str:
    width = max(min(shutil.get_terminal_size((100, 0)).columns, 100) - indent, 30)
    lines = textwrap.wrap(words, width, break_long_words=False, break_on_hyphens=False)
    return f"\n{'':{indent}}".join(lines)
