"""Creates, lists and removes worktrees, and finishes what a crash left half done.

A worktree's row is stored before its folder is made, and is marked as removed before the folder
is checked for the last time. The folder is then renamed, so nobody finds it half deleted.
"""

import asyncio
import fcntl
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sqlmodel import Session, col, delete, func, select

from sayso.accounts.access import require_visible
from sayso.domain.actors import Actor
from sayso.domain.causes import describe_cause
from sayso.domain.errors import Conflict, Invalid, NotFound, SaysoError
from sayso.domain.settings import Settings
from sayso.domain.statuses import ConversationStatus, Decision
from sayso.domain.values import new_id, now, storable
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.projects.trust import ProjectTrust
from sayso.projects.worker_scope import no_worker_error
from sayso.sandbox.command_folder import force_remove_tree
from sayso.store.append_only import add_audit_entry
from sayso.store.queries import require
from sayso.store.tables import Conversation, Project
from sayso.store.visibility import user_as_actor, worktrees_visible_to
from sayso.store.worktree_tables import Worktree
from sayso.tools.base import ToolFailed
from sayso.tools.fs.threads import run_to_completion
from sayso.tools.git.client import Git
from sayso.worktrees import creation, removal
from sayso.worktrees.creation import WorktreeRequest, work_tree_git
from sayso.worktrees.includes import copy_included, some_names
from sayso.worktrees.unsaved import UnsavedWork, find_unsaved_work, head_of

log = logging.getLogger(__name__)

_MAX_WORKTREES = 200
_IS_LIVE = col(Worktree.removed_at).is_(None)
_BEING_DELETED = ".removed"


@dataclass(frozen=True)
class Removal:
    """What is left of a worktree that has been removed."""

    kept_branches: list[str] = field(default_factory=list)
    archive: str | None = None
    """The file on the server that holds its unsaved files, if it had any."""


class Worktrees:
    """The stored worktrees. Each is a folder in the data folder of the process that made it."""

    def __init__(
        self,
        loader: PermissionLoader,
        trust: ProjectTrust,
        wake_workers: Callable[[], None] | None,
        stop_processes: Callable[[str], Awaitable[None]],
    ) -> None:
        self._stop_processes = stop_processes
        self._loader = loader
        self._database = loader.database
        self._environment = loader.scopes.environment
        self._trust = trust
        self._wake_workers = wake_workers
        self._registering = asyncio.Lock()  # Git fails if it finds another worktree half made.

    async def get(self, id: str) -> Worktree:
        return await self._database.read(lambda session: require(session, Worktree, id))

    async def list(self, who: Actor, project_id: str | None = None) -> Sequence[Worktree]:
        """List the worktrees that this user sees and that have not been removed, newest first."""
        query = select(Worktree).where(worktrees_visible_to(who), _IS_LIVE)
        if project_id:
            query = query.where(Worktree.project_id == project_id)
        query = query.order_by(col(Worktree.id).desc())
        return await self._database.read(lambda session: session.exec(query).all())

    async def bases(self, project_id: str, who: Actor) -> Sequence[str]:
        """List the branches to start from, the default first. Raise if there can be no worktree."""
        git, _ = await self._open(project_id, who)
        await creation.check_supported(git)
        current = await git.try_read("branch", "--show-current")
        names = await creation.local_branches(git)
        return [storable(name) for name in sorted(names, key=lambda name: name != current)]

    async def create(
        self, project_id: str, request: WorktreeRequest, who: Actor, topic: str = ""
    ) -> Worktree:
        """Make a worktree on a new branch, which by default is named after `topic`."""
        return await run_to_completion(self._create(project_id, request, who, topic))

    async def create_from(self, conversation_id: str, topic: str) -> Worktree:
        """Make a worktree that starts at the last commit of the folder a conversation works in."""

        def read(session: Session) -> tuple[str | None, str | None, Actor]:
            row = require(session, Conversation, conversation_id)
            base = None
            if row.worktree_id:
                own = require(session, Worktree, row.worktree_id)
                base = own.branch if own.removed_at else head_of(own)
            return row.project_id, base, user_as_actor(session, row.owner_id)

        project_id, base, owner = await self._database.read(read)
        return await self.create(require_project(project_id), WorktreeRequest(base), owner, topic)

    async def unsaved_work(self, id: str, who: Actor) -> UnsavedWork:
        return await self._inspect(self._require_here(await self.get(id)), who)

    async def remove(self, id: str, who: Actor, *, archive: bool = False) -> Removal:
        """Remove the folder, and keep a branch with unmerged commits.

        Unsaved files raise Conflict, unless they are to be moved into an `archive`.
        """

        def check(work: UnsavedWork) -> None:
            if work.files and not archive:
                raise _holds_work(work)

        return await run_to_completion(self._remove(await self.get(id), who, check))

    async def release(self, id: str) -> None:
        """Remove a worktree if no conversation uses it and it holds no work. Otherwise it stays."""

        def check(work: UnsavedWork) -> None:
            if not work.is_empty:
                raise _holds_work(work)

        with suppress(SaysoError):
            worktree = await self.get(id)
            if not await self._database.read(lambda session: _conversations_in(session, id)):
                await run_to_completion(self._remove(worktree, await self._owner(worktree), check))

    async def recover(self) -> None:
        """Finish or take back what a crash cut off, unless another process is at work here."""
        folder = self._environment.worktrees_dir
        if not folder.is_dir():
            return
        with suppress(BlockingIOError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            ids = {name.removesuffix(_BEING_DELETED) for name in os.listdir(folder)}
            unfinished = ~col(Worktree.is_ready) | ~_IS_LIVE
            query = select(Worktree).where(col(Worktree.id).in_(ids), unfinished)
            for worktree in await self._database.read(lambda s: s.exec(query).all()):
                owner = await self._owner(worktree)
                if not worktree.is_ready:
                    await self._discard(worktree, owner)
                elif os.path.isdir(worktree.path):
                    await self._restore(worktree.id)
                else:
                    await self._delete(worktree, owner, keeps_branch=True)

    async def _create(
        self, project_id: str, request: WorktreeRequest, who: Actor, topic: str
    ) -> Worktree:
        git, permissions = await self._open(project_id, who)
        await creation.check_supported(git)
        base, commit = await creation.resolve_base(git, request.base or "HEAD")
        id = new_id("wt")
        worktree = Worktree(
            id=id,
            project_id=project_id,
            owner_id=who.user_id,
            path=str(self._environment.worktrees_dir.resolve() / id),
            branch=request.branch or creation.default_branch_name(topic, id),
            base=storable(base),
            base_commit=commit,
        )
        await creation.check_new_branch(git, worktree.branch)
        await self._database.read(lambda session: _check_limit(session, worktree))

        with self._locked(fcntl.LOCK_SH):
            try:
                os.mkdir(worktree.path)
                await self._database.write(lambda session: session.merge(worktree))
                async with self._registering:
                    await creation.register(git, worktree)
                await self._fill(git, worktree, permissions)
                await self._database.write(lambda session: _mark_ready(session, worktree, who))
            except (SaysoError, OSError) as error:
                await self._discard(worktree, who)
                if not isinstance(error, ToolFailed | OSError):
                    raise
                problem = f"The worktree could not be made: {describe_cause(error)}."
                help = error.help if isinstance(error, SaysoError) else None
                raise Conflict(problem, help, code="worktree_failed") from None
        if self._wake_workers:
            self._wake_workers()
        return worktree

    async def _fill(self, git: Git, worktree: Worktree, permissions: PermissionContext) -> None:
        root, work_dir = str(git.folder), self._environment.work_dir
        settings = await asyncio.to_thread(self._trust.settings_of, root)
        scripts = [os.path.relpath(p, root) for p in settings.hook_paths if os.path.isfile(p)]
        async with (
            work_tree_git(git, root, work_dir) as source,
            work_tree_git(git, worktree.path, work_dir) as target,
        ):
            await creation.check_out(target, worktree)
            copies = await copy_included(source, target, permissions, scripts)
        worktree.copied = copies.digests
        worktree.notes = [*copies.notes, *settings.worktree_warnings]
        worktree.setup = settings.worktree.as_bash_arguments() if settings.worktree else None

    async def _remove(
        self, worktree: Worktree, who: Actor, check: Callable[[UnsavedWork], None]
    ) -> Removal:
        # The first check spares the processes of a worktree that is going to stay.
        check(await self._inspect(self._require_here(worktree), who))
        with self._locked(fcntl.LOCK_SH):
            await self._database.write(lambda session: _mark_removed(session, worktree.id))
            try:
                await self._stop_processes(worktree.path)
                work = await self._inspect(worktree, who)
                check(work)
                result = await self._preserve(worktree, who, work)
                await self._database.write(lambda s: _audit_removal(s, worktree, result, who))
            except BaseException:
                await self._restore(worktree.id)
                raise
            await self._delete(worktree, who, keeps_branch=not work.is_empty)
        return result

    async def _inspect(self, worktree: Worktree, who: Actor) -> UnsavedWork:
        config = self._loader.scopes.config.current.checkpoints
        try:
            git, _ = await self._open(worktree.project_id, who)
            return await find_unsaved_work(git, worktree, config, self._environment.work_dir)
        except (SaysoError, OSError) as error:
            return UnsavedWork(problem=f"{describe_cause(error)}.")

    async def _preserve(self, worktree: Worktree, who: Actor, work: UnsavedWork) -> Removal:
        """Put the worktree's unsaved work where it outlasts the folder."""
        branches: list[str] = []
        git_dir = None
        try:
            git, _ = await self._open(worktree.project_id, who)
            if not work.is_empty and worktree.branch in await creation.local_branches(git):
                branches.append(worktree.branch)
            branches += await removal.keep_detached_commits(git, worktree)
            git_dir = await removal.git_dir_of(git, worktree)
        except SaysoError:
            if not work.problem:
                raise
        if not work.files:
            return Removal(branches)

        file = self._environment.data_dir / "worktree-archives" / f"{worktree.id}.tar.gz"
        try:
            await asyncio.to_thread(removal.write_archive, file, worktree, work.files, git_dir)
        except OSError as error:
            cause = describe_cause(error)
            problem = f"The worktree was not removed, since its files cannot be archived: {cause}."
            raise Conflict(problem, code="worktree_failed") from None
        return Removal(branches, str(file))

    async def _delete(self, worktree: Worktree, who: Actor, *, keeps_branch: bool) -> None:
        renamed = Path(worktree.path + _BEING_DELETED)
        with suppress(FileNotFoundError):
            os.rename(worktree.path, renamed)
        dependents = select(Worktree.id).where(
            Worktree.project_id == worktree.project_id, Worktree.base == worktree.branch, _IS_LIVE
        )
        is_base = await self._database.read(lambda session: session.exec(dependents).first())
        try:
            git, _ = await self._open(worktree.project_id, who)
            async with self._registering:
                await removal.unregister(git, worktree)
                if not (keeps_branch or is_base):
                    await removal.delete_spent_branch(git, worktree)
        except SaysoError as error:
            log.warning("Git may still list the worktree %s: %s", worktree.path, error.problem)
        await self._loader.checkpoints.forget(worktree.path)
        await asyncio.to_thread(force_remove_tree, renamed)

    async def _discard(self, worktree: Worktree, who: Actor) -> None:
        """Take back a worktree that was never finished, and in which nobody has worked."""
        await self._delete(worktree, who, keeps_branch=False)
        statement = delete(Worktree).where(col(Worktree.id) == worktree.id)
        await self._database.write(lambda session: session.exec(statement))

    async def _restore(self, id: str) -> None:
        def restore(session: Session) -> None:
            require(session, Worktree, id).removed_at = None

        await self._database.write(restore)

    async def _open(self, project_id: str, who: Actor) -> tuple[Git, PermissionContext]:
        """Return git in the project's folder, if it may run there for this user."""

        def read(session: Session) -> Project:
            require_visible(session, Project, project_id, who)
            return require(session, Project, project_id)

        project = await self._database.read(read)
        permissions = await self._loader.for_project(project, Settings(), who=who)
        folder = permissions.workspace.resolve(".")
        await asyncio.to_thread(permissions.workspace.check_repository)
        return Git.at(folder, self._environment), permissions

    async def _owner(self, worktree: Worktree) -> Actor:
        return await self._database.read(lambda session: user_as_actor(session, worktree.owner_id))

    def _require_here(self, worktree: Worktree) -> Worktree:
        if worktree.removed_at:
            raise _already_removed()
        if self._loader.worker_scope.is_clustered and not os.path.isdir(worktree.path):
            raise no_worker_error(True)
        return worktree

    @contextmanager
    def _locked(self, operation: int) -> Iterator[None]:
        """Lock the worktrees' folder. Changes share the lock, and recovery needs it alone."""
        self._environment.worktrees_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._environment.worktrees_dir, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, operation)
            yield
        finally:
            os.close(descriptor)


def require_project(project_id: str | None) -> str:
    if project_id is None:
        raise Invalid("A worktree needs a project.", "choose one", code="not_a_repository")
    return project_id


def _already_removed() -> NotFound:
    return NotFound("The worktree has already been removed.", code="worktree_removed")


def _holds_work(work: UnsavedWork) -> Conflict:
    problem = f"The worktree holds files that are saved nowhere else: {some_names(work.files)}."
    if work.problem:
        problem = f"Sayso cannot tell whether the worktree holds unsaved work. {work.problem}"
    help = "commit or delete them, or remove it with `archive`, which keeps them on the server"
    return Conflict(problem, help, code="unsaved_work")


def _check_limit(session: Session, new: Worktree) -> None:
    same = Worktree.project_id == new.project_id, Worktree.owner_id == new.owner_id
    if session.exec(select(func.count()).where(*same, _IS_LIVE)).one() >= _MAX_WORKTREES:
        problem = f"You already have {_MAX_WORKTREES} worktrees in this project."
        raise Conflict(problem, "remove some first", code="too_many_worktrees")


def _conversations_in(session: Session, worktree_id: str) -> Sequence[Conversation]:
    return session.exec(select(Conversation).where(Conversation.worktree_id == worktree_id)).all()


def _mark_ready(session: Session, worktree: Worktree, who: Actor) -> None:
    worktree.is_ready = True
    session.merge(worktree)
    _audit(session, worktree, who, Decision.WORKTREE_CREATED, "made", copied=len(worktree.copied))


def _audit_removal(session: Session, worktree: Worktree, left: Removal, who: Actor) -> None:
    _audit(session, worktree, who, Decision.WORKTREE_REMOVED, "removed", **asdict(left))


def _audit(
    session: Session, worktree: Worktree, who: Actor, decision: Decision, done: str, **more: object
) -> None:
    add_audit_entry(
        session,
        project_id=worktree.project_id,
        arguments=worktree.model_dump(include={"branch", "base", "base_commit"}) | more,
        decision=decision,
        reason=f"The worktree of `{worktree.branch}` was {done}.",
        source=worktree.id,
        actor=who.name,
    )


def _mark_removed(session: Session, id: str) -> None:
    """Keep further runs from starting in the worktree. Raise if one is active."""
    worktree = require(session, Worktree, id, lock=True)
    if worktree.removed_at:
        raise _already_removed()
    conversations = _conversations_in(session, id)
    if any(each.status is not ConversationStatus.IDLE for each in conversations):
        problem = "A conversation is still working in this worktree."
        raise Conflict(problem, "wait for it, or stop it", code="busy")
    worktree.removed_at = now()
