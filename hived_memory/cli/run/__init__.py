"""`hived-memory run`"""

import click

from hived_memory.cli.run import blocks, journals, lifecycle

group = click.CommandCollection(
    "run",
    sources=[journals.commands, blocks.commands, lifecycle.commands],
    help="Read, copy, close and purge Runs. UID is a Run's metadata.uid.",
)
