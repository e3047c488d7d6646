"""Closes a call that a crash cut off, with what really happened where that can be seen."""

import asyncio
import logging

from sayso.agent.call_context import CallContext
from sayso.agent.cancellation import Stopped, unless_stopped
from sayso.agent.executor import describe_error
from sayso.domain.statuses import CallStatus, Decision
from sayso.runs.ledger import Transaction
from sayso.store.queries import require
from sayso.store.tables import Call, Run
from sayso.tools.base import Result

log = logging.getLogger(__name__)

_LOOK_SECONDS = 120
_FOUND = "Sayso was interrupted while this call was running, and looked afterwards."


async def recover(context: CallContext) -> None:
    found = await _look(context)

    def close(tx: Transaction, _: Run) -> None:
        call = require(tx.session, Call, context.call_id)
        if found is None:
            tx.interrupt(call)
            return
        tx.audit(call, Decision.INTERRUPTED, text := f"{_FOUND} {found.text}")
        tx.end_call(call, CallStatus.FAILED if found.is_error else CallStatus.SUCCEEDED, text)

    await context.run.commit(close)


async def _look(context: CallContext) -> Result | None:
    call, tool = context.call, context.permissions.toolbox.built_in.get(context.call.tool)
    if tool is None or not tool.declares_intent or call.intent is None:
        return None
    if not call.intent:
        return Result("It had not yet changed anything.", is_error=True)
    try:
        looking = tool.reconcile(tool.parse(call.arguments), call.intent, context)
        return await unless_stopped(asyncio.wait_for(looking, _LOOK_SECONDS), context.run.stop)
    except (Stopped, TimeoutError):
        return None
    except Exception as error:
        log.warning("What came of %s could not be seen: %s", call.id, describe_error(error))
        return None
