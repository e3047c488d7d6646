"""Makes git in the sandbox ignore placeholders and hidden files, which it cannot change."""

import contextlib
import os
import re
import stat
from fnmatch import fnmatchcase
from pathlib import Path

from sayso.domain.paths import is_under
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.placeholders import is_placeholder
from sayso.sandbox.repositories import read_small_file


def exclude_guarded_paths(layout: Layout) -> list[str]:
    """List guarded paths in git's exclude file, so that `add --all`, `clean` and `stash -u` work.

    Only the sandbox's copy changes. Returns the placeholder folders that git now ignores.
    """
    if (repository := layout.repository) is None:
        return []
    file = f"{repository.common}/info/exclude"
    if os.path.realpath(file) != file or layout.access(file) is not Access.WRITE:
        return []
    _create_if_missing(file)
    if not (os.path.lexists(file) and stat.S_ISREG(os.lstat(file).st_mode)):
        return []

    holes = [path for path in layout.holes() if is_under(path, repository.top)]
    placeholders = list(filter(is_placeholder, holes))
    hidden = [path for path in holes if layout.paths[path] is Access.HIDDEN]
    names = (path.removeprefix(repository.top) for path in (*placeholders, *hidden))
    lines = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", name).replace("\n", "?") for name in names)
    layout.copies[file] = read_small_file(file) + os.fsencode("\n".join(["", *lines, ""]))

    folders = (p for p in placeholders if os.path.isdir(p) and not is_under(p, repository.common))
    return [path for path in folders if not _may_be_included(path, repository.top)]


def _create_if_missing(file: str) -> None:
    """Create the exclude file, which a repository made from a custom template may lack."""
    folder, name = os.path.split(file)
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        # A running command could put a link in the folder's place.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=descriptor))
        finally:
            os.close(descriptor)


def _may_be_included(path: str, top: str) -> bool:
    """Whether a `!` line in a .gitignore could match it. Those beat the exclude file."""
    for folder in (parent for parent in Path(path).parents if parent.is_relative_to(top)):
        for line in os.fsdecode(read_small_file(f"{folder}/.gitignore")).splitlines():
            name = line[1:].rstrip("/ ").rpartition("/")[2]
            if line.startswith("!") and fnmatchcase(os.path.basename(path), name):
                return True
    return False


def empty_repository(folder: Path) -> str:
    """Make a stand-in for an ignored folder. Even `git clean -x` leaves a repository alone."""
    for name in ("objects", "refs"):
        (folder / ".git" / name).mkdir(parents=True)
    (folder / ".git/HEAD").write_text("ref: refs/heads/placeholder\n")
    return str(folder)
