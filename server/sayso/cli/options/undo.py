"""Declares `sayso undo`."""

from typing import Any

import click

from sayso.cli.options.common import json_option, server_option


@click.command()
@click.argument("id")
@click.argument("paths", nargs=-1)
@click.option("--skip", multiple=True, metavar="PATH", help="In a rewind, leave this as it is.")
@click.option("--branch", is_flag=True, help="In a rewind, also branch the conversation there.")
@click.option("--dry-run", is_flag=True, help="Only show what it would do.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@server_option
@json_option
def undo(**options: Any) -> None:
    """Undo a call's changes, or rewind to before a run.

    ID names a call, a run, an earlier undo, or a conversation for its latest call with changes.
    PATHS, from the project's root, choose among a call's changes.
    """
    from sayso.cli.undo import UndoOptions, undo

    undo(UndoOptions(**options))
