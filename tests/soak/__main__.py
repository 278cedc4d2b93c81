"""The command: `python -m tests.soak`."""

import secrets
import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests.soak.plan import Plan
from tests.soak.soak import soak


@click.command(context_settings={"show_default": True})
@click.option(
    "--runs", type=click.IntRange(2 * Plan.cells, 400), default=Plan.runs, help="Runs at once."
)
@click.option("--seconds", type=click.IntRange(1, 3600), default=Plan.seconds, help="Of faults.")
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6), show_default="random")
def main(runs, seconds, seed):
    """Run many Runs through two guards while everything breaks, then check what is stored."""
    folder = Path(tempfile.mkdtemp(prefix="hived-soak-"))
    click.echo(f"{runs} Runs for {seconds} s, seed {seed}. Unless it passes, {folder} is kept.")
    report = soak(Plan(runs=runs, seconds=seconds, seed=seed), folder)
    click.echo(report)
    if report.violations:
        sys.exit(1)
    shutil.rmtree(folder)


main()
