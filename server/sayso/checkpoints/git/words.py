"""Says in plain words what a change did to git."""

import os

from sayso.checkpoints.git.folder import OBJECT_ID
from sayso.checkpoints.git.records import Read, RefRecord, kind_of, load_json
from sayso.domain.changes import Change, ChangeKind, PathKind
from sayso.domain.values import shorten, storable

_NAMED_PATHS = 5
_REF_KINDS = {"heads/": "branch ", "tags/": "tag ", "remotes/": "remote branch "}
_OPERATIONS = {
    "rebase-": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_": "bisection",
}


def name_ref(path: str) -> str:
    """A ref's name as people say it, such as `branch main`, from its path or full name."""
    _, found, name = f"/{path.rpartition('/.git/')[2]}".partition("/refs/")
    if not found:
        return "HEAD"
    for prefix, kind in _REF_KINDS.items():
        if name.startswith(prefix):
            return storable(kind + name.removeprefix(prefix))
    return storable(f"refs/{name}")


def describe_git_change(change: Change) -> str | None:
    """A few words, such as `moved branch main`. A pack of objects is bookkeeping, and has none."""

    def verb(created: str, modified: str, deleted: str) -> str:
        verbs = {ChangeKind.CREATED: created, ChangeKind.MODIFIED: modified}
        return verbs.get(change.kind, deleted)

    match kind_of(change):
        case PathKind.REF:
            return f"{verb('created', 'moved', 'deleted')} {name_ref(change.path)}"
        case PathKind.INDEX:
            return "changed what is staged"
        case PathKind.STASH:
            return f"{verb('added to', 'changed', 'emptied')} the stash"
        case PathKind.OPERATION:
            return f"{verb('began', 'continued', 'ended')} a merge, rebase or the like"
        case PathKind.REPOSITORY:
            return f"{verb('created', 'replaced', 'deleted')} {_name_repository(change.path)}"
        case PathKind.GIT_FILE:
            name = storable(change.path.rpartition(".git/")[2])
            return f"{verb('created', 'changed', 'deleted')} git's file {name}"
        case _:
            return None


def _name_repository(git_dir: str) -> str:
    parent, name = os.path.split(storable(git_dir))
    if name == ".git":
        return f"the git repository in {os.path.basename(parent)}"
    if parent.endswith("/worktrees"):
        return f"the worktree {name}"
    return f"the git repository {name}"


def describe_in_detail(change: Change, read: Read) -> str:
    """One line that also names the commits, the staged paths or the stashes."""
    words = describe_git_change(change) or "commits and staged contents that no ref reaches"
    match kind_of(change):
        case PathKind.REF:
            old, new = (RefRecord.load(state, read) for state in (change.before, change.after))
            if old and new:
                return f"{words} from {name_target(old.target)} to {name_target(new.target)}"
            if old:
                return f"{words}, which was at {name_target(old.target)}"
            return f"{words} at {name_target(new.target)}" if new else words
        case PathKind.INDEX:
            return f"{words} for {name_paths(list(load_json(change.before, read)['entries']))}"
        case PathKind.STASH:
            return _describe_stash(change, read) or words
        case PathKind.OPERATION:
            names = load_json(change.after or change.before, read)
            for prefix, operation in _OPERATIONS.items():
                if any(name.startswith(prefix) for name in names):
                    return f"{words.partition(' ')[0]} a {operation}"
    return words


def _describe_stash(change: Change, read: Read) -> str:
    old, new = (load_json(each, read).get("entries", []) for each in (change.before, change.after))
    parts = []
    for verb, entries, others in (("removed", old, set(new)), ("added", new, set(old))):
        messages = [each.partition("\t")[2] for each in entries if each not in others]
        if len(messages) == 1:
            parts.append(f'{verb} the stash "{shorten(storable(messages[0]), 80)}"')
        elif messages:
            parts.append(f"{verb} {len(messages):,} stashes")
    return " and ".join(parts)


def name_target(target: str) -> str:
    if OBJECT_ID.fullmatch(target):
        return target[:7]
    return name_ref(target[5:]) if target.startswith("ref: ") else "a value that is not valid"


def name_paths(paths: list[str]) -> str:
    more = len(paths) - _NAMED_PATHS
    return storable(", ".join(paths[:_NAMED_PATHS])) + (f" and {more:,} more" if more > 0 else "")
