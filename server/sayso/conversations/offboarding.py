"""Removes users, from Sayso or from one project, and leaves nothing going on in their name."""

import asyncio
from contextlib import suppress

from sqlmodel import Session, and_, col, select

from sayso.accounts.members import Members, Team
from sayso.accounts.users import Users
from sayso.changes.merge import records as merge_records
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict
from sayso.domain.statuses import OPEN_RUN_STATUSES, ProcessStatus
from sayso.processes.service import Processes
from sayso.runs.service import Runs
from sayso.store.database import Database
from sayso.store.merge_tables import Merge, MergeStatus
from sayso.store.process_tables import Process
from sayso.store.tables import Conversation, Run
from sayso.store.visibility import Condition, owned_by, owner_is_member
from sayso.store.worktree_tables import Worktree


class Offboarding:
    """Takes access away, and then ends the runs, processes and merge requests that used it."""

    def __init__(
        self, database: Database, users: Users, members: Members, runs: Runs, processes: Processes
    ) -> None:
        self._database = database
        self._users = users
        self._members = members
        self._runs = runs
        self._processes = processes

    async def remove_user(self, name: str, by: Actor) -> None:
        await self._users.lock_out(name)
        user = await self._users.named(name)
        worktrees = col(Worktree.owner_id) == user.user_id
        await self._end_work(owned_by(user), worktrees, "Its owner was removed.", by)
        await self._users.remove(name, by.name)

    async def replace_team(
        self, project_id: str, team: Team, by: Actor, digest: str | None = None
    ) -> Team:
        """Replace a project's team, and end the work there of everyone who is not in it."""
        saved = await self._members.replace(project_id, team, by.name, digest)

        def left_behind(table: type[Conversation | Worktree]) -> Condition:
            return and_(col(table.project_id) == project_id, ~owner_is_member(table))

        reason = "Its owner is no longer a member of the project."
        await self._end_work(left_behind(Conversation), left_behind(Worktree), reason, by)
        return saved

    async def _end_work(
        self, conversations: Condition, worktrees: Condition, reason: str, by: Actor
    ) -> None:
        # The newest run goes first, so that stopping one starts no queued one.
        runs = select(Run.id).join(Conversation).order_by(col(Run.id).desc())
        runs = runs.where(conversations, col(Run.status).in_(OPEN_RUN_STATUSES))
        for id in await self._database.read(lambda session: session.exec(runs).all()):
            await self._runs.stop(id, by.name)

        def decline_merges(session: Session) -> None:
            requests = select(Merge.id).join(Worktree).where(Merge.status == MergeStatus.REQUESTED)
            for id in session.exec(requests.where(worktrees)).all():
                merge_records.decline(session, id, by, reason)

        await self._database.write(decline_merges)

        processes = select(Process.id).join(Conversation)
        processes = processes.where(conversations, Process.status == ProcessStatus.RUNNING)
        running = await self._database.read(lambda session: session.exec(processes).all())
        await asyncio.gather(*(self._stop_process(id, reason, by) for id in running))

    async def _stop_process(self, id: str, reason: str, by: Actor) -> None:
        # If its host is slow or down, the request to stop is stored, and the removal can go on.
        with suppress(Conflict):
            await self._processes.stop(id, reason, by.name)
