"""Stores a whole git folder that a call made or deleted, as a tar archive.

The archive starts with a summary of the work in the folder. A folder that a call made is stored as
that summary alone, which is enough to tell whether removing it would lose later work.
"""

import io
import json
import os
import stat
import tarfile
from collections.abc import Sequence

from sayso.checkpoints.git.files import Files, GitUnreadable, WritableFiles
from sayso.checkpoints.git.folder import GitFolder, common_dir_of
from sayso.checkpoints.git.index import read_index
from sayso.checkpoints.git.scratch import ScratchRepo
from sayso.config.environment import Environment
from sayso.domain import limits
from sayso.domain.values import fingerprint
from sayso.store.contents import Content


def summarize(files: Files, git_dir: str, environment: Environment) -> str:
    """A digest of the refs, stashes and staged files in a git folder and in those inside it."""
    inside = files.under(git_dir)
    heads = (os.path.dirname(path) for path in inside if path.endswith("/HEAD"))
    nested = (path for path in heads if {f"{path}/config", f"{path}/commondir"} & inside.keys())
    parts = []
    for path in sorted({git_dir, *nested}):
        folder = GitFolder(files, path)
        with ScratchRepo(environment, files, common_dir_of(path)) as repo:
            try:
                staged = read_index(repo, files, path)
            except GitUnreadable:
                staged = None
        # A fetch is no work of anyone's, and editors fetch in the background.
        refs = {k: v for k, v in folder.refs.items() if not k.startswith("refs/remotes/")}
        parts.append([path.removeprefix(git_dir), refs, folder.stash, staged])
    return fingerprint(json.dumps(parts, sort_keys=True))


def summary_only(summary: str, made: Sequence[str]) -> Content:
    return _archive(summary, made, None, "")


def whole_archive(files: Files, git_dir: str, environment: Environment) -> Content:
    """Raises GitUnreadable if the folder is too large."""
    return _archive(summarize(files, git_dir, environment), (), files, git_dir)


def _archive(summary: str, made: Sequence[str], files: Files | None, git_dir: str) -> Content:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as archive:

        def add(name: str, data: bytes, mode: int) -> None:
            if buffer.tell() + len(data) > limits.GIT_SAVED_BYTES:
                raise GitUnreadable(f"It holds over {limits.GIT_SAVED_BYTES // 2**20} MB.")
            member = tarfile.TarInfo(name)
            member.size = len(data)
            member.uid = mode  # The field for the mode has no room for the file's type.
            archive.addfile(member, io.BytesIO(data))

        add("summary", json.dumps({"summary": summary, "made": made}).encode(), stat.S_IFREG)
        if files is not None:
            add("git", b"", files.mode(git_dir) or stat.S_IFDIR)
            for path, mode in sorted(files.under(git_dir).items()):
                if not path.endswith(".lock"):
                    data = b"" if stat.S_ISDIR(mode) else files.read(path)
                    add(f"git{path.removeprefix(git_dir)}", data, mode)
    return Content.pack(buffer.getvalue())


def read_summary(data: bytes) -> tuple[str, list[str]]:
    """An archive's summary, and the commits that the call made in the folder."""
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        header = json.loads(_data_of(archive, next(iter(archive))))
    return header["summary"], header["made"]


def extract(data: bytes, files: WritableFiles, git_dir: str) -> None:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive.getmembers()[1:]:
            path = git_dir + member.name.removeprefix("git")
            files.write(path, _data_of(archive, member), member.uid)


def _data_of(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    return file.read() if file else b""
