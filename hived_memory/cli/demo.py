"""`hived-memory demo`"""

import click

lazy from hived_memory.demo.keeper import main


@click.command()
def demo() -> None:
    """Grant a Run, kill its Drone in the middle of a step, and resume it."""
    if not main():
        raise click.ClickException("a promise was broken; please report this output")
