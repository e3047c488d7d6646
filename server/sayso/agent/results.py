"""Stores the result with which a call ends, and keeps a long one as a blob."""

from sayso.agent.call_context import CallContext
from sayso.domain import limits
from sayso.domain.modes import Mode, find_mode
from sayso.domain.reviews import Review
from sayso.domain.statuses import ApprovalKind, ApprovalStatus, CallStatus, Decision, QuestionStatus
from sayso.domain.values import JsonObject, new_id, storable
from sayso.runs.card_notes import notes_for_model
from sayso.runs.conversation_updates import update_conversation
from sayso.runs.ledger import Transaction, with_last_output
from sayso.store.queries import approvals_of
from sayso.store.tables import Approval, Blob, Run
from sayso.tools.base import Result
from sayso.tools.blobs import TEXT_MEDIA_TYPE, blob_excerpt
from sayso.tools.output import truncate_middle

_STOPPED = "The user stopped this call while it was running. It may have done part of its work."


def record_result(context: CallContext, result: Result, tx: Transaction, run: Run) -> None:
    """End the call with this result, after what the model must know of the answers to its cards."""
    call = tx.call(context.call_id)
    if context.has_held_question:
        tx.close_questions(call, QuestionStatus.CANCELLED)
    cards = [] if context.is_first_pass else approvals_of(tx.session, call.id)
    card = cards[-1] if cards else None

    note = _answers_for_model(cards)
    room = limits.RESULT_CHARS - len(note)
    if call.has_changed_arguments:  # The ledger puts the new arguments in front.
        room -= limits.NOTE_CHARS
    room = min(room, result.max_chars)

    text = (
        storable(truncate_middle(result.text, limits.BLOB_CHARS))
        if result.text.strip()
        else "[No output.]"
    )
    if len(text) > room:
        call.blob_id = _add_blob(tx, TEXT_MEDIA_TYPE, text)
        text = blob_excerpt(text, call.blob_id, room)
    call.next_cwd = result.next_cwd
    call.image_ids = [_add_blob(tx, image.media_type, image.base64) for image in result.images]
    status = CallStatus.FAILED if result.is_error else CallStatus.SUCCEEDED
    tx.end_call(call, status, note + text, add_notes=False)
    if result.ends_plan:
        context.run.permissions = None
        _end_plan_mode(context.rules.configured_mode, card.answered_by if card else None, tx, run)


def _answers_for_model(cards: list[Approval]) -> str:
    reviews = (describe_review(card) for card in cards if card.kind is ApprovalKind.REVIEW)
    return notes_for_model(cards) + "".join(f"{review}\n\n" for review in reviews)


def describe_review(card: Approval) -> str:
    """Tell the model what came of a review. This names no file, since no hook checks it."""
    review = Review.model_validate(card.review)
    if card.status is ApprovalStatus.ALLOWED:
        text = "The user reviewed this command's changes, and kept them."
    elif review.undo_problem:
        text = (
            "This command's changes were declined, but they could not be undone and are still in "
            "place. Tell the user, and do not build on them."
        )
    elif card.answered_by is None:
        which = "the harmful ones were" if review.undo_paths else "they were all"
        text = (
            "This command ran, but its changes needed a review and this run has nobody to ask, so "
            f"{which} undone. Do not make them again."
        )
    elif review.undo_paths:
        text = (
            "The user reviewed this command's changes, undid some and kept the rest. Do not make "
            "the undone ones again without asking."
        )
    else:
        text = (
            "The user reviewed this command's changes, and undid them all. Do not make them again "
            "without asking."
        )
    return f"{text} Their note: {card.note}" if card.note else text


def record_stopped(call_id: str, output: str | None, note: str, tx: Transaction, run: Run) -> None:
    """End a call that a person stopped, with what it had printed and a note on its changes."""
    call = tx.call(call_id)
    tx.close_questions(call, QuestionStatus.CANCELLED, run.stopped_by)
    tx.audit(call, Decision.CANCELLED, _STOPPED, actor=run.stopped_by)
    tx.end_call(call, CallStatus.CANCELLED, with_last_output(_STOPPED, output, note))


def _add_blob(tx: Transaction, media_type: str, content: str) -> str:
    id = new_id("blob")
    tx.session.add(
        Blob(id=id, conversation_id=tx.conversation.id, media_type=media_type, content=content)
    )
    return id


def _end_plan_mode(configured: Mode, actor: str | None, tx: Transaction, run: Run) -> None:
    """Go back to the configured mode, or to the standard one if that is the plan mode too."""

    def without_plan(settings: JsonObject) -> JsonObject:
        if (find_mode(settings.get("mode")) or configured) is not Mode.PLAN:
            return settings
        others = {key: value for key, value in settings.items() if key != "mode"}
        return others | {"mode": Mode.STANDARD.value} if configured is Mode.PLAN else others

    run.settings = without_plan(run.settings)
    update_conversation(tx, {"settings": without_plan(tx.conversation.settings)}, actor)
