"""Lists the cards that wait for one user, across conversations, and what came of them."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlmodel import Session, col, select

from sayso.conversations.outcomes import Outcome, describe_outcome
from sayso.domain.actors import Actor
from sayso.domain.statuses import ApprovalStatus, QuestionStatus
from sayso.runs.authorization import project_of
from sayso.runs.card_notes import notes_for_model
from sayso.runs.views import Viewer
from sayso.store.queries import PageRequest, approvals_of, read_cards_page
from sayso.store.tables import Approval, Call, Conversation, Project, Question
from sayso.store.visibility import cards_visible_to, owned_by, user_as_actor

Card = Approval | Question

_MAX_SETTLED_CARDS = 30


@dataclass(frozen=True)
class InboxItem:
    """One card in the inbox."""

    card: Card
    call: Call
    conversation: Conversation
    project: Project | None
    owner: str | None
    """The name of the conversation's owner, if that is another user."""
    viewer: Viewer
    outcome: Outcome | None
    """What came of an approval that is settled."""

    @property
    def is_open(self) -> bool:
        return _is_open(self.card)

    @property
    def group(self) -> str:
        """What keeps cards together: an external agent's session, or else their call."""
        return self.conversation.id if self.conversation.agent else self.call.id


def view_inbox(
    session: Session, limit: int, who: Actor, shown: Collection[str] = ()
) -> list[InboxItem]:
    """List the pending cards, and those with an id in `shown` that have been settled since.

    The oldest come first, so a card keeps its place when it is answered.
    """
    cards = _load_cards(session, limit, who, shown)
    rows = select(Call, Conversation).where(
        col(Call.id).in_([card.call_id for card in cards]), Call.conversation_id == Conversation.id
    )
    by_call_id = {call.id: (call, conversation) for call, conversation in session.exec(rows)}
    asking = {card.call_id for card in cards if _is_open(card)}
    items = []
    for card in cards:
        call, conversation = by_call_id[card.call_id]
        owner = None
        if conversation.owner_id != who.user_id:
            owner = user_as_actor(session, conversation.owner_id).user_name
        project = project_of(session, conversation)
        viewer = Viewer.of(
            session, conversation.id, [card] if isinstance(card, Approval) else [], who
        )
        outcome = None
        if isinstance(card, Approval) and not _is_open(card):
            notes = notes_for_model(approvals_of(session, call.id))
            outcome = describe_outcome(
                card, call, notes, is_owner=viewer.is_owner, asks_again=call.id in asking
            )
        items.append(InboxItem(card, call, conversation, project, owner, viewer, outcome))
    order = list(dict.fromkeys(item.group for item in items))
    return sorted(items, key=lambda item: order.index(item.group))


def _is_open(card: Card) -> bool:
    return card.status in (ApprovalStatus.PENDING, QuestionStatus.PENDING)


def _load_cards(session: Session, limit: int, who: Actor, shown: Collection[str]) -> list[Card]:
    paging = PageRequest(limit=limit)
    visible = cards_visible_to(session, who)
    own = owned_by(who)
    found: list[Card] = [
        *read_cards_page(session, Approval, paging, ApprovalStatus.PENDING, None, visible).items,
        *read_cards_page(session, Question, paging, QuestionStatus.PENDING, None, own).items,
    ]
    if shown:
        approvals = select(Approval).where(col(Approval.id).in_(shown), visible)
        questions = select(Question).where(col(Question.id).in_(shown), own)
        found += session.exec(approvals.join(Conversation))
        found += session.exec(questions.join(Conversation))
    cards = sorted({card.id: card for card in found}.values(), key=lambda card: card.created_at)
    waiting = [card.id for card in cards if _is_open(card)][:limit]
    settled = [card for card in cards if not _is_open(card)]
    settled.sort(key=lambda card: card.answered_at or card.created_at)
    kept = {*waiting, *(card.id for card in settled[-_MAX_SETTLED_CARDS:])}
    return [card for card in cards if card.id in kept]
