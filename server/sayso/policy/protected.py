"""Built-in guards: the writes and removals that ask whatever the allow rules say."""

import posixpath

from sayso.domain.paths import path_below
from sayso.domain.shapes import as_code
from sayso.policy.footprint import UNKNOWN_TARGET, Target
from sayso.policy.path_patterns import PathRoots
from sayso.policy.ruleset import Rules

# Git, editors, shells and agents later run or obey these files with the operator's rights, so an
# unseen write to one would be a command that nobody approved.
AGENT_SETTINGS = (".sayso", ".claude", ".qwen", ".mcp.json")
SHELL_STARTUP_FILES = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout"),
)
PROTECTED = frozenset(
    {
        *(
            ".git",
            ".gitconfig",
            ".githooks",
            ".husky",
            *AGENT_SETTINGS,
            *SHELL_STARTUP_FILES,
            "config.fish",
        ),
        *(".env", ".envrc", ".npmrc", ".vscode", ".idea", ".devcontainer"),
    }
)


def why_protected_name(names: list[str]) -> str | None:
    # Some file systems ignore case.
    name = next((name for name in names if name.casefold() in PROTECTED), None)
    why = "other programs run or trust what it holds"
    return name and f"{as_code(name)} is protected, because {why}."


def why_protected(target: Target, rules: Rules) -> str | None:
    for path in (target.path, target.real):
        inside = rules.places.from_root(path)
        names = (path if inside is None else inside).split("/")
        if why := why_protected_name(names):
            return why
        if names[-1] == "HEAD":
            return "`HEAD` is protected, because it would make its folder a git repository."
        if inside and any(path_below(path, file) is not None for file in rules.protected):
            why = "the project's hooks or MCP servers run it"
            return f"{as_code(inside)} is protected, because {why}."
    return target.protected_reason


def why_critical(target: Target, places: PathRoots) -> str | None:
    """Return why a removal must ask: it could take the project, home or a top-level folder."""
    if target == UNKNOWN_TARGET:
        return "What it removes cannot be known, and could be the project or your home folder."
    for written in (target.path, target.real):
        folder, name = posixpath.split(written)
        path = folder if name in ("*", ".*", "**") else written
        holds = (
            path_below(path, place) is not None for place in (places.project, places.home) if place
        )
        if path.count("/") <= 1 or any(holds):
            return f"It removes {as_code(written)}, which is never done without asking."
    return None
