"""Stores a project's members, and which of them answer its cards."""

from dataclasses import dataclass

from pydantic import BaseModel, Field
from sqlmodel import Session, col, delete, or_, select

from sayso.accounts.records import audit_access
from sayso.accounts.users import user_named
from sayso.domain.actors import OPERATOR, Actor
from sayso.domain.errors import Invalid, NotFound, Outdated
from sayso.domain.values import fingerprint
from sayso.store.account_tables import Account, Member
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
    warning: str | None = Field(
        default=None, description="Says whose cards nobody can answer, if there are any such."
    )

    @property
    def digest(self) -> str:
        return fingerprint(self.model_dump_json(exclude={"warning"}))


@dataclass(frozen=True)
class Gaps:
    """Where some cards have nobody to answer them, now or if one user left."""

    warnings: list[tuple[Project, str]]
    """The projects that have such cards now, each with the reason."""
    relying_on: dict[str, list[str]]
    """The ids of the projects whose cards would be stuck without a user, by the user's name."""


def _administrators(session: Session) -> set[str]:
    return {OPERATOR, *session.exec(select(Account.name).where(col(Account.is_admin)))}


def _answerers(session: Session, team: Team) -> set[str] | None:
    """Return those who answer other people's cards, or None if each owner answers their own."""
    if team.approvers or team.has_lost_approvers:
        return set(team.approvers)
    return {*team.members, *_administrators(session)} if team.second_person else None


def _warning(session: Session, team: Team) -> str | None:
    if team.has_lost_approvers:
        return "Nobody can answer this project's cards, because its approvers were removed."
    answerers = _answerers(session, team) or set()
    if not team.second_person or len(answerers) > 1:
        return None
    [name] = answerers
    role = "approver" if team.approvers else "member"
    return (
        f"Nobody can answer the cards of runs that {name} starts here, because they need a second "
        f"person and there is no other {role}."
    )


def load_team(session: Session, project_id: str) -> Team:
    project = require(session, Project, project_id)
    rows = session.exec(select(Member).where(Member.project_id == project_id)).all()
    names = {user_as_actor(session, row.user_id).user_name: row.approves for row in rows}
    team = Team(
        members=sorted(names),
        approvers=sorted(name for name, approves in names.items() if approves),
        second_person=project.second_person,
        has_lost_approvers=project.names_approvers and not any(names.values()),
    )
    team.warning = _warning(session, team)
    return team


def _users_named(session: Session, names: list[str]) -> set[Actor]:
    try:
        return {user_named(session, name) for name in names}
    except NotFound as error:
        raise Invalid(error.problem, error.help) from None


def _find_gaps(session: Session) -> Gaps:
    gaps = Gaps([], {})
    is_guarded = or_(col(Project.second_person), col(Project.names_approvers))
    for project in session.exec(select(Project).where(is_guarded).order_by(col(Project.id))).all():
        team = load_team(session, project.id)
        if team.warning:
            gaps.warnings.append((project, team.warning))
        answerers = _answerers(session, team) or set()
        if len(answerers) <= (2 if team.second_person else 1):
            for name in answerers:
                gaps.relying_on.setdefault(name, []).append(project.id)
    return gaps


class Members:
    """Reads and replaces a project's team. Each change is written to the audit log."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def of(self, project_id: str) -> Team:
        return await self._database.read(lambda session: load_team(session, project_id))

    async def gaps(self) -> Gaps:
        return await self._database.read(_find_gaps)

    async def preview(self, project_id: str, team: Team) -> tuple[str | None, list[str]]:
        """Return the warning that this team would have, and the members who would have to leave."""

        def read(session: Session) -> tuple[str | None, list[str]]:
            staying = {*team.members, *team.approvers, *_administrators(session)}
            members = load_team(session, project_id).members
            return _warning(session, team), [name for name in members if name not in staying]

        return await self._database.read(read)

    async def replace(self, project_id: str, team: Team, actor: str, digest: str | None) -> Team:
        """Store the team. If a digest is given, it must be that of the team that is replaced.

        `Offboarding.replace_team` also ends the work of those who leave.
        """

        def replace(session: Session) -> Team:
            project = require(session, Project, project_id)
            before = load_team(session, project_id)
            if digest not in (None, before.digest):
                problem = "The members were changed elsewhere, so your changes were not saved."
                raise Outdated(problem, "check them as they are now, then save again")
            members = _users_named(session, team.members)
            approvers = _users_named(session, team.approvers)
            session.exec(delete(Member).where(col(Member.project_id) == project_id))
            session.add_all(
                Member(project_id=project_id, user_id=user.user_id, approves=user in approvers)
                for user in members | approvers
            )
            project.second_person = team.second_person
            project.names_approvers = bool(approvers)
            if (after := load_team(session, project_id)) != before:
                facts = {"before": before.model_dump(), "after": after.model_dump()}
                audit_access(session, actor, "The project's members changed.", facts, project_id)
            return after

        return await self._database.write(replace)
