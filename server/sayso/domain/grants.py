"""Grants let a user who is no administrator use the server's git and MCP credentials."""

import shlex
from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath

from sayso.domain.errors import Forbidden
from sayso.domain.git_addresses import GitAddress

EVERYTHING = "*"
"""As a grant's target, this means every repository on the network, or every MCP server."""


class GrantKind(StrEnum):
    """What a grant gives access to."""

    GIT = "git"
    MCP = "mcp"


@dataclass(frozen=True)
class Grants:
    """The repositories and MCP servers that one user may use. By default there are none."""

    user_name: str = ""
    is_admin: bool = False
    """An administrator needs no grants."""
    git: tuple[str, ...] = ()
    mcp: tuple[str, ...] = ()
    project_folders: tuple[str, ...] = ()
    """No grant reaches into these, since commands can plant git hooks and links there."""

    def listed(self) -> list[tuple[GrantKind, str]]:
        git = [(GrantKind.GIT, target) for target in self.git]
        return git + [(GrantKind.MCP, target) for target in self.mcp]

    def allows_mcp(self, server: str) -> bool:
        """`server` is a name from mcp.yaml, or `PROJECT_ID/NAME` for a project's server."""
        return self.is_admin or EVERYTHING in self.mcp or server in self.mcp

    def allows_address(self, address: GitAddress) -> bool:
        if self.is_admin or EVERYTHING in self.git:
            return True
        granted = filter(None, map(GitAddress.parse_grant, self.git))
        return any(each.contains(address) for each in granted)

    def allows_folder(self, real_path: str) -> bool:
        if self.is_admin:
            return True
        folders = [target for target in self.git if target.startswith("/")]
        folders += [f"{folder}.git" for folder in folders]
        return any(PurePath(real_path).is_relative_to(folder) for folder in folders)

    def refusal(self, kind: GrantKind, target: str) -> Forbidden:
        """Build the error for a missing grant. It says what to ask an administrator for."""
        thing = "the MCP server" if kind is GrantKind.MCP else "the git repository"
        command = shlex.join(("sayso", "users", "grant", self.user_name, f"--{kind}", target))
        return Forbidden(
            f"{self.user_name} has not been granted {thing} `{target}`.",
            f"ask an administrator to grant it under Users, or with `{command}`",
            code="not_granted",
        )


UNRESTRICTED = Grants(is_admin=True)
