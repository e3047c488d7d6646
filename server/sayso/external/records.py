"""Stores an external agent's requests as ordinary rows, so that cards and the audit log serve them.

A session is a conversation, one for each project that it works in. Each call has a run of its own,
since an agent can wait for several at once. No loop ever advances such a run.
"""

import json
import os
from dataclasses import asdict, dataclass, field

from sqlmodel import Session, col, select

from sayso.domain import limits
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict
from sayso.domain.paths import is_under
from sayso.domain.statuses import (
    ApprovalStatus,
    CallStatus,
    Decision,
    EventType,
    GateDecision,
    RunStatus,
)
from sayso.domain.values import JsonObject, fingerprint, new_id, shorten
from sayso.domain.verdicts import AGENT_FACT, Policy, Preview, Verdict
from sayso.external.calls import AUDIT_KEY, ExternalCall, display_name
from sayso.runs.ledger import Transaction
from sayso.store.gate_tables import GateRequest
from sayso.store.queries import approvals_of, open_runs, require
from sayso.store.tables import Call, Conversation, Project, Run
from sayso.store.visibility import projects_visible_to
from sayso.store.worktree_tables import Worktree

_PASSED = "No rule of Sayso's denies it or asks, so the agent's own settings decide."
_ABANDONED = "The agent stopped waiting for an answer, so Sayso did not allow this call."
_OUTCOMES = {
    GateDecision.ALLOW: (CallStatus.RELEASED, Decision.AUTO),
    GateDecision.PASS: (CallStatus.RELEASED, Decision.PASS),
    GateDecision.DENY: (CallStatus.DENIED, Decision.DENY),
    GateDecision.PENDING: (CallStatus.WAITING, Decision.ASK),
}
_DECISIONS = {
    Policy.AUTO: GateDecision.ALLOW,
    Policy.ASK: GateDecision.PENDING,
    Policy.DENY: GateDecision.DENY,
}


@dataclass(frozen=True)
class Caller:
    """The user, agent and session that a call comes from, with the agent's own id for the call."""

    user: Actor
    agent: str
    session: str
    call_id: str

    @property
    def session_key(self) -> str:
        return fingerprint(json.dumps([self.user.user_id, self.agent, self.session]))

    @property
    def call_key(self) -> str:
        return fingerprint(json.dumps([self.session_key, self.call_id]))


@dataclass(frozen=True)
class Evaluation:
    """The verdict on an external call, with what its card and its audit entry need."""

    verdict: Verdict | None
    """None leaves the call to the agent."""
    settings: JsonObject
    proposals: list[str] = field(default_factory=list)


def project_holding(session: Session, cwd: str, who: Actor) -> tuple[Project | None, str]:
    """Find the innermost of the user's own projects and worktrees that holds the folder.

    Return the project and that root, or else no project and the folder itself.
    """
    own = projects_visible_to(who)
    folders = select(Project, Project.path).where(own).order_by(Project.id)
    worktrees = select(Project, Worktree.path).join(Worktree)
    worktrees = worktrees.where(own, col(Worktree.removed_at).is_(None))
    if not who.is_admin:
        worktrees = worktrees.where(Worktree.owner_id == who.user_id)

    # Only an administrator may learn where a link outside their projects leads.
    paths = (cwd, os.path.realpath(cwd)) if who.is_admin else (cwd,)
    holding = [
        (project, root)
        for project, root in (*session.exec(folders), *session.exec(worktrees))
        if any(is_under(path, root) for path in paths)
    ]
    return max(holding, key=lambda found: len(found[1]), default=(None, cwd))


def find_request(session: Session, caller: Caller) -> GateRequest | None:
    return session.exec(select(GateRequest).where(GateRequest.call_key == caller.call_key)).first()


def find_in_session(session: Session, caller: Caller, project_id: str | None) -> GateRequest | None:
    """Find an earlier request of the session in this project, for its conversation and root."""
    query = select(GateRequest).join(Conversation).where(Conversation.project_id == project_id)
    return session.exec(query.where(GateRequest.session_key == caller.session_key).limit(1)).first()


def call_of(session: Session, request: GateRequest) -> ExternalCall:
    row = require(session, Call, request.call_id)
    return ExternalCall(
        row.tool, row.arguments, request.cwd, request.root, request.home, request.would_ask
    )


def session_conversation(
    session: Session, caller: Caller, project_id: str | None, root: str
) -> Conversation:
    """Lock the session's conversation, or create it."""
    if earlier := find_in_session(session, caller, project_id):
        return require(session, Conversation, earlier.conversation_id, lock=True)
    folder = shorten(os.path.basename(root) or root, 60)
    conversation = Conversation(
        id=new_id("conv"),
        owner_id=caller.user.user_id,
        project_id=project_id,
        agent=caller.agent,
        title=f"{shorten(display_name(caller.agent), 60)} in {folder} ({caller.session[:8]})",
    )
    session.add(conversation)
    session.flush()
    return conversation


def add_request(
    tx: Transaction, id: str, caller: Caller, call: ExternalCall, evaluation: Evaluation
) -> GateRequest:
    """Store a call with its verdict, and with a card if that asks."""
    verdict = evaluation.verdict
    decision = _DECISIONS[verdict.policy] if verdict else GateDecision.PASS
    reason = verdict.reason if verdict else _PASSED
    status, audited = _OUTCOMES[decision]
    is_pending = decision is GateDecision.PENDING
    if is_pending and len(open_runs(tx.session, tx.conversation.id)) >= limits.SESSION_CARDS:
        problem = f"{limits.SESSION_CARDS} cards of this session are already waiting."
        raise Conflict(problem, "answer some of them first", code="queue_full")

    run = tx.queue()
    tx.session.flush()
    row = _add_call(tx, run, call)
    tx.audit(
        row,
        audited,
        reason,
        source=verdict and verdict.source,
        rule=verdict and verdict.rule,
        settings=evaluation.settings | {AUDIT_KEY: call.circumstances},
    )
    if verdict and is_pending:
        tx.add_card(
            row,
            reason,
            preview=_preview(caller, call).stored(),
            parts=[asdict(part) for part in verdict.parts],
            proposals=evaluation.proposals,
        )
        tx.set_run(run, RunStatus.WAITING)
    else:
        _finish(tx, row, status, reason)

    request = GateRequest(
        id=id,
        conversation_id=tx.conversation.id,
        call_id=row.id,
        session_key=caller.session_key,
        call_key=caller.call_key,
        decision=decision,
        reason=reason,
        **call.circumstances,
    )
    return tx.session.merge(request)


def _add_call(tx: Transaction, run: Run, call: ExternalCall) -> Call:
    id = new_id("call")
    row = Call(
        id=id,
        conversation_id=run.conversation_id,
        run_id=run.id,
        position=tx.emit(EventType.CALL, id, CallStatus.PENDING),
        tool_use_id=id,
        tool=call.tool,
        arguments=call.arguments,
        status=CallStatus.PENDING,
    )
    tx.session.add(row)
    tx.session.flush()
    return row


def _preview(caller: Caller, call: ExternalCall) -> Preview:
    name = display_name(caller.agent)
    warning = f"Sayso does not run, sandbox or pin this call, and cannot undo it. {name} runs it."
    facts = {AGENT_FACT: name, "Session": caller.session, "Folder": call.cwd}
    return Preview(facts, warnings=[warning])


def _finish(tx: Transaction, call: Call, status: CallStatus, reason: str) -> None:
    tx.end_call(call, status, reason, add_notes=False)
    tx.set_run(require(tx.session, Run, call.run_id), RunStatus.COMPLETED)


def is_answered(session: Session, request: GateRequest) -> bool:
    """Whether the card of a pending request has been answered, or closed by Stop."""
    return approvals_of(session, request.call_id)[-1].status is not ApprovalStatus.PENDING


def settle(tx: Transaction, id: str, denial: Verdict | None) -> GateRequest:
    """Turn the answer to a card into the decision. `denial` is a deny that was added meanwhile."""
    request = require(tx.session, GateRequest, id)
    if request.decision is not GateDecision.PENDING:
        return request
    call = tx.call(request.call_id)
    if call.status.ended:  # It was declined or stopped.
        request.decision, request.reason = GateDecision.DENY, call.result or ""
        return request

    note = approvals_of(tx.session, call.id)[-1].note
    if denial:
        request.decision = GateDecision.DENY
        request.reason = denial.reason + (f" The user's note: {note}" if note else "")
        tx.audit(call, Decision.DENY, denial.reason, source=denial.source, rule=denial.rule)
        _finish(tx, call, CallStatus.DENIED, request.reason)
    else:
        request.decision = GateDecision.ALLOW
        request.reason = "The user allowed it." + (f" Their note: {note}" if note else "")
        _finish(tx, call, CallStatus.RELEASED, request.reason)
    return request


def abandon(tx: Transaction, id: str) -> GateRequest:
    """Close a request whose agent no longer waits. An Allow that it never fetched is void."""
    request = require(tx.session, GateRequest, id)
    call = tx.call(request.call_id)
    if request.decision is not GateDecision.PENDING or call.status.ended:
        return settle(tx, id, None)
    card = approvals_of(tx.session, call.id)[-1]
    if card.status is ApprovalStatus.PENDING:
        tx.set_approval(card, ApprovalStatus.CANCELLED, None)
    tx.audit(call, Decision.CANCELLED, _ABANDONED)
    tx.notify(require(tx.session, Run, call.run_id), _ABANDONED)
    _finish(tx, call, CallStatus.CANCELLED, _ABANDONED)
    # An agent that was not about to prompt would take `pass` as leave to run the call.
    request.decision = GateDecision.PASS if request.would_ask else GateDecision.DENY
    request.reason = _ABANDONED
    return request
