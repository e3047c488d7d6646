"""Words the notes that a person wrote while allowing a call, for the call's result."""

from collections.abc import Iterable

from sayso.domain import limits
from sayso.domain.statuses import ApprovalKind, ApprovalStatus
from sayso.store.tables import Approval
from sayso.tools.output import truncate_middle

_MAX_CHARS = 3 * limits.NOTE_CHARS
_INTRODUCTIONS = {
    ApprovalStatus.ALLOWED: "The user allowed this call, with a note",
    ApprovalStatus.STALE: "The user allowed this call before what it would do changed, with a note",
}


def notes_for_model(cards: Iterable[Approval]) -> str:
    """Return the text that goes before the result. A decline or a review gives its own note."""
    notes = (
        f"{_INTRODUCTIONS[card.status]}: {card.note}\n\n"
        for card in cards
        if card.note and card.kind is ApprovalKind.CALL and card.status in _INTRODUCTIONS
    )
    return truncate_middle("".join(notes), _MAX_CHARS)
