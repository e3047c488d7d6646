"""A project's members, and who answers its cards."""

from pydantic import BaseModel, Field
from sqlmodel import Session, col, delete, select

from sayso.accounts.records import record
from sayso.accounts.users import user_named
from sayso.domain.errors import Invalid, NotFound
from sayso.store.account_tables import Member
from sayso.store.database import Database
from sayso.store.queries import require
from sayso.store.tables import Project
from sayso.store.visibility import user_as_actor


class Team(BaseModel):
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
    def __init__(self, database: Database) -> None:
        self._database = database

    async def of(self, project_id: str) -> Team:
        return await self._database.read(lambda session: load_team(session, project_id))

    async def replace(self, project_id: str, team: Team, actor: str) -> Team:
        def replace(session: Session) -> Team:
            project, before = require(session, Project, project_id), load_team(session, project_id)
            try:
                members, approvers = (
                    {user_named(session, name).user_id for name in names}
                    for names in (team.members, team.approvers)
                )
            except NotFound as error:
                raise Invalid(error.problem, error.help) from None
            session.exec(delete(Member).where(col(Member.project_id) == project_id))
            session.add_all(
                Member(project_id=project_id, user_id=id, approves=id in approvers)
                for id in members | approvers
            )
            project.second_person, project.names_approvers = team.second_person, bool(approvers)
            if (after := load_team(session, project_id)) != before:
                facts = {"before": before.model_dump(), "after": after.model_dump()}
                record(session, actor, "The project's members changed.", facts, project_id)
            return after

        return await self._database.write(replace)
