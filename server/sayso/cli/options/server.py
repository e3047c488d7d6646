"""Declares `sayso serve`, `sayso worker` and `sayso db`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from sayso.cli.options.common import FOLDER, pass_environment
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


@click.command()
@_host
@click.option("--port", default=8420, show_default=True, type=_PORT)
@pass_environment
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
    environment: "Environment",
    host: str,
    port: int,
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
    run_server(
        environment,
        mode,
        host,
        port,
        projects,
        runs_worker=not no_worker,
        as_json=log_format == "json",
    )


@click.command()
@click.option(
    "--folder",
    "folders",
    multiple=True,
    type=FOLDER,
    help="Work only in projects within it, and in this worker's clones. Can be repeated.",
)
@_host
@click.option("--port", type=_PORT, help="For /healthz, /readyz and /metrics.  [default: none]")
@pass_environment
@_mode
@_log_format
def worker(
    environment: "Environment",
    folders: tuple[Path, ...],
    host: str,
    port: int | None,
    mode: str | None,
    log_format: str,
) -> None:
    """Advance runs from PostgreSQL, in the projects whose folders are on this machine."""
    with gc_frozen_after():
        from sayso.cli.worker import run_worker

    run_worker(environment, mode, host, port, folders, as_json=log_format == "json")


@click.group()
def db() -> None:
    """Back the database up, or move it to PostgreSQL."""


@db.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@pass_environment
def backup(environment: "Environment", file: Path) -> None:
    """Write a consistent copy to a new FILE. The server can stay up."""
    from sayso.cli.db import write_backup

    write_backup(environment, file)


@db.command()
@click.option(
    "--from",
    "source",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The SQLite file.  [default: the one in the data folder]",
)
@pass_environment
def copy(environment: "Environment", source: Path | None) -> None:
    """Copy the SQLite database into the empty PostgreSQL one that SAYSO_DATABASE_URL names."""
    from sayso.cli.db import copy_database

    copy_database(environment, source)
