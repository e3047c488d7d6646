"""Passes a call's result through its PostToolUse hooks before the model can see it.

The result is first stored in a blob that `read_blob` does not give, while the call stays `running`.
After a crash the hooks run again on that copy, so the result is neither lost nor left unredacted.
"""

import asyncio
import base64
import json
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from pydantic import BaseModel, ConfigDict
from sqlmodel import Session, col, delete

from sayso.config.hooks import RESULT_EVENTS, HookEvent
from sayso.domain import limits
from sayso.domain.errors import SaysoError, StorageFailed
from sayso.domain.values import JsonObject, storable
from sayso.hooks.outcomes import Outcome
from sayso.runs.context import CallContext
from sayso.runs.hooking import Hooking, Matter, pass_on
from sayso.runs.ledger import Change
from sayso.runs.scene import Scene
from sayso.runs.stopping import Stopped, unless_stopped
from sayso.store.queries import require
from sayso.store.tables import Blob, Call, Run
from sayso.tools.base import Result
from sayso.tools.output import clip

log = logging.getLogger(__name__)

Record = Callable[[Result, Change, Run], None]
"""Ends the call with this result."""

UNCHECKED_OUTPUT = "[Withheld, since the hooks that may redact it had not checked it.]"
_WITHHELD = (
    "[The call {ending}, but its result is withheld: a hook that may redact it did not check it. "
    "The user has been told. Do not repeat the call to see the result.]"
)


class _Stored(BaseModel):
    """The content of the blob that holds a result."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    result: Result


class ResultHooks:
    """Runs the hooks that follow a call, and records the result as they leave it."""

    def __init__(self, hooking: Hooking) -> None:
        self._hooking = hooking

    async def may_redact(self, matter: Matter, scene: Scene) -> bool:
        """Whether a hook could replace this call's output."""
        for event in RESULT_EVENTS:
            if any(hook.may_redact for hook in await self._hooking.matching(scene, event, matter)):
                return True
        return False

    async def deliver(
        self, matter: Matter, result: Result, context: CallContext, record: Record
    ) -> None:
        """Store the result, run its hooks, and end the call."""
        if not await self._hooking.matching(context.scene, _event_for(result), matter):
            await context.run.change(partial(record, result))
            return
        result = replace(result, text=storable(clip(result.text, limits.BLOB_CHARS)))
        content = await asyncio.to_thread(_encode, result)
        await context.run.change(partial(_hold, context.call_id, content))
        await self._check(matter, result, context, record)

    async def resume(self, context: CallContext, record: Record) -> bool:
        """Deliver a result that a crash left waiting for its hooks. False if there is none."""

        def read(session: Session) -> Result | None:
            blob = session.get(Blob, _key(context.call_id))
            return _decode(blob.content) if blob else None

        if (result := await context.database.read(read)) is None:
            return False
        if matter := await unless_stopped(_matter_of(context), context.run.stop):
            await self._check(matter, result, context, record)
        else:
            why = f"`{context.call.tool}` is no longer available, so its hooks could not run."
            await _withhold(result, context, record, why)
        return True

    async def _check(
        self, matter: Matter, result: Result, context: CallContext, record: Record
    ) -> None:
        run, matter = context.run, replace(matter, result=result)
        try:
            # The call may have changed a hook's script, and with that ended the project's trust.
            scene = await self._hooking.scene_of(run)
            facts: JsonObject = {"is_interrupt": False} if result.is_error else {}
            heard = await self._hooking.hear(run, scene, _event_for(result), matter, facts)
        except StorageFailed:
            raise  # the stored copy is delivered when the run is taken up again
        except Stopped:
            if await self.may_redact(matter, context.scene):
                await _withhold(result, context, record, "The run was stopped during a hook.")
            else:
                await run.change(partial(_release, context.call_id, result, record))
            raise
        except Exception:
            log.exception("The hooks of %s failed unexpectedly.", context.call_id)
            await _withhold(result, context, record, "The server's log has the cause.")
            return

        if heard.withholds:
            help = "If that hook redacts nothing, give it `onFailure: continue`."
            await _withhold(result, context, record, help)
        else:
            await run.change(partial(_release, context.call_id, matter.result or result, record))
        if objections := heard.objections:
            told = "\n".join([f"[After the call {matter.tool_use_id} had run:]", *objections])
            await run.change(partial(pass_on, Outcome(context=[told], notices=objections)))


def _event_for(result: Result) -> HookEvent:
    return HookEvent.POST_TOOL_USE_FAILURE if result.is_error else HookEvent.POST_TOOL_USE


async def _matter_of(context: CallContext) -> Matter | None:
    """The call as hooks see it, or None if its tool is gone."""
    call, scene = context.call, context.scene
    try:
        if (tool := await scene.toolbox.find(call.tool)) is None:
            return None
        case = await scene.case_of(tool, call.arguments, tool.parse(call.arguments))
    except (SaysoError, OSError):
        return None
    return Matter(tool, call.tool_use_id, call.arguments, case)


def _key(call_id: str) -> str:
    return f"held_{call_id}"


def _encode(result: Result) -> str:
    fields = _Stored.model_construct(result=result).model_dump(mode="json")
    return base64.b64encode(json.dumps(fields).encode()).decode()


def _decode(content: str) -> Result:
    return _Stored.model_validate(json.loads(base64.b64decode(content))).result


def _hold(call_id: str, content: str, change: Change, _: Run) -> None:
    owner = change.conversation.id
    change.session.merge(
        Blob(
            id=_key(call_id), conversation_id=owner, media_type="application/json", content=content
        )
    )
    # This is what the model gets if the run is stopped while no server is advancing it.
    require(change.session, Call, call_id).printed = UNCHECKED_OUTPUT


def _release(call_id: str, result: Result, record: Record, change: Change, run: Run) -> None:
    change.session.exec(delete(Blob).where(col(Blob.id) == _key(call_id)))
    record(result, change, run)


async def _withhold(result: Result, context: CallContext, record: Record, why: str) -> None:
    """End the call without its output. The stored copy stays, for the user alone."""
    text = _WITHHELD.format(ending="failed" if result.is_error else "succeeded")
    address = f"/api/conversations/{context.conversation_id}/blobs/{_key(context.call_id)}"
    notice = f"The result of `{context.call.tool}` is withheld from the model. {why}"

    def end(change: Change, run: Run) -> None:
        record(replace(result, text=text, images=()), change, run)
        change.notify(run, f"{notice} You can read the result at {address}")

    await context.run.change(end)
