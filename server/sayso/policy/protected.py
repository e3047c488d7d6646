"""Paths that a write always asks for."""

from pathlib import PurePosixPath

# Git, editors, shells and agents later run or obey these files with the operator's rights, so an
# unseen write to one would be a command that nobody approved.
PROTECTED = frozenset(
    {
        *(".git", ".gitconfig", ".githooks", ".husky", ".sayso", ".claude", ".qwen", ".mcp.json"),
        *(".env", ".envrc", ".npmrc", ".vscode", ".idea", ".devcontainer"),
        *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
        *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", "config.fish"),
    }
)


def protected_part(path: PurePosixPath) -> str | None:
    # Some file systems ignore case.
    return next((part for part in path.parts if part.casefold() in PROTECTED), None)
