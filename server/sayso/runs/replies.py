"""Gets the model's next reply, trying again while that may help, and stores it."""

import asyncio
import random
import re
from dataclasses import asdict
from functools import partial

from sqlmodel import col, select

from sayso.config.operator import OperatorConfig
from sayso.config.watched import Watched
from sayso.domain.errors import RunFailed
from sayso.domain.statuses import CallStatus, Decision, Ending, EventType, Role, RunStatus
from sayso.domain.values import JsonObject, counted, new_id
from sayso.model.protocol import Model, ModelBusy, Reply, Request
from sayso.runs.active import ActiveRun, fail_run
from sayso.runs.history import THINKING
from sayso.runs.ledger import Change
from sayso.runs.stopping import Stopped, unless_stopped
from sayso.store.tables import Call, Run

_LONGEST_WAIT = 120
_MOST_CUT_OFFS = 3
_USABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


class Replies:
    def __init__(self, model: Model, config: Watched[OperatorConfig]) -> None:
        self._model = model
        self._config = config

    async def add_next(self, run: ActiveRun) -> None:
        await run.ledger.database.read(run.history.catch_up)
        prompt = run.prompt
        request = Request(prompt.model, prompt.system, prompt.tools, run.history.messages)

        attempts = self._config.current.model.retries + 1
        for attempt in range(1, attempts + 1):
            try:
                await self._attempt(run, request)
                break
            except ModelBusy as busy:
                wait = _backoff(attempt) if busy.wait is None else busy.wait
                if attempt == attempts or wait > _LONGEST_WAIT:
                    raise _give_up(busy, attempt, wait) from None
                notice = f"Trying again in {wait:.0f} s (attempt {attempt + 1} of {attempts})."
                await run.change(partial(_notify, f"{busy.problem} {notice}"))
                await unless_stopped(asyncio.sleep(wait), run.stop)

    async def _attempt(self, run: ActiveRun, request: Request) -> None:
        id = new_id("msg")
        with run.ledger.feed.draft(run.row.conversation_id, run.row.id, id) as draft:
            try:
                reply = await unless_stopped(self._model.reply(request, draft.add), run.stop)
            except Stopped:
                await run.change(partial(_record_stopped, id, draft.parts.get("text", "")))
                return
            run.cut_offs = run.cut_offs + 1 if _ending(reply) is Ending.CUT_OFF else 0
            run.open_calls += await run.change(partial(_record, id, reply, run.cut_offs))


def _backoff(attempt: int) -> float:
    return min(2.0 ** (attempt - 1), 30) * random.uniform(0.75, 1.25)


def _give_up(busy: ModelBusy, attempts: int, wait: float) -> RunFailed:
    if wait > _LONGEST_WAIT:
        problem = f"{busy.problem} Its server asks for a pause of {wait / 60:.0f} minutes."
    else:
        problem = f"{busy.problem} Sayso gave up after {counted(attempts, 'attempt')}."
    return RunFailed(problem, busy.help or "retry in a while", code=busy.code)


def _notify(notice: str, change: Change, run: Run) -> None:
    change.emit(EventType.NOTICE, run.id, notice)


def _record_stopped(id: str, text: str, change: Change, run: Run) -> None:
    if text.strip():
        change.add_message(
            id, run, Role.ASSISTANT, [{"type": "text", "text": text}], Ending.STOPPED
        )
    change.end_run(run, RunStatus.CANCELLED)


def _ending(reply: Reply) -> Ending:
    match reply.stop_reason:
        # Some gateways report end_turn for a reply that holds whole calls.
        case "tool_use" | "end_turn" | "stop_sequence":
            return Ending.WHOLE
        case "refusal" | "model_context_window_exceeded":
            return Ending.REFUSED
        case _:
            return Ending.CUT_OFF


def _record(id: str, reply: Reply, cut_offs: int, change: Change, run: Run) -> list[Call]:
    """Store a reply with the status that follows from it. Returns the calls left to settle."""
    run.steps += 1
    for name, count in asdict(reply.usage).items():
        setattr(run, name, getattr(run, name) + count)

    ending = _ending(reply)
    if ending is Ending.REFUSED:
        if text := [block for block in reply.content if block["type"] == "text"]:
            change.add_message(id, run, Role.ASSISTANT, text, ending)
        fail_run(change, run, _refusal(reply))
        return []

    content = _with_usable_ids(change, reply.content)
    while content and content[-1]["type"] in THINKING:
        content.pop()  # the API refuses a message that ends in thinking
    if content:
        change.add_message(id, run, Role.ASSISTANT, content, ending)
    else:
        why = "" if ending is Ending.WHOLE else " It ran out of tokens while it was thinking."
        _notify(f"The model ended its turn without a reply.{why}", change, run)

    calls = [
        _add_call(change, run, block, _flaw(ending, reply.unreadable.get(index)))
        for index, block in enumerate(content)
        if block["type"] == "tool_use"
    ]
    if not calls:
        change.end_run(run, RunStatus.COMPLETED)
    elif cut_offs >= _MOST_CUT_OFFS:
        problem = f"The model's reply was cut off {cut_offs} times in a row."
        help = "raise model.max_tokens in sayso.yaml, or ask for smaller steps"
        fail_run(change, run, RunFailed(problem, help, code="cut_off"))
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


def _flaw(ending: Ending, unreadable: str | None) -> str | None:
    if ending is Ending.CUT_OFF:
        return "The reply was cut off, so this call was not run. Send it again, in smaller parts."
    return unreadable and f"The arguments are not whole JSON ({unreadable}), so nothing was run."


def _with_usable_ids(change: Change, content: list[JsonObject]) -> list[JsonObject]:
    """Local servers reuse ids, and an answer or a result must never reach another call."""
    ids = [block["id"] for block in content if block["type"] == "tool_use"]
    query = select(Call.tool_use_id).where(
        Call.conversation_id == change.conversation.id,
        col(Call.tool_use_id).in_([id for id in ids if _USABLE_ID.fullmatch(id)]),
    )
    taken = set(change.session.exec(query)) if ids else set()

    usable = []
    for block in content:
        if block["type"] == "tool_use":
            if block["id"] in taken or not _USABLE_ID.fullmatch(block["id"]):
                block = {**block, "id": new_id("toolu")}
            taken.add(block["id"])
        usable.append(block)
    return usable


def _add_call(change: Change, run: Run, block: JsonObject, flaw: str | None) -> Call:
    id = new_id("call")
    call = Call(
        id=id,
        conversation_id=run.conversation_id,
        run_id=run.id,
        position=change.emit(EventType.CALL, id, CallStatus.PENDING),
        tool_use_id=block["id"],
        tool=block["name"],
        arguments=block["input"],
        status=CallStatus.PENDING,
    )
    change.session.add(call)
    if flaw:
        change.audit(call, Decision.INVALID, flaw)
        change.end_call(call, CallStatus.FAILED, flaw)
    return call
