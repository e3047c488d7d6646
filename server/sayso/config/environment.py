"""Locates Sayso's folders, and reads its environment variables."""

import os
import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from sayso.config.fields import is_web_address
from sayso.domain.errors import ConfigError
from sayso.domain.modes import Mode, find_mode, mode_help

PACKAGE_DIR = Path(__file__).resolve().parents[1]
# A wheel holds web/ inside the package; a checkout has it at the top.
WEB_DIR = PACKAGE_DIR / "web" if (PACKAGE_DIR / "web").is_dir() else PACKAGE_DIR.parents[1] / "web"


def as_postgres_url(text: str) -> str | None:
    """The URL without any SQLAlchemy driver in its scheme, or None if it is not PostgreSQL's."""
    found = re.match(r"postgres(ql)?(\+\w+)?://", text)
    return found and f"postgresql://{text[found.end() :]}"


@dataclass(frozen=True)
class Environment:
    """The folders and variables that a process starts with."""

    data_dir: Path
    config_dir: Path
    variables: Mapping[str, str] = field(repr=False)
    mode: Mode | None = None
    """The mode that `--mode` chose."""
    managed_file: Path = Path("/etc/sayso/sayso.yaml")
    temporary_database: Path | None = None
    """A SQLite file that one command uses in place of a database that does not exist."""

    @classmethod
    def find(
        cls, data_dir: Path | None, config_dir: Path | None, variables: Mapping[str, str]
    ) -> "Environment":
        # The working directory is never used, so that a repository cannot configure the server.
        data = data_dir or platformdirs.user_data_path("sayso")
        config = config_dir or platformdirs.user_config_path("sayso")
        return cls(data.expanduser().resolve(), config.expanduser().resolve(), dict(variables))

    def get(self, name: str) -> str | None:
        return self.variables.get(name, "").strip() or None

    def secret(self, name: str) -> str | None:
        """Read a variable that will be sent in a header. An error never repeats its value."""
        value = self.get(name)
        if value and not (value.isascii() and value.isprintable()):
            problem = f"{name} holds a character that cannot be sent in a header"
            raise ConfigError(problem, "copy the value again, without quotes or line breaks")
        return value

    def address(self, name: str) -> str | None:
        """Read a variable that holds the address of a model's server."""
        url = self.get(name)
        if url and not is_web_address(url):
            help = "write it like http://127.0.0.1:11434/v1"
            raise ConfigError(f"{name} is not a web address", help)
        return url

    @property
    def home(self) -> str:
        return os.path.realpath(self.get("HOME") or Path.home())

    @property
    def chosen_mode(self) -> tuple[Mode, str] | None:
        """The mode that the command line or SAYSO_MODE chose, and which of them did."""
        if self.mode:
            return self.mode, "--mode"
        if (name := self.get("SAYSO_MODE")) is None:
            return None
        if (mode := find_mode(name)) is None:
            raise ConfigError(f"SAYSO_MODE: `{name}` is not a mode", mode_help(name))
        return mode, "SAYSO_MODE"

    @property
    def postgres_url(self) -> str | None:
        if self.temporary_database:
            return None
        return as_postgres_url(self.get("SAYSO_DATABASE_URL") or "")

    @property
    def database_file(self) -> Path:
        """The SQLite file. On PostgreSQL, this is the path that it would have by default."""
        if self.temporary_database:
            return self.temporary_database
        url = self.get("SAYSO_DATABASE_URL")
        if url is None or self.postgres_url:
            return self.data_dir / "sayso.db"
        name = url.removeprefix("sqlite:///")
        if name in (url, "", ":memory:") or "?" in name:
            problem = "SAYSO_DATABASE_URL does not name a SQLite file or a PostgreSQL database"
            help = "write it like sqlite:////var/lib/sayso/sayso.db or postgresql://user@host/name"
            raise ConfigError(problem, help)
        return Path(name).resolve()

    @property
    def clones_dir(self) -> Path:
        return self.data_dir / "clones"

    @property
    def worktrees_dir(self) -> Path:
        return self.data_dir / "worktrees"

    @property
    def sandbox_dir(self) -> Path:
        return self.data_dir / "sandbox"

    @property
    def work_dir(self) -> Path:
        """The folder for files that last only as long as a call. It is emptied at each start."""
        return self.data_dir / "work"

    def own_paths(self) -> tuple[Path, ...]:
        """Sayso's data, config and code. A write to any of them could switch the gate off."""
        return (*self.private_paths(), *self.library_paths())

    def private_paths(self) -> tuple[Path, ...]:
        """Sayso's data, config and package, which the sandbox hides."""
        file = self.database_file.resolve()
        database = [Path(f"{file}{end}") for end in ("", "-wal", "-shm", ".lock", ".claims")]
        linked = list(self.config_dir.glob("*.yaml"))  # These may be links into a dotfiles project.
        folders = (self.data_dir, self.config_dir, self.managed_file.parent)
        links = (path.resolve() for path in (*folders, *linked))
        return (*links, *database, PACKAGE_DIR, WEB_DIR)

    def library_paths(self) -> tuple[Path, ...]:
        """Where Sayso imports from. Other programs may be installed there too."""
        in_venv = sys.prefix != sys.base_prefix
        libraries = Path(sys.prefix if in_venv else sysconfig.get_path("purelib"))
        return PACKAGE_DIR.parent, libraries.resolve()
