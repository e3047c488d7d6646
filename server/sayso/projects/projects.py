"""Adds, lists and removes projects."""

import asyncio
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from sqlmodel import Session, col, select

from sayso.config.environment import Environment
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, Forbidden, Invalid
from sayso.domain.shapes import quoted
from sayso.domain.values import new_id
from sayso.projects.cloning import clone_into
from sayso.projects.worker_scope import WorkerScope
from sayso.sandbox.command_folder import force_remove_tree
from sayso.sandbox.profile import project_cache_dir
from sayso.store.account_tables import Member
from sayso.store.database import Database
from sayso.store.queries import Page, PageRequest, read_page, require
from sayso.store.tables import Conversation, Project
from sayso.store.visibility import grants_of, projects_visible_to
from sayso.tools.base import ToolFailed
from sayso.tools.fs.workspace import Workspace
from sayso.tools.git.client import Git


def is_clone(project: Project) -> bool:
    return project.path.endswith(f"/clones/{project.id}")


def _is_own_clone(session: Session, project: Project, who: Actor) -> bool:
    members = select(Member.user_id).where(Member.project_id == project.id)
    return is_clone(project) and list(session.exec(members)) == [who.user_id]


def _first_at(session: Session, folder: Path) -> Project | None:
    query = select(Project).where(Project.path == str(folder)).order_by(col(Project.id))
    return session.exec(query).first()


class Projects:
    def __init__(
        self,
        database: Database,
        environment: Environment,
        worker_scope: WorkerScope | None = None,
        tell_workers: Callable[[], None] | None = None,
    ) -> None:
        self._tell_workers = tell_workers
        self._worker_scope = worker_scope or WorkerScope()
        self._database = database
        self._environment = environment

    async def add_folder(self, name: str | None, path: str, who: Actor) -> Project:
        who.require_admin("add a folder on the host")
        folder = self._folder(path)
        project = Project(id=new_id("proj"), name=name or folder.name, path=str(folder))
        return await self._save(project, who)

    async def at(self, folder: Path) -> Project | None:
        return await self._database.read(lambda session: _first_at(session, folder))

    async def ensure_folder(self, path: Path) -> Project:
        folder = self._folder(str(path.absolute()))

        def ensure(session: Session) -> Project:
            project = _first_at(session, folder)
            session.add(
                project := project or Project(id=new_id("proj"), name=folder.name, path=str(folder))
            )
            return project

        return await self._database.write(ensure)

    async def clone(self, name: str | None, url: str, who: Actor) -> Project:
        id = new_id("proj")
        folder = self._environment.clones_dir / id
        grants = await self._database.read(lambda session: grants_of(session, who))
        try:
            await clone_into(folder, url, grants, self._environment)
        except (Forbidden, ToolFailed) as error:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            if isinstance(error, Forbidden):
                raise
            problem = f"The repository could not be cloned: {error.problem}"
            raise Invalid(problem, error.help, code="clone_failed") from None
        name = name or url.rstrip("/").rpartition("/")[2].removesuffix(".git")
        return await self._save(Project(id=id, name=name, path=str(folder)), who)

    async def sample(self, who: Actor) -> Project:
        """A small repository to try things in, with a folder beside it for a remote."""
        id, clones = new_id("proj"), self._environment.clones_dir
        (clones / id).mkdir(mode=0o700, parents=True)
        (clones / id / "README.md").write_text("# Sample\n\nA repository in which to try Sayso.\n")
        git, remote = Git.at(clones / id, self._environment), str(clones / f"{id}.git")
        try:
            for args in (
                ("init", "--initial-branch=main"),
                ("init", "--initial-branch=main", "--bare", remote),
                ("config", "user.name", "Sample"),
                ("config", "user.email", "sample@example.com"),
                ("remote", "add", "origin", remote),
                ("add", "README.md"),
                ("commit", "--no-gpg-sign", "--message", "Add a README"),
            ):
                await git.read(*args)
        except ToolFailed as error:
            raise Invalid(f"The sample could not be made: {error.problem}", error.help) from None
        return await self._save(Project(id=id, name="Sample", path=str(clones / id)), who)

    async def get(self, id: str) -> Project:
        return await self._database.read(lambda session: require(session, Project, id))

    async def page(self, window: PageRequest, who: Actor) -> Page[Project]:
        query = select(Project).where(
            projects_visible_to(who), col(Project.id) > (window.cursor or "")
        )
        query = query.order_by(col(Project.id))
        return await self._database.read(lambda s: read_page(s, query, window, lambda row: row.id))

    async def removable(self, projects: Sequence[Project], who: Actor) -> set[str]:
        """The ids of those that this user has the right to remove."""
        return await self._database.read(
            lambda s: {p.id for p in projects if who.is_admin or _is_own_clone(s, p, who)}
        )

    async def remove(self, id: str, who: Actor) -> None:
        """Forget a project. Its files stay, a clone's too, since they may hold unpushed work."""

        def forget(session: Session) -> str:
            project = require(session, Project, id, lock=True)
            if not _is_own_clone(session, project, who):
                who.require_admin("remove a host folder, or a project that has other members")
            if session.exec(select(Conversation).where(Conversation.project_id == id)).first():
                problem = f"The project {quoted(project.name)} still has conversations."
                raise Conflict(problem, "delete them first", code="project_in_use")
            session.delete(project)
            return project.path

        path = await self._database.write(forget)
        if await self.at(Path(path)) is None:
            await asyncio.to_thread(force_remove_tree, project_cache_dir(self._environment, path))

    async def _save(self, project: Project, who: Actor) -> Project:
        def save(session: Session) -> None:
            session.add(project)
            if not who.is_admin:
                session.flush()
                session.add(Member(project_id=project.id, user_id=who.user_id))

        await self._database.write(save)
        if self._tell_workers:
            self._tell_workers()
        return project

    def _folder(self, path: str) -> Path:
        written = os.path.expanduser(path)
        if not os.path.isabs(written):
            raise Invalid(f"{quoted(path)} is not a full path.", "start it with / or ~/")
        folder = Path(os.path.realpath(written))
        if not self._worker_scope.allows(str(folder)):
            raise Invalid(f"{quoted(path)} is not within a worker's --folder.")
        if not os.path.isdir(folder):
            help = "give a folder on the machine that Sayso runs on"
            raise Invalid(f"{quoted(path)} is not a folder.", help)
        if Workspace.at(folder, self._environment, hidden_projects=None).is_off_limits(str(folder)):
            problem = f"{quoted(path)} is part of Sayso's own data, config or code."
            raise Invalid(problem, "choose another folder")
        return folder
