"""The hook, which puts one of an agent's calls to Sayso's gate and prints the answer.

At PermissionRequest the agent is about to prompt, so the call gets a card unless a rule decides it.
At PreToolUse only deny and ask rules apply. The agents carry on after a hook that fails or times
out, so this one always ends by itself, and answers every failure with the agent's own prompt.
"""

import contextlib
import hashlib
import json
import os
import select
import signal
import sys
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from sayso.connect.agents import DECIDING_EVENTS, Agent, Event
from sayso.connect.api import Unreachable, request
from sayso.connect.state import AgentState, Handover
from sayso.domain.causes import describe_cause
from sayso.domain.errors import SaysoError

_POLL_SECONDS = 5
_RETRY_SECONDS = 0.25
_OUTAGE_SECONDS = 15
_OUTAGE_SECONDS_WITH_CARD = 120
_NOTE_LABEL = "Their note:"
# These are the same at every event of one call.
_CALL_FIELDS = ("session_id", "agent_id", "tool_name", "tool_input")


class Decision(StrEnum):
    """What the hook tells the agent."""

    ALLOW = "allow"
    DENY = "deny"
    ASK = "ask"
    """The agent is to show its own prompt."""
    PASS = "pass"
    """The agent is to do what it would have done without the hook."""


@dataclass(frozen=True)
class Answer:
    decision: Decision
    reason: str = ""


def run_hook(agent: Agent, data_dir: Path) -> None:
    """Read one event from standard input, and print the answer in the agent's format."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # Unwinding closes the card.
    event = Event.PRE_TOOL_USE
    try:
        given = json.loads(sys.stdin.buffer.read())
        event = Event(given["hook_event_name"])
        answer = _answer(agent, AgentState(data_dir, agent), event, given)
    except KeyboardInterrupt:
        answer = Answer(Decision.ASK, "Sayso's hook was stopped.")
    except Exception as error:
        problem = f"Sayso's hook failed: {describe_cause(error)}."
        answer = Answer(Decision.ASK, f"{problem} Run `sayso connect {agent.name}` again.")
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps(_output(event, answer)), flush=True)


def _answer(agent: Agent, state: AgentState, event: Event, given: dict[str, Any]) -> Answer:
    marker = state.waiting_marker(_digest(given, _CALL_FIELDS))
    if event not in DECIDING_EVENTS:
        marker.unlink(missing_ok=True)  # The call has run, so a card for it is of no more use.
        return Answer(Decision.PASS)

    would_ask = event is Event.PERMISSION_REQUEST
    if would_ask and given["tool_name"] in agent.dialog_tools:
        return Answer(Decision.PASS)

    key = _digest(given, (*_CALL_FIELDS, "permission_mode", "cwd"))
    handover = state.take_handover(key)
    prompt_id = given.get("prompt_id")  # Qwen Code leaves it out after its own prompt.
    if event is agent.first_event or (handover and prompt_id not in (None, handover.prompt_id)):
        handover = None  # An earlier call left it, and its Allow must not count again.
    was_left_to_agent = handover is not None and handover.was_left_to_agent
    if was_left_to_agent and would_ask:
        return Answer(Decision.PASS)

    # The id is never the model's, which some servers repeat from call to call.
    call_id = handover.call_id if handover else os.urandom(16).hex()
    races_prompt = would_ask and Event.POST_TOOL_USE in agent.events
    answer = _GateRequest(state, marker if races_prompt else None).decide(
        {
            "agent": agent.name,
            "session": given["session_id"],
            "call_id": call_id,
            "cwd": given["cwd"],
            "home": str(Path.home()),
            "tool": given["tool_name"],
            "arguments": given["tool_input"],
            "would_ask": would_ask,
        }
    )

    if event is agent.first_event:
        prompts = answer.decision is Decision.ASK or (
            would_ask and answer.decision is Decision.PASS
        )
        if prompts or answer.decision is Decision.ALLOW:
            state.leave_handover(key, Handover(call_id, prompt_id, was_left_to_agent=prompts))
    elif was_left_to_agent and answer.decision is Decision.ASK:
        return Answer(Decision.PASS)  # The user has just allowed it at the agent's own prompt.
    return answer


def _digest(given: dict[str, Any], names: tuple[str, ...]) -> str:
    fields = json.dumps([given.get(name) for name in names], sort_keys=True)
    return hashlib.sha256(fields.encode()).hexdigest()


class _GateRequest:
    """One request for a decision, which waits for its card and outlasts a restart."""

    def __init__(self, state: AgentState, marker: Path | None) -> None:
        self._state = state
        self._marker = marker
        self._connection = state.connection()
        self._deadline = time.monotonic() + self._connection.wait_seconds
        self._waiting_path: str | None = None

    def decide(self, call: dict[str, Any]) -> Answer:
        if self._marker:
            self._marker.touch(0o600)
        try:
            return self._wait_for_decision(call)
        except Unreachable as error:
            # If there is a card, then the call is known to need an answer.
            prompts = self._connection.prompts_if_unreachable or self._waiting_path
            return Answer(Decision.ASK if prompts else Decision.PASS, error.problem)
        except SaysoError as error:
            return Answer(Decision.ASK, error.problem)
        finally:
            self._close_card()
            if self._marker:
                self._marker.unlink(missing_ok=True)

    def _wait_for_decision(self, call: dict[str, Any]) -> Answer:
        reply = self._send("POST", "/gate", call)
        while reply["decision"] == "pending":
            self._waiting_path = f"/gate/{reply['id']}"
            if self._has_run():
                return Answer(Decision.PASS)
            if not self._may_wait():
                return Answer(Decision.ASK, "Nobody answered Sayso's card in time.")
            seconds = min(_POLL_SECONDS, int(self._deadline - time.monotonic()) + 1)
            reply = self._send("GET", f"{self._waiting_path}?wait={seconds}")
        self._waiting_path = None
        return Answer(Decision(reply["decision"]), reply["reason"] or "")

    def _send(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        """Retry through a short outage. All calls share its clock, so a long one delays one."""
        patience = _OUTAGE_SECONDS_WITH_CARD if self._waiting_path else _OUTAGE_SECONDS
        while True:
            try:
                reply = request(self._connection.server, self._connection.token, method, path, body)
            except Unreachable:
                if self._state.record_outage() > patience or not self._may_wait():
                    raise
                time.sleep(_RETRY_SECONDS)
            else:
                self._state.end_outage()
                return reply

    def _has_run(self) -> bool:
        return self._marker is not None and not self._marker.exists()

    def _may_wait(self) -> bool:
        return time.monotonic() < self._deadline and _is_agent_listening()

    def _close_card(self) -> None:
        """Close any card that still waits. If this fails, the server closes it a minute later."""
        if self._waiting_path:
            with contextlib.suppress(SaysoError):
                connection = self._connection
                request(connection.server, connection.token, "DELETE", self._waiting_path)


def _is_agent_listening() -> bool:
    """Whether standard output still has a reader. An agent that is killed sends no signal."""
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in output.poll(0))


def _output(event: Event, answer: Answer) -> dict[str, Any]:
    fields: dict[str, Any]
    match event, answer.decision:
        case (_, Decision.PASS) | (Event.POST_TOOL_USE | Event.POST_TOOL_USE_FAILURE, _):
            return {}
        case Event.PERMISSION_REQUEST, Decision.ASK:
            return {"systemMessage": answer.reason}
        case Event.PERMISSION_REQUEST, Decision.ALLOW:
            fields = {"decision": {"behavior": "allow"}}
        case Event.PERMISSION_REQUEST, Decision.DENY:
            fields = {"decision": {"behavior": "deny", "message": answer.reason}}
        case _:
            fields = {
                "permissionDecision": answer.decision,
                "permissionDecisionReason": answer.reason,
            }
            if answer.decision is Decision.ALLOW and _NOTE_LABEL in answer.reason:
                fields["additionalContext"] = answer.reason  # Models get no reason for an allow.
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}
