"""Options and output that the commands share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from sayso.config.environment import Environment

F = TypeVar("F", bound=Callable[..., Any])

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _folder(flag: str, help: str) -> Callable[[F], F]:
    return click.option(flag, type=click.Path(file_okay=False, path_type=Path), help=help)


data_dir = _folder("--data-dir", "Where the database is kept.  [default: your data folder]")
config_dir = _folder("--config-dir", "Where the YAML files are.  [default: your config folder]")


def folders(command: F) -> F:
    return data_dir(config_dir(command))


def environment_of(data_dir: Path | None, config_dir: Path | None) -> "Environment":
    from sayso.config.environment import Environment

    return Environment.find(data_dir, config_dir, os.environ)


def say(text: str) -> None:
    """Words from a model, a server or a repository must not move the cursor or rewrite a line."""
    click.echo("".join(char if char.isprintable() or char == "\n" else "?" for char in text))
