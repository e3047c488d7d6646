"""Rules that people save. They are rows of their own, so a PATCH does not erase them."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, bindparam
from sqlmodel import Session, col, or_, select

from sayso.config.scopes import Saved
from sayso.domain.actors import FIRST_ADMIN, Actor, Right, acting
from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted
from sayso.domain.statuses import Decision, Scope
from sayso.domain.values import new_id
from sayso.domain.verdicts import Policy
from sayso.policy.rules import Rule, parse_rule
from sayso.runs.rights import check_loosening, project_of
from sayso.store.appending import add_entry
from sayso.store.database import Database
from sayso.store.prepared import Statement
from sayso.store.queries import Page, Window, page_of, require, root_of
from sayso.store.tables import Conversation, Project, SavedRule
from sayso.store.visibility import rules_for

SOURCES = {
    Scope.CONVERSATION: "the rules saved for this conversation",
    Scope.PROJECT: "the rules saved for this project",
    Scope.EVERYWHERE: "the rules saved for everywhere",
}


@dataclass(frozen=True)
class NewRule:
    text: str
    policy: Policy
    scope: Scope
    conversation_id: str | None
    project_id: str | None


def _holding_in(conversation_id: object, project_id: object) -> ColumnElement[bool]:
    return or_(
        col(SavedRule.scope) == Scope.EVERYWHERE,
        col(SavedRule.conversation_id) == conversation_id,
        col(SavedRule.project_id) == project_id,
    )


_HOLDING = Statement(
    select(SavedRule.rule, SavedRule.policy, SavedRule.scope, SavedRule.user_id)
    .where(_holding_in(bindparam("conversation"), bindparam("project")))
    .order_by(col(SavedRule.id))
)


def saved_for(
    session: Session, conversation_id: str | None, project_id: str | None, bound: str | None = None
) -> tuple[Saved, ...]:
    """The allow rules of the user `bound` are left out."""
    root = conversation_id and root_of(session, conversation_id)
    rows = _HOLDING.read(session, conversation=root or "", project=project_id or "")
    return tuple(
        (row["rule"], row["policy"], SOURCES[row["scope"]])
        for row in rows
        if row["user_id"] != bound or row["policy"] is not Policy.AUTO
    )


def usable_rule(text: str, policy: Policy, source: str) -> Rule:
    rule = parse_rule(text, policy, source)
    if rule.negated or rule.warning:
        why = rule.warning or "a `!` works only within one list"
        raise Invalid(f"{quoted(text)} would do nothing: {why}", code="bad_rule")
    return rule


def _check_right(session: Session, row: SavedRule, who: Actor, how: str | None) -> None:
    """`how` is the way in which the change loosens, if it does."""
    who.needs(Right.SETTINGS, to="save or revoke a rule")
    if row.scope is Scope.EVERYWHERE:
        who.needs_admin("save or revoke a rule for everyone")
    elif how and row.conversation_id:
        conversation = require(session, Conversation, row.conversation_id)
        check_loosening(session, project_of(session, conversation), who, how)
    elif how:
        check_loosening(session, session.get(Project, row.project_id), who, how)


def save_rule(
    session: Session, new: NewRule, actor: Actor | str, *, on_a_card: bool = False
) -> SavedRule:
    """Whoever answers a card may save a rule with it, though it may not hold for their own runs."""
    who = acting(actor)
    rule = usable_rule(new.text, new.policy, SOURCES[new.scope])
    row = SavedRule(
        id=new_id("rule"),
        rule=rule.text,
        policy=new.policy,
        scope=new.scope,
        created_by=who.name,
        user_id=who.user_id,
    )
    if new.scope is Scope.CONVERSATION and new.conversation_id:
        row.conversation_id = require(
            session, Conversation, root_of(session, new.conversation_id)
        ).id
    elif new.scope is Scope.PROJECT and new.project_id:
        row.project_id = require(session, Project, new.project_id).id
    elif new.scope is not Scope.EVERYWHERE:
        raise Invalid(f"There is no {new.scope} to save the rule for.", "choose another scope")

    loosens = new.policy is Policy.AUTO and not on_a_card
    _check_right(session, row, who, "save an allow rule" if loosens else None)

    same = select(SavedRule).where(SavedRule.rule == row.rule, SavedRule.policy == row.policy)
    if row.policy is Policy.AUTO:  # another user's may not hold in that user's own runs
        same = same.where(SavedRule.user_id == row.user_id)
    same = same.where(
        SavedRule.conversation_id == row.conversation_id, SavedRule.project_id == row.project_id
    )
    if earlier := session.exec(same).first():
        return earlier
    session.add(row)
    _audit(session, row, Decision.RULE_SAVED, who.name, new.conversation_id)
    return row


def _audit(
    session: Session, row: SavedRule, decision: Decision, actor: str, where: str | None
) -> None:
    verb = "saved" if decision is Decision.RULE_SAVED else "revoked"
    add_entry(
        session,
        project_id=row.project_id,
        conversation_id=where,
        arguments={"policy": row.policy, "scope": row.scope},
        decision=decision,
        reason=f"The rule `{row.rule}` was {verb}.",
        rule=row.rule,
        actor=actor,
    )


class SavedRules:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def save(self, new: NewRule, actor: Actor | str) -> SavedRule:
        return await self._database.write(lambda session: save_rule(session, new, actor))

    async def page(
        self,
        window: Window,
        conversation_id: str | None = None,
        project_id: str | None = None,
        who: Actor = FIRST_ADMIN,
    ) -> Page[SavedRule]:
        """All of them, or those that hold in one conversation or project."""

        def read(session: Session) -> Page[SavedRule]:
            query = select(SavedRule).where(
                rules_for(who), col(SavedRule.id) > (window.cursor or "")
            )
            if conversation_id:
                project = require(session, Conversation, conversation_id).project_id
                query = query.where(_holding_in(root_of(session, conversation_id), project or ""))
            elif project_id:
                query = query.where(_holding_in("", project_id))
            return page_of(session, query.order_by(col(SavedRule.id)), window, lambda row: row.id)

        return await self._database.read(read)

    async def revoke(self, id: str, actor: Actor | str) -> None:
        def remove(session: Session) -> None:
            row, who = require(session, SavedRule, id), acting(actor)
            _check_right(
                session, row, who, None if row.policy is Policy.AUTO else "revoke this rule"
            )
            _audit(session, row, Decision.RULE_REVOKED, who.name, row.conversation_id)
            session.delete(row)

        await self._database.write(remove)
