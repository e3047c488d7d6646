"""Stores the rules that users save. They are rows of their own, so a PATCH keeps them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import product

from sqlalchemy import ColumnElement, bindparam
from sqlmodel import Session, col, or_, select

from sayso.config.permissions import MANAGED_ONLY
from sayso.config.scopes import ScopedRule, Scopes
from sayso.domain.actors import Actor, Right
from sayso.domain.errors import Forbidden, Invalid
from sayso.domain.shapes import quoted
from sayso.domain.statuses import Decision, Scope
from sayso.domain.values import new_id
from sayso.domain.verdicts import Policy
from sayso.permissions.rule_authors import author_name, revoke_refusal, why_allow_is_ignored
from sayso.policy.rules import Rule, parse_rule
from sayso.policy.tool_names import ToolNames
from sayso.runs.authorization import check_loosening, project_of
from sayso.store.append_only import add_audit_entry
from sayso.store.database import Database
from sayso.store.queries import Page, PageRequest, read_page, require, root_id_of
from sayso.store.tables import Conversation, Project, SavedRule
from sayso.store.visibility import is_member, rules_visible_to

SCOPE_SOURCES = {
    Scope.CONVERSATION: "the rules saved for this conversation",
    Scope.PROJECT: "the rules saved for this project",
    Scope.EVERYWHERE: "the rules saved for everywhere",
}


@dataclass(frozen=True)
class NewRule:
    """A request to save a rule."""

    text: str
    policy: Policy
    scope: Scope
    conversation_id: str | None
    project_id: str | None


@dataclass(frozen=True)
class ListedRule:
    """A saved rule as one user sees it."""

    id: str
    rule: str
    policy: Policy
    scope: Scope
    conversation_id: str | None
    project_id: str | None
    created_by: str
    created_at: datetime
    author: str
    ignored_because: str | None
    """The reason why it does not count in its own conversation, or else in this user's runs."""
    can_revoke: bool
    in_own_conversation: bool
    """An approver can save a rule in another user's conversation, which they cannot open."""


def _applies_in(conversation_id: object, project_id: object) -> ColumnElement[bool]:
    return or_(
        col(SavedRule.scope) == Scope.EVERYWHERE,
        col(SavedRule.conversation_id) == conversation_id,
        col(SavedRule.project_id) == project_id,
    )


_APPLICABLE = (
    select(SavedRule)
    .where(_applies_in(bindparam("conversation"), bindparam("project")))
    .order_by(col(SavedRule.id))
)


def load_saved_rules(
    session: Session, conversation_id: str | None, project: Project | None, owner_id: str
) -> tuple[ScopedRule, ...]:
    """Return the saved rules that count in a conversation of `owner_id`."""
    root = conversation_id and root_id_of(session, conversation_id)
    parameters = {"conversation": root or "", "project": project.id if project else ""}
    rows = session.exec(_APPLICABLE, params=parameters).all()

    @cache
    def allow_counts(author_id: str, scope: Scope) -> bool:
        run_owner_id = owner_id
        if root and scope is Scope.CONVERSATION:  # A backtest replays other users' conversations.
            run_owner_id = require(session, Conversation, root).owner_id
        return why_allow_is_ignored(session, author_id, scope, project, run_owner_id) is None

    return tuple(
        (row.rule, row.policy, SCOPE_SOURCES[row.scope])
        for row in rows
        if row.policy is not Policy.AUTO or allow_counts(row.user_id, row.scope)
    )


def parse_savable_rule(text: str, policy: Policy, source: str, tool_names: ToolNames) -> Rule:
    """Parse a rule, and raise Invalid if saving it would have no effect."""
    rule = parse_rule(text, policy, source, tool_names)
    if rule.negated or rule.warning:
        why = rule.warning or "a `!` works only within one list"
        raise Invalid(f"{quoted(text)} would do nothing: {why}", code="bad_rule")
    return rule


def _check_may_save(session: Session, row: SavedRule, who: Actor, *, loosens: bool) -> None:
    who.needs(Right.SETTINGS, to="save a rule")
    if row.scope is Scope.EVERYWHERE:
        who.require_admin("save a rule for everyone")
        return
    if row.project_id and not is_member(session, row.project_id, who):
        problem = "You are not a member of this project, so you cannot save a rule for it."
        raise Forbidden(problem, "ask an administrator to make you one")
    if loosens:
        check_loosening(session, _project_of_rule(session, row), who, "save an allow rule")


def _project_of_rule(session: Session, row: SavedRule) -> Project | None:
    if row.conversation_id:
        return project_of(session, require(session, Conversation, row.conversation_id))
    return session.get(Project, row.project_id) if row.project_id else None


def save_rule(
    session: Session, new: NewRule, who: Actor, tool_names: ToolNames, *, on_a_card: bool = False
) -> SavedRule:
    """Save a rule, or return the same one if this user has saved it before.

    Whoever answers a card may save an allow rule with it, even one that their own runs ignore.
    """
    rule = parse_savable_rule(new.text, new.policy, SCOPE_SOURCES[new.scope], tool_names)
    row = SavedRule(
        id=new_id("rule"),
        rule=rule.text,
        policy=new.policy,
        scope=new.scope,
        created_by=who.name,
        user_id=who.user_id,
    )
    if new.scope is Scope.CONVERSATION and new.conversation_id:
        root_id = root_id_of(session, new.conversation_id)
        row.conversation_id = require(session, Conversation, root_id).id
    elif new.scope is Scope.PROJECT and new.project_id:
        row.project_id = require(session, Project, new.project_id).id
    elif new.scope is not Scope.EVERYWHERE:
        raise Invalid(f"There is no {new.scope} to save the rule for.", "choose another scope")

    _check_may_save(session, row, who, loosens=new.policy is Policy.AUTO and not on_a_card)

    # Each author gets a row, since the author decides whether it counts and who may revoke it.
    same = select(SavedRule).where(
        SavedRule.rule == row.rule,
        SavedRule.policy == row.policy,
        SavedRule.user_id == row.user_id,
        SavedRule.conversation_id == row.conversation_id,
        SavedRule.project_id == row.project_id,
    )
    if earlier := session.exec(same).first():
        return earlier
    session.add(row)
    _audit(session, row, Decision.RULE_SAVED, who.name, new.conversation_id)
    return row


def _audit(
    session: Session, row: SavedRule, decision: Decision, actor: str, conversation_id: str | None
) -> None:
    verb = "saved" if decision is Decision.RULE_SAVED else "revoked"
    add_audit_entry(
        session,
        project_id=row.project_id,
        conversation_id=conversation_id,
        arguments={"policy": row.policy, "scope": row.scope},
        decision=decision,
        reason=f"The rule `{row.rule}` was {verb}.",
        rule=row.rule,
        actor=actor,
    )


class SavedRules:
    """Saves, lists and revokes rules on behalf of a user."""

    def __init__(self, database: Database, scopes: Scopes) -> None:
        self._database = database
        self._scopes = scopes

    async def save(self, new: NewRule, who: Actor) -> ListedRule:
        def save(session: Session) -> ListedRule:
            row = save_rule(session, new, who, self._scopes.tool_names)
            return self._listed(session, row, who, None)

        return await self._database.write(save)

    async def choices(
        self, conversation_id: str | None, project_id: str | None, who: Actor
    ) -> dict[Scope, list[Policy]]:
        """Return the scopes in which this user may save a rule, each with its possible policies."""
        blank = partial(SavedRule, id="", rule="", created_by=who.name, user_id=who.user_id)
        rows = []
        if conversation_id:
            rows.append(blank(scope=Scope.CONVERSATION, conversation_id=conversation_id))
        if project_id:
            rows.append(blank(scope=Scope.PROJECT, project_id=project_id))
        rows.append(blank(scope=Scope.EVERYWHERE))

        def read(session: Session) -> dict[Scope, list[Policy]]:
            choices: dict[Scope, list[Policy]] = {}
            for row, policy in product(rows, Policy):
                with suppress(Forbidden):
                    _check_may_save(session, row, who, loosens=policy is Policy.AUTO)
                    choices.setdefault(row.scope, []).append(policy)
            return choices

        return await self._database.read(read)

    async def page(
        self,
        paging: PageRequest,
        conversation_id: str | None = None,
        project_id: str | None = None,
        *,
        who: Actor,
    ) -> Page[ListedRule]:
        """List all the rules, or those that apply in one conversation or project."""

        def read(session: Session) -> Page[ListedRule]:
            query = select(SavedRule).where(
                rules_visible_to(who), col(SavedRule.id) > (paging.cursor or "")
            )
            project = None
            if conversation_id:
                project = project_of(session, require(session, Conversation, conversation_id))
                root = root_id_of(session, conversation_id)
                query = query.where(_applies_in(root, project.id if project else ""))
            elif project_id:
                project = session.get(Project, project_id)
                query = query.where(_applies_in("", project_id))
            rows = read_page(session, query.order_by(col(SavedRule.id)), paging, lambda row: row.id)
            return Page([self._listed(session, row, who, project) for row in rows.items], rows.next)

        return await self._database.read(read)

    async def revoke(self, id: str, who: Actor) -> None:
        def remove(session: Session) -> None:
            row = require(session, SavedRule, id)
            if refusal := revoke_refusal(session, row, who):
                raise refusal
            _audit(session, row, Decision.RULE_REVOKED, who.name, row.conversation_id)
            session.delete(row)

        await self._database.write(remove)

    def _listed(
        self, session: Session, row: SavedRule, viewer: Actor, viewed_in: Project | None
    ) -> ListedRule:
        conversation = session.get(Conversation, row.conversation_id or "")
        return ListedRule(
            **row.model_dump(exclude={"user_id"}),
            author=author_name(session, row),
            ignored_because=self._why_ignored(session, row, viewer, viewed_in),
            can_revoke=revoke_refusal(session, row, viewer) is None,
            in_own_conversation=bool(conversation and conversation.owner_id == viewer.user_id),
        )

    def _why_ignored(
        self, session: Session, row: SavedRule, viewer: Actor, viewed_in: Project | None
    ) -> str | None:
        if row.policy is not Policy.AUTO:
            return None
        if self._scopes.managed.current.switches.get(MANAGED_ONLY):
            return f"The managed settings set `{MANAGED_ONLY}`."
        owner_id = viewer.user_id
        if row.conversation_id:
            owner_id = require(session, Conversation, row.conversation_id).owner_id
        project = _project_of_rule(session, row) or viewed_in
        return why_allow_is_ignored(session, row.user_id, row.scope, project, owner_id)
