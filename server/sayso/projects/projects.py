"""Adds, lists and removes projects."""

import asyncio
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from sqlmodel import Session, col, select

from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.config.watched import WatchedFile
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, Forbidden, Invalid
from sayso.domain.shapes import quoted
from sayso.domain.values import new_id
from sayso.projects.cloning import clone_into
from sayso.projects.contained import check_may_change, set_contained
from sayso.projects.labels import is_clone, load_project_labels
from sayso.projects.sample import create_sample, is_intact, is_sample
from sayso.projects.worker_scope import WorkerScope
from sayso.sandbox.command_folder import force_remove_tree
from sayso.sandbox.profile import project_cache_dir
from sayso.store.account_tables import Member
from sayso.store.database import Database
from sayso.store.queries import Page, PageRequest, read_page, require
from sayso.store.tables import Conversation, Project
from sayso.store.visibility import grants_of, projects_visible_to
from sayso.store.worktree_tables import Worktree
from sayso.tools.base import ToolFailed
from sayso.tools.fs.workspace import Workspace
from sayso.tools.git.known_remotes import KnownRemotes


def _is_own_clone(session: Session, project: Project, actor: Actor) -> bool:
    members = select(Member.user_id).where(Member.project_id == project.id)
    return is_clone(project) and list(session.exec(members)) == [actor.user_id]


def _project_at(session: Session, folder: Path) -> Project | None:
    query = select(Project).where(Project.path == str(folder)).order_by(col(Project.id))
    return session.exec(query).first()


class AlreadyAdded(Conflict):
    """The folder is already a project. A second one would escape the first one's saved rules."""

    code = "already_added"

    def __init__(self, project: Project) -> None:
        problem = f"This folder is already the project {quoted(project.name)}, at {project.path}."
        super().__init__(problem, "start a conversation in that project")
        self.project = project


def _refuse_duplicate(projects: Sequence[Project], folder: Path) -> None:
    """Raise if a project is in this folder under any path, such as that of a link or a mount."""
    for project in projects:
        with suppress(OSError):
            if folder.samefile(project.path):
                raise AlreadyAdded(project)


class Baselines(Protocol):
    """The saved states of projects' folders, against which commands are compared."""

    def warm(self, root: str) -> None: ...

    async def forget(self, root: str) -> None: ...


class Projects:
    """The stored projects. Each is a folder on the host, or a clone in the data folder."""

    def __init__(
        self,
        database: Database,
        environment: Environment,
        config: WatchedFile[OperatorConfig],
        worker_scope: WorkerScope,
        wake_workers: Callable[[], None] | None,
        baselines: Baselines,
    ) -> None:
        self._baselines = baselines
        self._wake_workers = wake_workers
        self._worker_scope = worker_scope
        self._database = database
        self._environment = environment
        self._config = config

    async def add_folder(
        self, name: str | None, path: str, actor: Actor, *, contained: bool = False
    ) -> Project:
        actor.require_admin("add a folder on the host")
        folder = self._check_folder(path)
        oldest_first = select(Project).order_by(col(Project.id))
        added = await self._database.read(lambda session: session.exec(oldest_first).all())
        await asyncio.to_thread(_refuse_duplicate, added, folder)
        project = Project(id=new_id("proj"), name=name or folder.name, path=str(folder))
        return await self._save(project, actor, contained)

    async def at(self, folder: Path) -> Project | None:
        return await self._database.read(lambda session: _project_at(session, folder))

    async def ensure_folder(self, path: Path) -> Project:
        folder = self._check_folder(str(path.absolute()))

        def ensure(session: Session) -> Project:
            new = Project(id=new_id("proj"), name=folder.name, path=str(folder))
            project = _project_at(session, folder) or new
            session.add(project)
            return project

        if await self.at(folder) is None:
            await KnownRemotes(folder, self._environment).remember_all()
        return await self._database.write(ensure)

    async def clone(
        self, name: str | None, url: str, actor: Actor, *, contained: bool = False
    ) -> Project:
        id = new_id("proj")
        folder = self._environment.clones_dir / id
        grants = await self._database.read(lambda session: grants_of(session, actor))
        try:
            await clone_into(folder, url, grants, self._config.current, self._environment)
        except (Forbidden, ToolFailed) as error:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            if isinstance(error, Forbidden):
                raise
            problem = f"The repository could not be cloned: {error.problem}"
            raise Invalid(problem, error.help, code="clone_failed") from None
        name = name or url.rstrip("/").rpartition("/")[2].removesuffix(".git")
        return await self._save(Project(id=id, name=name, path=str(folder)), actor, contained)

    async def samples(self, actor: Actor) -> list[Project]:
        """Return the samples that this user shares with no other member, the newest first."""

        def read(session: Session) -> list[Project]:
            query = select(Project).where(Project.name == "Sample", projects_visible_to(actor))
            others = select(Member.project_id).where(Member.user_id != actor.user_id)
            query = query.where(col(Project.id).not_in(others)).order_by(col(Project.id).desc())
            return [p for p in session.exec(query) if is_clone(p) and is_sample(Path(p.path))]

        return await self._database.read(read)

    async def sample(self, actor: Actor, *, contained: bool = False) -> Project:
        """Return a small repository to try things in. An earlier one serves if it is intact."""
        for earlier in await self.samples(actor):
            if await asyncio.to_thread(is_intact, Path(earlier.path)):
                return earlier
        id = new_id("proj")
        folder = self._environment.clones_dir / id
        await create_sample(folder, self._environment)
        return await self._save(Project(id=id, name="Sample", path=str(folder)), actor, contained)

    def warm(self, project: Project) -> None:
        """Start the project's first save, so that its first command need not wait for it."""
        if self._worker_scope.has_folder(project.path):
            self._baselines.warm(project.path)

    async def get(self, id: str) -> Project:
        return await self._database.read(lambda session: require(session, Project, id))

    async def set_contained(self, id: str, on: bool, actor: Actor) -> Project:
        """Turn the contained mode on or off for the conversations that choose no mode."""

        def change(session: Session) -> Project:
            project = require(session, Project, id, lock=True)
            set_contained(session, project, on, actor)
            return project

        return await self._database.write(change)

    async def page(self, request: PageRequest, actor: Actor) -> Page[Project]:
        query = select(Project).where(projects_visible_to(actor)).order_by(col(Project.id))
        query = query.where(col(Project.id) > (request.cursor or ""))
        return await self._database.read(lambda s: read_page(s, query, request, lambda row: row.id))

    async def labels(self, actor: Actor) -> dict[str, str]:
        """Return the label to show for each project that this user can see, by id."""
        return await self._database.read(lambda session: load_project_labels(session, actor))

    async def removable(self, projects: Sequence[Project], actor: Actor) -> set[str]:
        """Return the ids of the projects that this user may remove."""
        return await self._database.read(
            lambda s: {p.id for p in projects if actor.is_admin or _is_own_clone(s, p, actor)}
        )

    async def with_changeable_mode(self, projects: Sequence[Project], actor: Actor) -> set[str]:
        """Return the ids of the projects whose mode this user may change."""

        def read(session: Session) -> set[str]:
            ids = set()
            for project in projects:
                with suppress(Forbidden):
                    check_may_change(session, project, actor)
                    ids.add(project.id)
            return ids

        return await self._database.read(read)

    async def remove(self, id: str, actor: Actor) -> None:
        """Forget a project. Its files stay, a clone's too, since they may hold unpushed work."""

        def forget(session: Session) -> str:
            project = require(session, Project, id, lock=True)
            if not _is_own_clone(session, project, actor):
                actor.require_admin("remove a host folder, or a project that has other members")
            if session.exec(select(Conversation).where(Conversation.project_id == id)).first():
                problem = f"The project {quoted(project.name)} still has conversations."
                raise Conflict(problem, "delete them first", code="project_in_use")
            live = Worktree.project_id == id, col(Worktree.removed_at).is_(None)
            if session.exec(select(Worktree.id).where(*live)).first():
                problem = f"The project {quoted(project.name)} still has worktrees."
                raise Conflict(problem, "merge or remove them first", code="project_in_use")
            session.delete(project)
            return project.path

        path = await self._database.write(forget)
        if await self.at(Path(path)) is None:
            await asyncio.to_thread(force_remove_tree, project_cache_dir(self._environment, path))
            await self._baselines.forget(path)
            await asyncio.to_thread(KnownRemotes(Path(path), self._environment).forget_all)

    async def _save(self, project: Project, actor: Actor, contained: bool) -> Project:
        def save(session: Session) -> None:
            if added_meanwhile := _project_at(session, Path(project.path)):
                raise AlreadyAdded(added_meanwhile)
            session.add(project)
            if not actor.is_admin:
                session.flush()
                session.add(Member(project_id=project.id, user_id=actor.user_id))
            if contained:
                session.flush()
                set_contained(session, project, True, actor)

        await KnownRemotes(Path(project.path), self._environment).remember_all()
        await self._database.write(save)
        if self._wake_workers:
            self._wake_workers()
        self.warm(project)
        return project

    def _check_folder(self, path: str) -> Path:
        expanded = os.path.expanduser(path)
        if not os.path.isabs(expanded):
            raise Invalid(f"{quoted(path)} is not a full path.", "start it with / or ~/")
        folder = Path(os.path.realpath(expanded))
        if not self._worker_scope.allows(str(folder)):
            raise Invalid(f"{quoted(path)} is not within a worker's --folder.")
        if not os.path.isdir(folder):
            help = "give a folder on the machine that Sayso runs on"
            raise Invalid(f"{quoted(path)} is not a folder.", help)
        if Workspace.at(folder, self._environment, hidden_projects=None).is_off_limits(str(folder)):
            problem = f"{quoted(path)} is part of Sayso's own data, config or code."
            raise Invalid(problem, "choose another folder")
        return folder
