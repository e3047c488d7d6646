"""The cards that wait for one user, across conversations."""

from dataclasses import dataclass

from sqlmodel import Session, col, select

from sayso.domain.actors import Actor
from sayso.domain.statuses import ApprovalStatus, QuestionStatus
from sayso.runs.authorization import project_of
from sayso.runs.views import Viewer
from sayso.store.queries import PageRequest, read_cards_page
from sayso.store.tables import Approval, Call, Conversation, Project, Question
from sayso.store.visibility import cards_visible_to, owned_by, user_as_actor


@dataclass(frozen=True)
class InboxItem:
    """One card in the inbox."""

    card: Approval | Question
    call: Call
    conversation: Conversation
    project: Project | None
    owner: str | None
    """Set if it is another user's."""
    viewer: Viewer


def view_inbox(session: Session, limit: int, who: Actor) -> list[InboxItem]:
    """The oldest first."""
    window = PageRequest(limit=limit)
    cards: list[Approval | Question] = [
        *read_cards_page(
            session, Approval, window, ApprovalStatus.PENDING, None, cards_visible_to(session, who)
        ).items,
        *read_cards_page(
            session, Question, window, QuestionStatus.PENDING, None, owned_by(who)
        ).items,
    ]
    cards = sorted(cards, key=lambda card: card.created_at)[:limit]
    rows = select(Call, Conversation).where(
        col(Call.id).in_([card.call_id for card in cards]), Call.conversation_id == Conversation.id
    )
    around = {call.id: (call, conversation) for call, conversation in session.exec(rows)}
    letters = []
    for card in cards:
        (call, conversation), owner = around[card.call_id], None
        if conversation.owner_id != who.user_id:
            owner = user_as_actor(session, conversation.owner_id).user_name
        project, viewer = (
            project_of(session, conversation),
            Viewer.of(session, conversation.id, who),
        )
        letters.append(InboxItem(card, call, conversation, project, owner, viewer))
    return letters
