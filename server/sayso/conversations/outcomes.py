"""Says in words what came of a card that has been answered."""

from dataclasses import dataclass, replace
from typing import Literal, assert_never

from sayso.domain.statuses import ApprovalKind, ApprovalStatus, CallStatus, DeferredTo
from sayso.store.tables import Approval, Call
from sayso.tools.output import truncate_middle

_OUTPUT_CHARS = 1_500


@dataclass(frozen=True)
class Outcome:
    """The state of a card's call, for the person who saw the card."""

    label: str
    tone: Literal["succeeded", "running", "waiting", "failed", "neutral"]
    sentence: str = ""
    """What the label leaves unsaid."""
    output: str | None = None


def describe_outcome(
    card: Approval, call: Call, notes: str, *, is_owner: bool, asks_again: bool
) -> Outcome:
    """Describe a settled card. `asks_again` says whether its call has another card open.

    `notes` is what the result tells the model of the cards' notes. It would push the call's own
    output out of view, so it is left out.

    Only the conversation's owner gets the call's result. An approver learns its status alone, as
    in the audit log.
    """
    if card.kind is ApprovalKind.REVIEW:
        return _of_review(card, call)
    nothing_ran = (
        "Nothing was pushed." if card.tool in ("git_push", "open_pr") else "It did not run."
    )
    if card.status is ApprovalStatus.DECLINED:
        return Outcome("declined", "neutral", nothing_ran)
    if card.status is ApprovalStatus.CANCELLED:
        return Outcome("closed", "neutral", f"The card was closed with no answer. {nothing_ran}")
    if card.status is ApprovalStatus.STALE:
        sentence = f"What it would do changed after the card was shown. {nothing_ran}"
        if asks_again:
            sentence += " The new card is below."
        return Outcome("held back", "waiting", sentence)
    if asks_again:
        return Outcome("waiting", "waiting", "It has started, and needs another answer below.")

    outcome = _of_allowed(call, nothing_ran)
    if is_owner and call.result and call.status is not CallStatus.RELEASED:
        output = call.result.replace(notes, "", 1)
        return replace(outcome, output=truncate_middle(output, _OUTPUT_CHARS))
    if outcome.tone == "failed":
        return replace(outcome, sentence=f"{outcome.sentence} The run's owner can see why.")
    return outcome


def _of_allowed(call: Call, nothing_ran: str) -> Outcome:
    match call.status:
        case CallStatus.PENDING | CallStatus.WAITING | CallStatus.RUNNING:
            return _of_open(call)
        case CallStatus.SUCCEEDED if call.tool == "bash" and call.arguments.get("background"):
            return Outcome("started", "succeeded", "It was started in the background.")
        case CallStatus.SUCCEEDED:
            return Outcome("succeeded", "succeeded")
        case CallStatus.FAILED:
            what = "the push" if call.tool == "git_push" else "it"
            return Outcome("failed", "failed", f"It was allowed, but {what} did not succeed.")
        case CallStatus.DENIED | CallStatus.DECLINED:
            return Outcome("denied", "failed", f"A rule denied it after your answer. {nothing_ran}")
        case CallStatus.CANCELLED:
            return Outcome("stopped", "neutral", "The run was stopped before this call ended.")
        case CallStatus.INTERRUPTED:
            return Outcome("interrupted", "waiting", "Its outcome is unknown. It is not run again.")
        case CallStatus.RELEASED:
            return Outcome("allowed", "neutral", "The agent runs it, so Sayso sees no result.")
        case _:
            assert_never(call.status)


def _of_open(call: Call) -> Outcome:
    if call.deferred_to is DeferredTo.PERSON and call.status is CallStatus.WAITING:
        return Outcome("waiting", "waiting", "It has started, and has asked a question.")
    if call.status is CallStatus.RUNNING or call.deferred_to:
        return Outcome("running", "running", "It is still running.")
    return Outcome("allowed", "running", "It is waiting for its turn.")


def _of_review(card: Approval, call: Call) -> Outcome:
    review = card.review or {}
    if card.status is ApprovalStatus.ALLOWED:
        return Outcome("kept", "succeeded", "Its changes stay.")
    if card.status is not ApprovalStatus.DECLINED:
        return Outcome("closed", "neutral", "The card was closed with no answer. Its changes stay.")
    if review.get("undo_problem"):
        return Outcome("not undone", "failed", "Its changes could not be undone.")
    if call.status is CallStatus.CANCELLED:
        return Outcome("stopped", "waiting", "The run ended, perhaps before the undo was made.")
    if not call.status.ended:
        return Outcome("undoing", "running", "Its changes are being undone.")
    which = "The chosen" if review.get("undo_paths") else "Its"
    return Outcome("undone", "succeeded", f"{which} changes have been undone.")
