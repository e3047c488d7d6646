"""Implements `sayso db`."""

from pathlib import Path

from sayso.cli.output import say
from sayso.config.environment import Environment
from sayso.domain.errors import ConfigError
from sayso.store.backup import back_up, copy_to_postgres


def write_backup(environment: Environment, file: Path) -> None:
    back_up(environment, file.absolute())
    say(f"Backed up to {file}.")


def copy_database(environment: Environment, source: Path | None) -> None:
    if not (url := environment.postgres_url):
        help = "set SAYSO_DATABASE_URL to postgresql://..."
        raise ConfigError("There is nowhere to copy to", help)
    counts = copy_to_postgres(source.resolve() if source else environment.database_file, url)
    say(f"Copied {sum(counts.values()):,} rows. Conversations: {counts['conversation']:,}.")
    say("Do not start Sayso on the old file again, or a waiting card could run twice.")
