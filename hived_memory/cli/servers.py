"""The commands `stub` and `guard`. Server code is imported only when one of them runs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import click

from hived_memory.errors import ConfigError
lazy from hived_memory.server.config import Config, Grpc, split_address
lazy from hived_memory.server.guard import Guard
lazy from hived_memory.server.guard.workers import Crew, how_many
lazy from hived_memory.server.keyring import KEY_VARIABLE, keyring
lazy from hived_memory.server.listeners.common import bind
lazy from hived_memory.server.process import log_stream, serve
lazy from hived_memory.server.stub import Stub, default_file

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option("--config", "config_file", type=_FILE, help="A config file in mindD's own format.")
@click.option(
    "--data",
    type=_FILE,
    help="The SQLite file to keep data in.  [default: one in ~/.local/share/hived-memory]",
)
@click.option("--in-memory", is_flag=True, help="Keep nothing: all data is lost on exit.")
@click.option(
    "--as-mindd",
    is_flag=True,
    help="Behave as today's mindD does: no confinement, and the quirks of the config's drivers.",
)
@click.option(
    "--listen",
    metavar="ADDRESS",
    help="host:port or unix:PATH; port 0 picks a free one.  [default: 127.0.0.1:7777, if free]",
)
def stub(
    config_file: Path | None, data: Path | None, in_memory: bool, as_mindd: bool, listen: str | None
) -> None:
    """Run a stand-in for mindD, and print the settings that reach it.

    It trusts the config's keys and HIVED_MEMORY_SIGNING_KEY (or _FILE). Given neither, it makes a
    key, which it keeps beside the data file. SIGHUP reloads the config.
    """
    if as_mindd and not config_file:
        raise click.UsageError("--as-mindd needs --config: mindD has no namespace but those in it")
    if data and in_memory:
        raise click.UsageError("--data and --in-memory contradict each other; leave one out")
    written = Config.load(config_file) if config_file else Config()
    grpc = _moved(written.server.grpc, listen) if listen else written.server.grpc
    if not (data or in_memory):
        claim = default_file.claimed(config=config_file, address=_own_address(grpc))
        data = click.get_current_context().with_resource(claim)
    if not listen and "tcp" not in grpc.model_fields_set and not _is_free(grpc.tcp):
        click.echo(f"{grpc.tcp} is in use, so this stub listens on another port.", err=True)
        listen = "127.0.0.1:0"
    keys = keyring(data, config_has_keys=bool(written.auth.paseto.keys))

    def completed(config: Config) -> Config:
        sections = config.model_dump()
        sections["auth"]["paseto"]["public_key_hexes"] += keys.public_keys
        config = Config.model_validate(sections)
        if not listen:
            return config
        listeners = config.server.model_copy(update={"grpc": _moved(config.server.grpc, listen)})
        return config.model_copy(update={"server": listeners})

    server = Stub(completed(written), data=data, as_mindd=as_mindd, log=log_stream())

    @contextmanager
    def settings_printed() -> Iterator[None]:
        where = f"in {data.absolute()}" if data else "in memory, and lost on exit"
        click.echo(f"Data is kept {where}.", err=True)
        grpc = server.config.server.grpc
        scheme = "grpcs://" if grpc.tcp and grpc.tls.cert_file else ""
        lines = [f"export HIVED_MEMORY_ENDPOINT={shlex.quote(scheme + server.endpoint)}"]
        if keys.own_key:
            lines.append(f"export {KEY_VARIABLE}={keys.own_key.secret_hex}")
        click.echo("\n".join(lines))
        yield

    serve(
        server,
        lambda: completed(Config.load(config_file) if config_file else written),
        settings_printed(),
    )


@click.command()
@click.option("--config", "config_file", type=_FILE, required=True, help="The guard's config file.")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    help="How many processes serve.  [default: server.workers, or one for each core]",
)
def guard(config_file: Path, workers: int | None) -> None:
    """Run the proxy that confines each Run, in front of mindD.

    SIGHUP reloads keys, policy and log level. SIGTERM lets open calls finish, then exits.
    """
    load = partial(Config.load, config_file)
    server = Guard(load(), log=log_stream())
    if (size := how_many(workers or server.config.server.workers)) == 1:
        serve(server, load, nullcontext())
    else:
        server.place = crew = Crew(server, size)
        serve(server, load, crew.at_work())
        crew.join()


def _own_address(grpc: Grpc) -> str | None:
    """The address that tells this stub from others: not the default one, and not "any port"."""
    if not grpc.tcp and grpc.uds:
        return str(grpc.uds.absolute())
    port = grpc.tcp.rpartition(":")[2]
    return None if port in ("0", "7777") else port


def _is_free(address: str) -> bool:
    try:
        bind(address, "server.grpc.tcp").close()
    except ConfigError:
        return False
    return True


def _moved(grpc: Grpc, listen: str) -> Grpc:
    listen = listen.strip()
    if listen.startswith("unix:") and (path := listen.removeprefix("unix:").removeprefix("//")):
        return grpc.model_copy(update={"tcp": "", "uds": Path(path)})
    try:
        split_address(listen)
    except ValueError:
        raise click.BadParameter("must be host:port or unix:PATH", param_hint="--listen") from None
    return grpc.model_copy(update={"tcp": listen})
