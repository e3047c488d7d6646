"""The model step: it requests the model's next reply, and stores it with its calls."""

import re
from functools import partial

from sqlalchemy import bindparam
from sqlmodel import col, select

from sayso.agent.active_run import ActiveRun, fail_run
from sayso.agent.attachment_warnings import find_omission
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.compaction import NEARLY_FULL, Compactor, is_crowded
from sayso.agent.history import THINKING_TYPES, History
from sayso.agent.retry import with_retries
from sayso.agent.situation_notes import tell_of_changes
from sayso.changes.diffs import is_read_denied
from sayso.domain.effort import Effort
from sayso.domain.errors import RunFailed
from sayso.domain.statuses import CallStatus, Decision, Ending, EventType, Role, RunStatus
from sayso.domain.values import JsonObject, new_id
from sayso.model.capabilities import Capabilities
from sayso.model.protocol import PromptTooLong, Reply, Request, ThinkingRejected
from sayso.model.registry import ModelRegistry
from sayso.permissions.loader import PermissionLoader
from sayso.runs.ledger import Transaction
from sayso.runs.revert_notes import take_revert_notes, untold_edits
from sayso.runs.spending import add_unpriced, charge
from sayso.store.queries import require
from sayso.store.tables import Call, Prompt, Run

_CROWDED = (
    "The tools and instructions alone take about {fixed:,} of the {room:,} tokens that this model "
    "has room for, so the conversation will soon outgrow it. Deny tools that you do not need, or "
    "{how_to_enlarge}."
)
_THINKING_DROPPED = (
    "The model's server no longer accepts the model's earlier thinking in this conversation, so "
    "that is left out from now on. The messages and results stay."
)
_MAX_CUT_OFFS = 3
_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")
_TAKEN_IDS = select(Call.tool_use_id).where(
    Call.conversation_id == bindparam("conversation"), col(Call.tool_use_id).in_(bindparam("ids"))
)


class ModelStep:
    """Asks the model for one reply. It retries, and summarises a history that is too long."""

    def __init__(
        self, models: ModelRegistry, compactor: Compactor, permission_loader: PermissionLoader
    ) -> None:
        self._models = models
        self._compactor = compactor
        self._permission_loader = permission_loader

    async def add_reply(self, run: ActiveRun) -> None:
        """Store the next reply, and add its calls to `run.open_calls` for the gate."""
        await run.history.refresh(run.ledger.database)
        if run.history.may_hide_undos:
            await _tell_of_undos(run, self._permission_loader)
        model = await unless_stopped(self._models.capabilities(run.prompt.model), run.stop)
        if not run.row.steps:
            await _warn_of_omissions(run, model)
            await _warn_of_lower_effort(run, model)
        await self._compact_if_nearly_full(run, model)
        if run.has_steering:  # It came while the summary was written, and goes into this request.
            return
        for keep_little in (False, True):
            try:
                await self._ask(run, model)
                return
            except PromptTooLong as error:
                # No summary helps if the tools and instructions fill the window by themselves.
                if model.window and run.history.fixed_tokens > model.window:
                    raise
                await self._compact_or_raise(run, error, keep_little=keep_little)
        await self._ask(run, model)

    async def _ask(self, run: ActiveRun, model: Capabilities) -> None:
        """Get a reply. If the server rejects earlier thinking, ask once more without it."""
        attempt = partial(self._request_reply, run, model)
        try:
            await with_retries(run, self._models.retries, attempt)
        except ThinkingRejected:
            run.prompt = await run.commit(_drop_thinking)
            run.history = History(run.prompt)
            await run.history.refresh(run.ledger.database)
            await with_retries(run, self._models.retries, attempt)

    async def _compact_or_raise(
        self, run: ActiveRun, error: PromptTooLong, *, keep_little: bool
    ) -> None:
        """Summarise older turns, or else fail with the error, which says how to make room."""
        try:
            is_shorter = await self._compactor.compact(run, "auto", keep_little=keep_little)
        except RunFailed as failure:
            if isinstance(failure, PromptTooLong):
                raise
            problem = f"{error.problem} {failure.problem}"
            raise RunFailed(problem, error.help, code=failure.code) from None
        if not is_shorter:
            raise error

    async def compact(self, run: ActiveRun) -> None:
        """Summarise the history and end the run, for a run that was queued only to do so."""
        await run.history.refresh(run.ledger.database)
        if not await self._compactor.compact(run, "manual"):
            await run.notify("There is nothing to summarise yet.")
        await run.commit(lambda tx, row: tx.end_run(row, RunStatus.COMPLETED))

    async def _compact_if_nearly_full(self, run: ActiveRun, model: Capabilities) -> None:
        history, room = run.history, model.room
        if room is None or run.cannot_make_room:
            return
        if is_crowded(history, room):
            run.cannot_make_room = True
            if not run.row.steps:
                fixed, how = history.fixed_tokens, model.how_to_enlarge
                await run.notify(_CROWDED.format(fixed=fixed, room=room, how_to_enlarge=how))
        elif history.tokens > NEARLY_FULL * room:
            try:
                await self._compactor.compact(run, "auto")
            except RunFailed as error:  # The request may fit all the same.
                run.cannot_make_room = True
                await run.notify(f"The conversation is near the model's limit. {error.problem}")

    async def _request_reply(self, run: ActiveRun, model: Capabilities) -> None:
        await tell_of_changes(run, self._permission_loader)
        id = new_id("msg")
        prompt = run.prompt
        request = Request(
            prompt.model,
            prompt.system,
            prompt.tools,
            run.history.messages,
            estimated_tokens=run.history.tokens,
            effort=_chosen_effort(run),
        )
        with run.ledger.feed.live_output(run.row.conversation_id, run.row.id, id) as live_output:
            try:
                reply = await unless_stopped(self._models.reply(request, live_output.add), run.stop)
            except Stopped:
                # A reply that has begun is billed, but its counts come only at its end.
                unpriced = run.history.tokens if live_output.parts else 0
                text = live_output.parts.get("text", "")
                await run.commit(partial(_record_stopped, id, text, unpriced))
                return
            has_earlier_reply = any(turn.role is Role.ASSISTANT for turn in run.history.turns)
            if reply.stop_reason == "model_context_window_exceeded" and has_earlier_reply:
                await run.commit(partial(charge, reply))
                error = _refusal_error(reply)
                raise PromptTooLong(error.problem, error.help)

            if reply.refused_effort and _is_effort_worth_a_notice(run):
                await run.notify(f"The server of {prompt.model} refused the effort that is set.")
            run.cut_offs = run.cut_offs + 1 if _ending(reply) is Ending.CUT_OFF else 0
            awaits_hooks = False
            if all(block["type"] != "tool_use" for block in reply.content):
                awaits_hooks = (await self._permission_loader.for_run(run.row)).has_stop_hooks
                awaits_hooks |= run.may_have_processes  # Their changes are compared once more.
            run.lacks_usage = not reply.usage.total_tokens

            def record(tx: Transaction, row: Run) -> list[Call]:
                _record_usage(reply, run.history.tokens, model, tx, row)
                return _record_reply(id, reply, run.cut_offs, awaits_hooks, tx, row)

            run.open_calls += await run.commit(record)


async def _tell_of_undos(run: ActiveRun, loader: PermissionLoader) -> None:
    def tell(tx: Transaction, row: Run) -> None:
        if notes := take_revert_notes(tx, partial(is_read_denied, rules=rules)):
            tx.tell_model(row, notes)

    run.history.may_hide_undos = False
    untold = partial(untold_edits, conversation_id=run.row.conversation_id)
    if await run.ledger.database.read(untold):
        rules = (await loader.for_run(run.row)).rules
        await run.commit(tell)
        await run.history.refresh(run.ledger.database)


async def _warn_of_omissions(run: ActiveRun, model: Capabilities) -> None:
    """Tell the user what the model cannot see of this run's files, or of all under a new prompt."""
    is_new_prompt = run.prompt.position > run.row.position
    for file in run.history.attached:
        is_unreported = is_new_prompt or file.position > run.row.position
        if is_unreported and (found := find_omission(file, run.prompt.model, model)):
            await run.notify(found.problem)


def _chosen_effort(run: ActiveRun) -> Effort | None:
    level = run.row.settings.get("effort")
    return Effort(level) if level else None


def _is_effort_worth_a_notice(run: ActiveRun) -> bool:
    """Mention a conversation's own level once in each run, and the operator's once a prompt."""
    is_new_prompt = run.prompt.position > run.row.position
    return not run.row.steps and (is_new_prompt or _chosen_effort(run) is not None)


async def _warn_of_lower_effort(run: ActiveRun, model: Capabilities) -> None:
    chosen = _chosen_effort(run)
    wanted, used = chosen or model.effort, model.fit_effort(chosen)
    if wanted != used and _is_effort_worth_a_notice(run):
        level = f"`{used}`" if used else "its default"
        await run.notify(f"{run.prompt.model} has no effort `{wanted}`, so it works at {level}.")


def _drop_thinking(tx: Transaction, run: Run) -> Prompt:
    """Leave the thinking so far out of every later request."""
    tx.notify(run, _THINKING_DROPPED)
    prompt = require(tx.session, Prompt, run.prompt_id or "")
    prompt.position = tx.conversation.last_event
    return prompt


def _record_stopped(id: str, text: str, unpriced: int, tx: Transaction, run: Run) -> None:
    add_unpriced(unpriced, tx, run)
    if text.strip():
        tx.add_message(id, run, Role.ASSISTANT, [{"type": "text", "text": text}], Ending.STOPPED)
    tx.end_run(run, RunStatus.CANCELLED)


def _ending(reply: Reply) -> Ending:
    match reply.stop_reason:
        # Some gateways report end_turn for a reply that holds whole calls.
        case "tool_use" | "end_turn" | "stop_sequence":
            return Ending.WHOLE
        case "refusal" | "model_context_window_exceeded":
            return Ending.REFUSED
        case _:
            return Ending.CUT_OFF


def _record_usage(
    reply: Reply, estimate: int, model: Capabilities, tx: Transaction, run: Run
) -> None:
    charge(reply, tx, run)
    if not reply.usage.total_tokens and reply.cost != 0:
        add_unpriced(estimate, tx, run)
    tx.conversation.context_tokens = reply.usage.total_tokens
    tx.conversation.context_window = model.window or model.assumed_window or reply.listed_window


def _record_reply(
    id: str, reply: Reply, cut_offs: int, awaits_hooks: bool, tx: Transaction, run: Run
) -> list[Call]:
    """Store a reply, and end the run if it calls for that. Return the calls that are still open."""
    run.steps += 1
    ending = _ending(reply)
    if ending is Ending.REFUSED:
        if text := [block for block in reply.content if block["type"] == "text"]:
            tx.add_message(id, run, Role.ASSISTANT, text, ending)
        fail_run(tx, run, _refusal_error(reply))
        return []

    content = _with_unique_ids(tx, reply.content)
    while content and content[-1]["type"] in THINKING_TYPES:
        content.pop()  # The API refuses a message that ends in thinking.
    if content:
        tx.add_message(id, run, Role.ASSISTANT, content, ending)
    else:
        why = "" if ending is Ending.WHOLE else " It ran out of tokens while it was thinking."
        tx.notify(run, f"The model ended its turn without a reply.{why}")

    calls = [
        add_call(tx, run, block, _why_invalid(ending, reply.argument_errors.get(index)))
        for index, block in enumerate(content)
        if block["type"] == "tool_use"
    ]
    if not calls and (awaits_hooks or tx.conversation.has_steering):
        run.is_ending = True
    elif not calls:
        tx.end_run(run, RunStatus.COMPLETED)
    elif cut_offs >= _MAX_CUT_OFFS:
        problem = f"The model's reply was cut off {cut_offs} times in a row."
        help = "raise the model's `max_tokens` in sayso.yaml, or ask for smaller steps"
        fail_run(tx, run, RunFailed(problem, help, code="cut_off"))
    return [call for call in calls if not call.status.ended]


def _refusal_error(reply: Reply) -> RunFailed:
    if reply.stop_reason == "refusal":
        problem = "The model declined to answer."
        help = "retry with another model, or start a new conversation without that request"
    else:
        problem = "The conversation has filled the model's context window."
        help = "start a new one"
    return RunFailed(problem, help, code="model_refused")


def _why_invalid(ending: Ending, json_error: str | None) -> str | None:
    if ending is Ending.CUT_OFF:
        return "The reply was cut off, so this call was not run. Send it again, in smaller parts."
    return json_error and f"The arguments are not whole JSON ({json_error}), so nothing was run."


def _with_unique_ids(tx: Transaction, content: list[JsonObject]) -> list[JsonObject]:
    """Replace invalid and repeated call ids, as local servers send, so results cannot mix."""
    ids = [block["id"] for block in content if block["type"] == "tool_use"]
    valid = [id for id in ids if _VALID_ID.fullmatch(id)]
    parameters = {"conversation": tx.conversation.id, "ids": valid}
    taken = set(tx.session.connection().scalars(_TAKEN_IDS, parameters))

    blocks = []
    for block in content:
        if block["type"] == "tool_use":
            if block["id"] in taken or not _VALID_ID.fullmatch(block["id"]):
                block = {**block, "id": new_id("toolu")}
            taken.add(block["id"])
        blocks.append(block)
    return blocks


def add_call(tx: Transaction, run: Run, block: JsonObject, why_invalid: str | None) -> Call:
    id = new_id("call")
    call = Call(
        id=id,
        conversation_id=run.conversation_id,
        run_id=run.id,
        position=tx.emit(EventType.CALL, id, CallStatus.PENDING),
        tool_use_id=block["id"],
        tool=block["name"],
        arguments=block["input"],
        status=CallStatus.PENDING,
    )
    tx.session.add(call)
    if why_invalid:
        tx.audit(call, Decision.INVALID, why_invalid)
        tx.end_call(call, CallStatus.FAILED, why_invalid)
    return call
