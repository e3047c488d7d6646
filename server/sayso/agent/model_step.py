"""Gets the model's next reply, trying again while that may help, and stores it."""

import re
from functools import partial

from sqlmodel import col, select

from sayso.agent.active_run import ActiveRun, fail_run
from sayso.agent.attachment_warnings import omission
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.compaction import NEARLY_FULL, Compactor, is_crowded
from sayso.agent.history import THINKING
from sayso.agent.retry import with_retries
from sayso.domain.errors import RunFailed
from sayso.domain.statuses import CallStatus, Decision, Ending, EventType, Role, RunStatus
from sayso.domain.values import JsonObject, new_id
from sayso.model.capabilities import Capabilities
from sayso.model.protocol import PromptTooLong, Reply, Request
from sayso.model.registry import ModelRegistry
from sayso.permissions.loader import PermissionLoader
from sayso.runs.ledger import Transaction
from sayso.store.tables import Call, Run

_CROWDED = (
    "The tools and instructions alone take about {fixed:,} of the {room:,} tokens that this model "
    "has room for, so the conversation will soon outgrow it. Deny tools that you do not need, or "
    "{how_to_enlarge}."
)
_MOST_CUT_OFFS = 3
_USABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


class ModelStep:
    def __init__(
        self, models: ModelRegistry, compactor: Compactor, permission_loader: PermissionLoader
    ) -> None:
        self._models = models
        self._compactor = compactor
        self._permission_loader = permission_loader

    async def add_reply(self, run: ActiveRun) -> None:
        await run.history.bring_up_to_date(run.ledger.database)
        model = await unless_stopped(self._models.capabilities(run.prompt.model), run.stop)
        if not run.row.steps:
            await _note_omissions(run, model)
        await self._make_room(run, model)
        ask = partial(with_retries, run, self._models.retries, partial(self._attempt, run))
        for keep_little in (False, True):
            try:
                await ask()
                return
            except PromptTooLong as error:
                # No summary helps if the tools and instructions fill the window by themselves.
                if model.window and run.history.fixed_tokens > model.window:
                    raise
                await self._shorten(run, error, keep_little=keep_little)
        await ask()

    async def _shorten(self, run: ActiveRun, error: PromptTooLong, *, keep_little: bool) -> None:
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
        """The whole work of a run that was asked only for this."""
        await run.history.bring_up_to_date(run.ledger.database)
        if not await self._compactor.compact(run, "manual"):
            await run.notify("There is nothing to summarise yet.")
        await run.commit(lambda tx, row: tx.end_run(row, RunStatus.COMPLETED))

    async def _make_room(self, run: ActiveRun, model: Capabilities) -> None:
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
            except RunFailed as error:  # the request may fit all the same
                run.cannot_make_room = True
                await run.notify(f"The conversation is near the model's limit. {error.problem}")

    async def _attempt(self, run: ActiveRun) -> None:
        id, prompt = new_id("msg"), run.prompt
        request = Request(prompt.model, prompt.system, prompt.tools, run.history.messages)
        with run.ledger.feed.live_output(run.row.conversation_id, run.row.id, id) as live_output:
            try:
                reply = await unless_stopped(self._models.reply(request, live_output.add), run.stop)
            except Stopped:
                await run.commit(partial(_record_stopped, id, live_output.parts.get("text", "")))
                return
            has_past = any(turn.role is Role.ASSISTANT for turn in run.history.turns)
            if reply.stop_reason == "model_context_window_exceeded" and has_past:
                error = _refusal(reply)
                raise PromptTooLong(error.problem, error.help)

            run.cut_offs = run.cut_offs + 1 if _ending(reply) is Ending.CUT_OFF else 0
            is_last = all(block["type"] != "tool_use" for block in reply.content)
            awaits_hooks = (
                is_last and (await self._permission_loader.for_run(run.row)).has_stop_hooks
            )
            record = partial(_record, id, reply, run.cut_offs, awaits_hooks)
            run.open_calls += await run.commit(record)


async def _note_omissions(run: ActiveRun, model: Capabilities) -> None:
    """Say what the model does not get of the run's files, or of all files if its prompt is new."""
    is_new_prompt = run.prompt.position > run.row.position
    for file in run.history.attached:
        is_news = is_new_prompt or file.position > run.row.position
        if is_news and (found := omission(file, run.prompt.model, model)):
            await run.notify(found.problem)


def _record_stopped(id: str, text: str, tx: Transaction, run: Run) -> None:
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


def _record(
    id: str, reply: Reply, cut_offs: int, awaits_hooks: bool, tx: Transaction, run: Run
) -> list[Call]:
    """Store a reply with the status that follows from it. Returns the calls left to settle."""
    run.steps += 1
    run.add_usage(counts := vars(reply.usage))
    tx.conversation.context_tokens = sum(counts.values())

    ending = _ending(reply)
    if ending is Ending.REFUSED:
        if text := [block for block in reply.content if block["type"] == "text"]:
            tx.add_message(id, run, Role.ASSISTANT, text, ending)
        fail_run(tx, run, _refusal(reply))
        return []

    content = _with_usable_ids(tx, reply.content)
    while content and content[-1]["type"] in THINKING:
        content.pop()  # the API refuses a message that ends in thinking
    if content:
        tx.add_message(id, run, Role.ASSISTANT, content, ending)
    else:
        why = "" if ending is Ending.WHOLE else " It ran out of tokens while it was thinking."
        tx.notify(run, f"The model ended its turn without a reply.{why}")

    calls = [
        _add_call(tx, run, block, _flaw(ending, reply.argument_errors.get(index)))
        for index, block in enumerate(content)
        if block["type"] == "tool_use"
    ]
    if not calls and awaits_hooks:
        run.is_ending = True
    elif not calls:
        tx.end_run(run, RunStatus.COMPLETED)
    elif cut_offs >= _MOST_CUT_OFFS:
        problem = f"The model's reply was cut off {cut_offs} times in a row."
        help = "raise model.max_tokens in sayso.yaml, or ask for smaller steps"
        fail_run(tx, run, RunFailed(problem, help, code="cut_off"))
    return [call for call in calls if not call.status.ended]


def _refusal(reply: Reply) -> RunFailed:
    if reply.stop_reason == "refusal":
        problem, help = (
            "The model declined to answer.",
            "retry with another model, or start a new conversation without that request",
        )
    else:
        problem, help = "The conversation has filled the model's context window.", "start a new one"
    return RunFailed(problem, help, code="model_refused")


def _flaw(ending: Ending, argument_errors: str | None) -> str | None:
    if ending is Ending.CUT_OFF:
        return "The reply was cut off, so this call was not run. Send it again, in smaller parts."
    return (
        argument_errors
        and f"The arguments are not whole JSON ({argument_errors}), so nothing was run."
    )


def _with_usable_ids(tx: Transaction, content: list[JsonObject]) -> list[JsonObject]:
    """Local servers reuse ids, and an answer or a result must never reach another call."""
    ids = [block["id"] for block in content if block["type"] == "tool_use"]
    stored = select(Call.tool_use_id).where(
        Call.conversation_id == tx.conversation.id,
        col(Call.tool_use_id).in_([id for id in ids if _USABLE_ID.fullmatch(id)]),
    )
    taken = set(tx.session.exec(stored))

    usable = []
    for block in content:
        if block["type"] == "tool_use":
            if block["id"] in taken or not _USABLE_ID.fullmatch(block["id"]):
                block = {**block, "id": new_id("toolu")}
            taken.add(block["id"])
        usable.append(block)
    return usable


def _add_call(tx: Transaction, run: Run, block: JsonObject, flaw: str | None) -> Call:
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
    if flaw:
        tx.audit(call, Decision.INVALID, flaw)
        tx.end_call(call, CallStatus.FAILED, flaw)
    return call
