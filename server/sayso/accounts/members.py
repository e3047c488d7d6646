"""Stores a project's members, and which of them answer its cards."""

from pydantic import BaseModel, Field
from sqlmodel import Session, col, delete, select

from sayso.accounts.records import audit_access
from sayso.accounts.users import user_named
from sayso.domain.errors import Invalid, NotFound
from sayso.store.account_tables import Member
from sayso.store.database import Database
from sayso.store.queries import require
from sayso.store.tables import Project
from sayso.store.visibility import user_as_actor


class Team(BaseModel):
    """A project's members and approvers."""

    members: list[str] = Field(description="Besides the administrators, who are in every project.")
    approvers: list[str] = Field(description="If there are any, only they answer its cards.")
    second_person: bool = Field(description="Nobody answers the cards of their own runs.")
    has_lost_approvers: bool = Field(
        default=False, description="Its approvers were removed, so nobody can answer."
    )


def load_team(session: Session, project_id: str) -> Team:
    project = require(session, Project, project_id)
    rows = session.exec(select(Member).where(Member.project_id == project_id)).all()
    names = {user_as_actor(session, row.user_id).user_name: row.approves for row in rows}
    return Team(
        members=sorted(names),
        approvers=sorted(name for name, approves in names.items() if approves),
        second_person=project.second_person,
        has_lost_approvers=project.names_approvers and not any(names.values()),
    )


class Members:
    """Reads and replaces a project's team. Each change is written to the audit log."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def of(self, project_id: str) -> Team:
        return await self._database.read(lambda session: load_team(session, project_id))

    async def replace(self, project_id: str, team: Team, actor: str) -> Team:
        def replace(session: Session) -> Team:
            project = require(session, Project, project_id)
            before = load_team(session, project_id)
            try:
                members = {user_named(session, name).user_id for name in team.members}
                approvers = {user_named(session, name).user_id for name in team.approvers}
            except NotFound as error:
                raise Invalid(error.problem, error.help) from None
            session.exec(delete(Member).where(col(Member.project_id) == project_id))
            session.add_all(
                Member(project_id=project_id, user_id=id, approves=id in approvers)
                for id in members | approvers
            )
            project.second_person = team.second_person
            project.names_approvers = bool(approvers)
            if (after := load_team(session, project_id)) != before:
                facts = {"before": before.model_dump(), "after": after.model_dump()}
                audit_access(session, actor, "The project's members changed.", facts, project_id)
            return after

        return await self._database.write(replace)
