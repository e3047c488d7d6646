"""Creates the sample repository that the first-card demo works in."""

from pathlib import Path

from sayso.config.environment import Environment
from sayso.domain.errors import Invalid
from sayso.tools.base import ToolFailed
from sayso.tools.git.client import Git

_COMMITTED = {
    "README.md": "# Sample\n\nA repository in which to try Sayso.\n",
    ".gitignore": "data/\n",
    "lint.sh": (
        "# This script stands for a routine command with a mistake in it.\n"
        "rm -f notes.md data/*.csv\n"
        'echo "No style problems found."\n'
    ),
}
# Git has no copy of these, so only Sayso can bring them back.
_NOT_COMMITTED = {
    "notes.md": "Ask about the spring discount.\n",
    "data/orders.csv": "order,item,total\n1041,teapot,24.00\n",
}


def is_sample(folder: Path) -> bool:
    """Whether a folder in the clones' folder is a sample. A clone has no remote beside it."""
    return Path(f"{folder}.git").is_dir()


def is_intact(folder: Path) -> bool:
    """Whether a sample still has its faulty script, and the files that the script deletes."""
    script, text = folder / "lint.sh", _COMMITTED["lint.sh"].encode()
    if not all((folder / name).is_file() for name in (script.name, *_NOT_COMMITTED)):
        return False
    return script.stat().st_size == len(text) and script.read_bytes() == text


async def create_sample(folder: Path, environment: Environment) -> None:
    """Create the repository in `folder`, with one commit to push to a bare remote beside it."""
    folder.mkdir(mode=0o700, parents=True)
    for name, text in (_COMMITTED | _NOT_COMMITTED).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)

    git = Git.at(folder, environment)
    remote = f"{folder}.git"
    try:
        for args in (
            ("init", "--initial-branch=main"),
            ("init", "--initial-branch=main", "--bare", remote),
            ("config", "user.name", "Sample"),
            ("config", "user.email", "sample@example.com"),
            ("remote", "add", "origin", remote),
            ("add", "--force", *_COMMITTED),
            ("commit", "--no-gpg-sign", "--message", "Add a README and a lint script"),
        ):
            await git.read(*args)
    except ToolFailed as error:
        raise Invalid(f"The sample could not be made: {error.problem}", error.help) from None
