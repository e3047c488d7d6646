"""The options of sayso serve, sayso worker and sayso db."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sayso.cli.common import FOLDER, environment_of, folders, say
from sayso.domain.errors import ConfigError
from sayso.domain.gc_tuning import gc_frozen_after

if TYPE_CHECKING:
    from sayso.config.environment import Environment

_PORT = click.IntRange(0, 65535)
_host = click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on."
)
_mode = click.option("--mode", help="The mode of every conversation, whatever it chooses itself.")
_log_format = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True
)


def _environment(data_dir: Path | None, config_dir: Path | None, mode: str | None) -> "Environment":
    from sayso.domain.modes import parse_mode

    return replace(environment_of(data_dir, config_dir), mode=parse_mode(mode) if mode else None)


@click.command()
@_host
@click.option("--port", default=8420, show_default=True, type=_PORT)
@folders
@click.option(
    "--project",
    "projects",
    multiple=True,
    type=FOLDER,
    help="A folder to add as a code project. Can be repeated.",
)
@_mode
@click.option("--no-worker", is_flag=True, help="On PostgreSQL, leave the runs to `sayso worker`.")
@_log_format
def serve(
    host: str,
    port: int,
    data_dir: Path | None,
    config_dir: Path | None,
    projects: tuple[Path, ...],
    mode: str | None,
    no_worker: bool,
    log_format: str,
) -> None:
    """Start the server, and print a link that signs you in."""
    with gc_frozen_after():
        from sayso.cli.serve import run_server

    if no_worker and mode:
        raise click.UsageError("The workers decide the calls, so give --mode to them.")
    environment = _environment(data_dir, config_dir, mode)
    run_server(
        environment, host, port, projects, runs_worker=not no_worker, as_json=log_format == "json"
    )


@click.command()
@click.option(
    "--folder",
    "within",
    multiple=True,
    type=FOLDER,
    help="Work only in projects within it, and in this worker's clones. Can be repeated.",
)
@_host
@click.option("--port", type=_PORT, help="For /healthz, /readyz and /metrics.  [default: none]")
@folders
@_mode
@_log_format
def worker(
    within: tuple[Path, ...],
    host: str,
    port: int | None,
    data_dir: Path | None,
    config_dir: Path | None,
    mode: str | None,
    log_format: str,
) -> None:
    """Advance runs from PostgreSQL, in the projects whose folders are on this machine."""
    with gc_frozen_after():
        from sayso.cli.serve import run_worker

    run_worker(_environment(data_dir, config_dir, mode), host, port, within, log_format == "json")


@click.group()
def db() -> None:
    """Back the database up, or move it to PostgreSQL."""


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@folders
def backup(file: Path, data_dir: Path | None, config_dir: Path | None) -> None:
    """Write a consistent copy to a new FILE. The server can stay up."""
    from sayso.store.backup import back_up

    back_up(environment_of(data_dir, config_dir), file.absolute())
    say(f"Backed up to {file}.")


@db.command()
@click.option(
    "--from",
    "source",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The SQLite file.  [default: the one in the data folder]",
)
@folders
def copy(source: Path | None, data_dir: Path | None, config_dir: Path | None) -> None:
    """Copy the SQLite database into the empty PostgreSQL one that SAYSO_DATABASE_URL names."""
    from sayso.store.backup import copy_to_postgres

    environment = environment_of(data_dir, config_dir)
    if not (url := environment.postgres_url):
        raise ConfigError(
            "There is nowhere to copy to", "set SAYSO_DATABASE_URL to postgresql://..."
        )
    counts = copy_to_postgres(source.resolve() if source else environment.database_file, url)
    say(f"Copied {sum(counts.values()):,} rows. Conversations: {counts['conversation']:,}.")
    say("Do not start Sayso on the old file again, or a waiting card could run twice.")
