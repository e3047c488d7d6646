"""Reads what a hook has said by its exit code and its output."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sayso.config.hooks import GUARD_EVENTS, STOP_EVENTS, Hook, HookEvent
from sayso.domain.shapes import quoted
from sayso.domain.values import JsonObject, parse_json
from sayso.domain.verdicts import Policy, Verdict
from sayso.tools.output import truncate_middle

_TEXT_CHARS = 10_000
_PLAIN_TEXT_IS_CONTEXT = (HookEvent.SESSION_START, HookEvent.USER_PROMPT_SUBMIT)
_POLICIES = {
    **dict.fromkeys(("allow", "approve"), Policy.AUTO),
    **dict.fromkeys(("deny", "block"), Policy.DENY),
    **dict.fromkeys(("ask", "defer"), Policy.ASK),
}
_FIELDS = {
    *("hookSpecificOutput", "decision", "permissionDecision", "continue"),
    *("systemMessage", "additionalContext", "suppressOutput"),
}
# Exit code 2 means a block, but bash, Python and jq also use it for a script that cannot run.
_MISSING_SCRIPT = re.compile(r"(can't|cannot) open .{0,1000}No such file")
_BROKEN_SCRIPT = re.compile(r"line \d+: (syntax error|unexpected EOF)|^usage: |^jq: ", re.I | re.M)
_VERBS = {Policy.AUTO: "allows it", Policy.ASK: "asks for it", Policy.DENY: "blocked it"}


class HookFailed(Exception):
    """The hook gave no usable answer."""


@dataclass
class Outcome:
    """What one hook, or all the hooks of an event, have said."""

    verdicts: list[Verdict] = field(default_factory=list)
    arguments: JsonObject | None = None
    context: list[str] = field(default_factory=list)
    """For the model."""
    notices: list[str] = field(default_factory=list)
    """For the person."""
    halt: str | None = None
    """Why the run is to end."""
    output: object = None
    """What is to replace the call's result."""
    withholds: bool = False
    """A hook that may redact the result has failed, so the model must not get the result."""
    wakes: bool = False
    """A background hook wants the model to act on `context`."""
    has_failed: bool = False

    @property
    def objections(self) -> list[str]:
        return [verdict.reason for verdict in self.verdicts if verdict.policy is Policy.DENY]

    @property
    def block(self) -> str | None:
        return next(iter(self.objections), None)


def ruling(hook: Hook, policy: Policy, why: object) -> Verdict:
    reason = truncate_middle(str(why or "").strip(), _TEXT_CHARS)
    said = f"{hook.label} {_VERBS[policy]}" + (f": {reason}" if reason else ".")
    return Verdict(policy, said, hook.source, f"{hook.event} hook")


def failure(hook: Hook, why: str) -> Outcome:
    """What follows when a hook gives no usable answer."""
    why = truncate_middle(why.strip(), _TEXT_CHARS)
    outcome = Outcome(has_failed=True, withholds=hook.may_redact and hook.fails_closed)
    must = "it is required" if hook.action.required else "its `onFailure` is `block`"
    if hook.blocks_on_failure and not hook.may_redact:
        outcome.verdicts.append(ruling(hook, Policy.DENY, f"{must}, and it failed: {why}"))
    elif hook.fails_closed and hook.event in GUARD_EVENTS:
        reason = f"{hook.label} failed, so this call asks: {why}"
        outcome.verdicts.append(Verdict(Policy.ASK, reason, hook.source, f"{hook.event} hook"))
    else:
        outcome.notices.append(f"{hook.label} failed: {why}")
    if hook.blocks_on_failure and hook.may_redact:
        # The model is not told why, since the hook's error may quote the result.
        outcome.verdicts.append(ruling(hook, Policy.DENY, f"{must}, and it failed."))
    return outcome


def as_meant_for_event(hook: Hook, said: Outcome) -> Outcome:
    """Apply the rules by which the same answer means something else after some events."""
    is_claudes = hook.dialect == "claude"
    cannot_block = hook.event is HookEvent.SESSION_START or (
        hook.event is HookEvent.SUBAGENT_START and is_claudes
    )
    if cannot_block and not hook.action.required:
        notices = [text.replace(" blocked it", " objects", 1) for text in said.objections]
        return replace(said, verdicts=[], notices=[*said.notices, *notices])
    if hook.event in STOP_EVENTS and is_claudes and said.context and not said.block:
        # Claude Code has the model go on, so that it can act on the context.
        return replace(said, verdicts=[ruling(hook, Policy.DENY, said.context[0])], context=[])
    return said


def read_exit(hook: Hook, code: int, printed: str, errors: str) -> Outcome:
    """What a command has said by its exit code and its output. Raises HookFailed."""
    if code == 0:
        return read_output(hook, printed)
    if code == 2:
        return _blocked(hook, printed, errors.strip())

    fields: JsonObject = {}
    with suppress(HookFailed):
        fields = _fields_in(hook, printed) or {}
    why = f"exit code {code}. {errors.strip()}"
    if not fields.keys() & _FIELDS:
        raise HookFailed(why)
    outcome = _read_fields(hook, fields)
    if hook.blocks_on_failure and not outcome.block:
        raise HookFailed(why)
    # A command that did not end well can hold a call back, but cannot let one through.
    outcome.verdicts = [v for v in outcome.verdicts if v.policy is not Policy.AUTO]
    return outcome


def _blocked(hook: Hook, printed: str, errors: str) -> Outcome:
    """Exit code 2 blocks whatever the JSON says, though its other fields count."""
    is_missing = not printed.strip() and bool(_MISSING_SCRIPT.search(errors))
    if is_missing and hook.event in STOP_EVENTS:
        raise HookFailed(f"exit code 2. {errors}")
    outcome, is_broken = Outcome(), is_missing or bool(_BROKEN_SCRIPT.search(errors))
    try:
        outcome = _read_fields(hook, _fields_in(hook, printed) or {})
    except HookFailed:
        is_broken = True
    if is_broken and hook.may_redact and hook.fails_closed:
        outcome.withholds = True
    if not outcome.block:
        why = errors or (printed if hook.action.rewakes else "")
        outcome.verdicts = [ruling(hook, Policy.DENY, why)]
    return outcome


def read_response(hook: Hook, body: str) -> Outcome:
    """What the body of a successful HTTP response says. Raises HookFailed."""
    text = body.strip()
    if text and not text.startswith("{"):
        if hook.dialect == "claude":
            raise HookFailed("its response is not a JSON object")
        if hook.dialect == "qwen":
            return _read_fields(hook, {"systemMessage": text})
    return read_output(hook, text)


def read_output(hook: Hook, printed: str) -> Outcome:
    """What a hook printed as it succeeded. Raises HookFailed."""
    if (fields := _fields_in(hook, printed)) is not None:
        return _read_fields(hook, fields)
    text = printed.strip()
    is_context = text and hook.event in _PLAIN_TEXT_IS_CONTEXT
    return Outcome(context=[truncate_middle(text, _TEXT_CHARS)] if is_context else [])


def _fields_in(hook: Hook, printed: str) -> JsonObject | None:
    """The JSON object that was printed, or None for plain text. Raises HookFailed."""
    text = printed.strip().removeprefix("\ufeff")
    if hook.event in _PLAIN_TEXT_IS_CONTEXT and not (text[:1] == "{" and text[-1:] == "}"):
        return None
    if not text.startswith("{"):
        if re.search(r'"(hookSpecificOutput|decision)" ?:', text):
            raise HookFailed("it printed other text before its JSON")
        return None
    try:
        fields: JsonObject = parse_json(text)
    except ValueError as error:
        raise HookFailed(f"what it printed is not JSON ({error})") from None
    return fields


def _read_fields(hook: Hook, top: JsonObject) -> Outcome:
    own = top.get("hookSpecificOutput") or {}
    if not isinstance(own, dict):
        raise HookFailed("`hookSpecificOutput` is not an object")

    outcome, request = Outcome(), own["decision"] if isinstance(own.get("decision"), dict) else {}
    for word, why in (
        (top.get("decision"), top.get("reason")),
        (own.get("permissionDecision"), own.get("permissionDecisionReason")),
        (top.get("permissionDecision"), top.get("permissionDecisionReason")),
        (request.get("behavior"), request.get("message")),
    ):
        if isinstance(word, str) and word in _POLICIES:
            outcome.verdicts.append(ruling(hook, _POLICIES[word], why))
        elif word is not None and hook.event in GUARD_EVENTS:
            outcome.verdicts.append(ruling(hook, Policy.ASK, f"{quoted(word)} is not a decision"))
        elif word is not None:
            failed = failure(hook, f"{quoted(word)} is not a decision")  # the rest still counts
            outcome.verdicts += failed.verdicts
            outcome.notices += failed.notices
            outcome.withholds = failed.withholds

    for key in ("updatedMCPToolOutput", "updatedToolOutput"):
        if (output := own.get(key, top.get(key))) is not None:
            outcome.output = output

    rewritten = own.get("updatedInput", request.get("updatedInput"))
    if isinstance(rewritten, dict):
        outcome.arguments = rewritten
    elif rewritten is not None:
        outcome.verdicts.append(ruling(hook, Policy.DENY, "its `updatedInput` is not an object"))
    if context := str(own.get("additionalContext") or top.get("additionalContext") or "").strip():
        outcome.context.append(truncate_middle(context, _TEXT_CHARS))
    if message := top.get("systemMessage"):
        outcome.notices.append(f"{hook.label} says: {truncate_middle(str(message), _TEXT_CHARS)}")
    if top.get("continue") is False or request.get("interrupt") is True:
        why = truncate_middle(str(top.get("stopReason") or ""), _TEXT_CHARS)
        outcome.halt = f"{hook.label} ended the run. {why}".strip()
    return outcome
