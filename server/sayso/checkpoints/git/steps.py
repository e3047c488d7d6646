"""Carries out the steps of a planned undo in git's folders."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sayso.checkpoints.git.archive import extract, read_summary, summarize
from sayso.checkpoints.git.files import DiskFiles, Files, WritableFiles, is_file, is_folder
from sayso.checkpoints.git.folder import (
    GitFolder,
    common_dir_of,
    move_refs,
    revert_stash,
    write_operation,
)
from sayso.checkpoints.git.index import revert_index
from sayso.checkpoints.git.records import (
    Read,
    Records,
    RefRecord,
    git_dir_of,
    is_archive,
    kind_of,
    load_json,
)
from sayso.checkpoints.git.scratch import ScratchRepo
from sayso.config.environment import Environment
from sayso.domain.changes import Change, PathKind, PathState
from sayso.domain.errors import Conflict
from sayso.domain.values import storable

_ORDER = (PathKind.REPOSITORY, PathKind.GIT_FILE, PathKind.OBJECTS)


def apply_git_undo(
    steps: Sequence[Change], read: Read, environment: Environment, *, before_files: bool
) -> None:
    """Carry out steps, or what is left of them after a crash. Raises Conflict if git has moved on.

    Call it before the project's files are restored, to remove git folders, and again afterwards.
    """
    disk = DiskFiles()
    if before_files:
        for step in steps:
            if is_archive(step.before):
                _remove_folder(disk, step, read, environment)
        return

    def place(step: Change) -> int:
        return _ORDER.index(kind_of(step)) if kind_of(step) in _ORDER else len(_ORDER)

    moves: dict[str, dict[str, tuple[str | None, str | None]]] = defaultdict(dict)
    for step in sorted(steps, key=place):
        if kind_of(step) is PathKind.REF:
            now, wanted = (RefRecord.load(each, read) for each in (step.before, step.after))
            git_dir = git_dir_of(step, read)
            name = step.path.removeprefix(f"{git_dir}/")
            moves[git_dir][name] = now.target if now else None, wanted.target if wanted else None
        else:
            _apply(disk, step, read, environment)
    for git_dir, refs in moves.items():
        move_refs(disk, git_dir, refs)


def _apply(disk: DiskFiles, step: Change, read: Read, environment: Environment) -> None:
    kind, after = kind_of(step), step.after
    git_dir = git_dir_of(step, read)
    if kind is PathKind.REPOSITORY:
        _restore_folder(disk, step, read)
    elif kind is PathKind.GIT_FILE:
        if Records().file_state(disk, step.path) == step.before:
            write_file(disk, step.path, after, read)
    elif kind is PathKind.OBJECTS:
        if after and is_folder(disk, git_dir):  # Deleting objects is left to `git gc`.
            with ScratchRepo(environment, disk, git_dir) as repo:
                _restore_pack(disk, repo, step.path, read(digest_of(after)))
    elif kind is PathKind.STASH:
        stacks = (load_json(each, read).get("entries", []) for each in (after, step.before))
        revert_stash(disk, git_dir, *stacks)
    elif kind is PathKind.OPERATION:
        wanted, left = load_json(after, read), load_json(step.before, read)
        # A crash can leave a part of either side. Anything else is someone's later work.
        if GitFolder(disk, git_dir).operation.items() <= wanted.items() | left.items():
            write_operation(disk, git_dir, wanted)
    elif kind is PathKind.INDEX:
        with repo_on_disk(environment, disk, common_dir_of(git_dir)) as repo:
            wanted, left = (load_json(each, read)["entries"] for each in (after, step.before))
            revert_index(repo, disk, git_dir, wanted, left)


def _remove_folder(disk: DiskFiles, step: Change, read: Read, environment: Environment) -> None:
    # The folder is moved aside first, so that a crash never leaves half a repository.
    disk.remove(_aside(step.path))
    if not (step.before and is_folder(disk, step.path)):
        return
    current = summarize(disk, step.path, environment)
    if current == read_summary(read(digest_of(step.before)))[0]:
        disk.rename(step.path, _aside(step.path))
        disk.remove(_aside(step.path))
    elif not is_archive(step.after) or current != read_summary(read(digest_of(step.after)))[0]:
        raise Conflict(f"{storable(step.path)} has changed since the undo was planned.")


def _restore_folder(disk: DiskFiles, step: Change, read: Read) -> None:
    if not is_archive(step.after):
        write_file(disk, step.path, step.after, read)
    elif not is_folder(disk, step.path):
        disk.remove(_aside(step.path))
        extract(read(digest_of(step.after)), disk, _aside(step.path))
        disk.remove(step.path)
        disk.rename(_aside(step.path), step.path)


def write_file(files: WritableFiles, path: str, state: PathState | None, read: Read) -> None:
    """Give a file or link in a git folder this state."""
    if state:
        files.write(path, read(digest_of(state)), state.mode or stat.S_IFREG)
    elif not is_folder(files, path):
        files.remove(path)


def _aside(git_dir: str) -> str:
    return f"{git_dir}.sayso-undo"


def _restore_pack(disk: DiskFiles, repo: ScratchRepo, path: str, pack: bytes) -> None:
    index_path = f"{path.removesuffix('.pack')}.idx"
    if not (is_file(disk, path) and is_file(disk, index_path)):
        index = add_pack(repo, pack)
        disk.write(path, pack, stat.S_IFREG | 0o444)
        disk.write(index_path, index, stat.S_IFREG | 0o444)


def add_pack(repo: ScratchRepo, pack: bytes) -> bytes:
    """Put a pack in the scratch repository, and return its index."""
    repo.run("index-pack", "--stdin", stdin=pack)
    checksum = pack[-hashlib.new(repo.object_format).digest_size :].hex()
    return (repo.folder / f"objects/pack/pack-{checksum}.idx").read_bytes()


@contextmanager
def repo_on_disk(environment: Environment, files: Files, common_dir: str) -> Iterator[ScratchRepo]:
    """A scratch repository with the objects that are on disk now."""
    disk = DiskFiles()
    with ScratchRepo(environment, files, common_dir) as repo:
        repo.mark_shallow(files, disk)
        repo.borrow_objects(disk.under(os.path.join(common_dir, "objects")))
        yield repo


def digest_of(state: PathState) -> str:
    if state.digest is None:
        raise Conflict("It was too large to save.")
    return state.digest
