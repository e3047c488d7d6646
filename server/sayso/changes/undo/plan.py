"""Plans an undo: what it would do to files and to git, and what stands in the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path

from sayso.changes.undo.contents import UndoContents
from sayso.changes.undo.files import FilePlan, FilePlanner
from sayso.changes.undo.targets import Selection, is_git
from sayso.checkpoints.git.undo import GitPlan, plan_git_undo
from sayso.checkpoints.git.words import describe_git_change, describe_in_detail
from sayso.checkpoints.restore import has_same_content, is_folder
from sayso.domain.changes import Change, stored_path
from sayso.domain.errors import Conflict, Forbidden, SaysoError
from sayso.domain.paths import is_under
from sayso.domain.values import pluralize
from sayso.permissions.context import PermissionContext
from sayso.sandbox.repositories import Repository
from sayso.sandbox.sandbox import Sandbox

_OBSTACLES_IN_ERROR = 20
_IMPERATIVES = {
    "added": "add",
    "began": "resume",
    "changed": "change",
    "continued": "go back in",
    "created": "create",
    "deleted": "delete",
    "emptied": "empty",
    "ended": "end",
    "moved": "move",
    "removed": "remove",
    "replaced": "replace",
}


class UndoAction(StrEnum):
    """What an undo does to one path. A folder that it would delete is kept if it is not empty."""

    RESTORE = "restore"
    MERGE = "merge"
    DELETE = "delete"
    KEEP = "keep"
    GIT = "git"


@dataclass(frozen=True)
class UndoStep:
    """One line of an undo's preview."""

    path: str
    """The path from the project's root, as `stored_path` writes it."""
    action: UndoAction
    description: str
    is_folder: bool = False


@dataclass(frozen=True)
class Obstacle:
    """A path that prevents an undo."""

    path: str
    problem: str
    help: str | None


@dataclass(frozen=True)
class UndoPlan:
    """What an undo would do. It can be applied only if it has no obstacles."""

    steps: list[UndoStep]
    obstacles: list[Obstacle]
    notes: list[str]
    """What the record of the calls leaves out, and what stays as it is in git."""
    calls: int
    """How many calls' changes it covers."""
    changes: list[Change] = field(repr=False)
    """The steps in the form that is journalled and applied."""

    def raise_for_obstacles(self) -> None:
        if not self.obstacles:
            return
        named = [f"{each.path}: {each.problem}" for each in self.obstacles[:_OBSTACLES_IN_ERROR]]
        if more := len(self.obstacles) - len(named):
            named.append(f"A dry run lists {pluralize(more, 'more path')}.")
        help = next((each.help for each in self.obstacles if each.help), None)
        raise Conflict(" ".join(["Nothing was undone.", *named]), help, code="files_changed")


def plan_undo(
    selection: Selection, permissions: PermissionContext, contents: UndoContents
) -> UndoPlan:
    """Compare the selected changes with the project as it is now. This blocks, so use a thread."""
    check_path = partial(_check_path, permissions, _writable_folders(permissions))
    git = _plan_git(selection, permissions, contents, check_path)
    planner = FilePlanner(
        contents,
        permissions.environment,
        check_path,
        patches={edit.change: edit for edit in selection.edits if edit.old is not None},
        max_file_bytes=permissions.config.limits.undo_file_megabytes << 20,
    )
    files = planner.plan([each for each in selection.changes if not is_git(each)], git.removed)

    def name(path: str) -> str:
        return stored_path(str(permissions.workspace.relative(Path(path))))

    steps = [
        UndoStep(name(step.path), *_describe(step, files), is_folder(step.after or step.before))
        for step in files.steps
        if step.before != step.after
    ]
    steps += [
        UndoStep(name(path), UndoAction.KEEP, "Keep this folder, since it holds other files.", True)
        for path in sorted(files.kept_folders)
    ]
    steps += [
        UndoStep(name(step.path), UndoAction.GIT, _describe_git(step, contents))
        for step in git.steps
        if describe_git_change(step) and not git.obstacles
    ]
    errors = files.obstacles | {path: SaysoError(why) for path, why in git.obstacles.items()}
    obstacles = [
        Obstacle(name(path), error.problem, error.help) for path, error in sorted(errors.items())
    ]
    calls = {edit.call_id for edit in (*selection.edits, *selection.opposite_edits)}
    return UndoPlan(
        steps, obstacles, selection.notes + git.notes, len(calls), files.steps + git.steps
    )


def _plan_git(
    selection: Selection,
    permissions: PermissionContext,
    contents: UndoContents,
    check_path: Callable[[str], None],
) -> GitPlan:
    for change in filter(is_git, selection.changes):
        try:
            check_path(change.path)
        except Forbidden as error:
            return GitPlan(obstacles={change.path: error.problem})
    layers = [[*filter(is_git, layer)] for layer in selection.layers]
    root = str(permissions.workspace.root)
    plan = plan_git_undo(layers, contents.read, permissions.environment, root)
    for content in plan.contents:
        contents.add(content)
    return plan


def _describe_git(step: Change, contents: UndoContents) -> str:
    """Git's changes are described in the past tense, and a plan's steps are yet to be taken."""
    words = describe_in_detail(step, contents.read)
    verb, _, rest = words.partition(" ")
    rest = rest.replace(" and added ", " and add ", 1).replace(
        ", which was at ", ", which is at ", 1
    )
    return f"{_IMPERATIVES.get(verb, verb).capitalize()} {rest}."


def _writable_folders(permissions: PermissionContext) -> list[str]:
    workspace, sandbox = permissions.workspace, permissions.sandbox
    of_commands = sandbox.profile.writable if isinstance(sandbox, Sandbox) else []
    repository = Repository.around(str(workspace.root), workspace.home)
    of_git = repository.writable() if repository else []
    return [str(workspace.root), *map(str, workspace.additional), *of_commands, *of_git]


def _check_path(permissions: PermissionContext, folders: list[str], path: str) -> None:
    """The conversation may have lost the use of a folder since its call changed it."""
    workspace = permissions.workspace
    if not is_under(path, *folders):
        raise Forbidden("It is outside the folders that this conversation may change now.")
    if workspace.is_off_limits(path):
        raise Forbidden("It is part of Sayso's own data, config or code, or of another project.")


def _describe(step: Change, files: FilePlan) -> tuple[UndoAction, str]:
    now, wanted = step.before, step.after
    if wanted is None:
        assert now
        return UndoAction.DELETE, f"Delete this {now.kind}."
    if now is None:
        return UndoAction.RESTORE, f"Bring this {wanted.kind} back."
    if now.kind is not wanted.kind:
        return UndoAction.RESTORE, f"Put the {wanted.kind} back in place of this {now.kind}."
    if has_same_content(now, wanted):
        return UndoAction.RESTORE, f"Set its permissions back to {wanted.mode or 0:03o}."
    if step.path in files.merged:
        return UndoAction.MERGE, "Take the change out, and keep the later edits."
    return UndoAction.RESTORE, f"Put this {wanted.kind} back as it was."
