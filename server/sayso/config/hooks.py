"""The `hooks` block of a settings file: Sayso's own, Claude Code's or Qwen Code's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sayso.config.document import Document, Place
from sayso.config.fields import Expression, Section, WebAddress, is_found
from sayso.domain.errors import ConfigError, Invalid, suggest
from sayso.domain.shapes import Text, Words, mistake, quoted
from sayso.domain.values import shorten
from sayso.domain.verdicts import Policy
from sayso.policy.rules import Rule, parse_rule

Dialect = Literal["sayso", "claude", "qwen"]

_BACKGROUND_SECONDS = 3_600


class HookEvent(StrEnum):
    SESSION_START = "SessionStart"
    SESSION_END = "SessionEnd"
    USER_PROMPT_SUBMIT = "UserPromptSubmit"
    PRE_TOOL_USE = "PreToolUse"
    POST_TOOL_USE = "PostToolUse"
    POST_TOOL_USE_FAILURE = "PostToolUseFailure"
    PERMISSION_REQUEST = "PermissionRequest"
    PERMISSION_DENIED = "PermissionDenied"
    NOTIFICATION = "Notification"
    STOP = "Stop"
    SUBAGENT_START = "SubagentStart"
    SUBAGENT_STOP = "SubagentStop"
    PRE_COMPACT = "PreCompact"


RESULT_EVENTS = (HookEvent.POST_TOOL_USE, HookEvent.POST_TOOL_USE_FAILURE)
STOP_EVENTS = (HookEvent.STOP, HookEvent.SUBAGENT_STOP)


class Action(Section):
    type: Literal["command", "http", "prompt"] = "command"
    command: Words | None = None
    args: list[Text] | None = None
    url: WebAddress | None = None
    prompt: Words | None = None
    condition: Words | None = Field(default=None, alias="if")
    timeout: float | None = Field(default=None, gt=0)
    required: bool = False
    on_failure: Literal["continue", "block"] | None = Field(default=None, alias="onFailure")
    is_async: bool = Field(default=False, alias="async")
    rewakes: bool = Field(default=False, alias="asyncRewake")
    dialect: Dialect | None = None
    env: dict[str, Text] = Field(default_factory=dict)
    headers: dict[str, Text] = Field(default_factory=dict)
    allowed_env_vars: list[Words] = Field(default_factory=list, alias="allowedEnvVars")
    model: Words | None = None
    name: Text | None = None
    description: Text | None = None
    status_message: Text | None = Field(default=None, alias="statusMessage")
    shell: Literal["bash"] = "bash"
    once: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        key = "url" if self.type == "http" else self.type
        if getattr(self, key) is None:
            raise mistake(f"this {self.type} hook has no `{key}`", f"add `{key}`")
        if self.required and self.in_background:
            raise mistake(
                "nothing waits for an async hook, so it cannot be required", key="required"
            )
        return self

    @property
    def in_background(self) -> bool:
        return self.is_async or self.rewakes


class _Group(Section):
    matcher: Expression = ""
    hooks: list[Any]
    sequential: bool = True
    description: Text = ""


@dataclass(frozen=True)
class Hook:
    event: HookEvent
    matcher: str
    action: Action
    condition: Rule | None
    source: str
    dialect: Dialect | None
    """None leaves it to the name that the matcher goes by."""
    is_projects: bool
    fault: str | None = None
    """Why it cannot run. Wherever it matches, it counts as having failed."""

    @property
    def seconds(self) -> float:
        """Its time limit, by the rules of the product that it was written for."""
        action, written = self.action, self.action.timeout
        if self.dialect == "claude" and action.is_async and not action.rewakes:
            return max(written or 0, _BACKGROUND_SECONDS)  # Claude Code lets these run on
        if written is None:
            return self._default_seconds
        in_milliseconds = self.dialect == "qwen" and action.type == "command" and written >= 1000
        return written / 1000 if in_milliseconds else written

    @property
    def _default_seconds(self) -> float:
        if self.dialect in (None, "sayso"):
            return 60
        if self.action.type == "prompt":
            return 30
        if self.dialect == "qwen":
            return 600 if self.action.type == "http" else 60
        return 30 if self.event in (HookEvent.USER_PROMPT_SUBMIT, HookEvent.SESSION_END) else 600

    @property
    def runs_once(self) -> bool:
        """Claude Code ignores `once` in a settings file, and Qwen Code on all but HTTP hooks."""
        is_ignored = self.dialect == "claude" or (
            self.dialect == "qwen" and self.action.type != "http"
        )
        return self.action.once and not is_ignored

    @property
    def may_redact(self) -> bool:
        """Whether it could replace a call's result."""
        action = self.action
        return self.event in RESULT_EVENTS and action.type != "prompt" and not action.in_background

    @property
    def blocks_on_failure(self) -> bool:
        """`onFailure` does not keep a run going, since the model cannot mend a hook."""
        asked = self.action.on_failure == "block" and self.event not in STOP_EVENTS
        return self.action.required or (asked and not self.action.in_background)

    @property
    def fails_closed(self) -> bool:
        """Whether its failure holds something back, and is more than a warning."""
        if self.blocks_on_failure:
            return True
        if self.action.on_failure == "continue" or self.action.in_background:
            return False
        guards = self.event in (HookEvent.PRE_TOOL_USE, HookEvent.PERMISSION_REQUEST)
        return guards or self.may_redact

    @property
    def label(self) -> str:
        action = self.action
        what = action.name or action.command or (action.url and "http") or "prompt"
        what = what if action.name else " ".join([what, *(action.args or ())])
        return f"The {self.event} hook `{shorten(' '.join(what.split()), 60)}` in {self.source}"

    def matches(self, name: str) -> bool:
        """Plain names match whole, so that `Edit` is not `MultiEdit`. Qwen Code's match a part."""
        if not re.fullmatch(r"[\w|, -]+", self.matcher):
            return is_found(self.matcher, name)
        listed = re.split(r"\s*[|,]\s*", self.matcher.strip())
        if self.dialect == "qwen" and name.islower():  # its ids, and not their aliases
            return any(entry and entry in name for entry in listed)
        return name in listed


@dataclass
class HookFile:
    hooks: list[Hook] = field(default_factory=list)
    errors: list[ConfigError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_off: bool = False
    lost_guard: str | None = None
    """Why a PreToolUse hook is left out."""

    @property
    def has_guards(self) -> bool:
        return bool(self.lost_guard) or any(h.event is HookEvent.PRE_TOOL_USE for h in self.hooks)

    def suspended(self) -> list[Hook]:
        """The hooks whose absence must not pass unseen, for when the project's trust has lapsed."""
        fault = "the project's files have changed since they were trusted"
        return [replace(hook, fault=fault) for hook in self.hooks if hook.fails_closed]


def read_hooks(document: Document, source: str, *, is_projects: bool = False) -> HookFile:
    """A hook with a mistake in it never runs, and is named in `errors`."""
    top = document.value if isinstance(document.value, dict) else {}
    file = HookFile(is_off=top.get("disableAllHooks") is True)
    folder = document.path.parent.name if is_projects else ""
    dialects: dict[str, Dialect] = {".claude": "claude", ".qwen": "qwen"}

    if not isinstance(block := top.get("hooks") or {}, dict):
        file.errors.append(document.error(("hooks",), "`hooks` is not a set of events", None))
        file.lost_guard = file.errors[0].problem
        return file

    dialect = dialects.get(folder)
    for name, groups in block.items():
        errors: list[ConfigError] = []
        ignored = file.warnings if dialect else None
        for matcher, written, place in _entries(document, name, groups, errors, ignored):
            fault: str | None = None
            try:
                if isinstance(written, ConfigError):
                    raise written
                known = _known_keys(Action, document, written, place, ignored)
                action = document.validate(Action, known, place)
                rule = _condition(document, action, place)
            except ConfigError as error:
                errors.append(error)
                action, rule, fault = _placeholder(written), None, error.problem
            its_dialect = action.dialect or dialect
            event = HookEvent(name)
            hook = Hook(event, matcher, action, rule, source, its_dialect, is_projects, fault)
            if not fault or hook.fails_closed:
                file.hooks.append(hook)
        file.errors += errors
        if errors and _may_mean_guard(name):
            file.lost_guard = errors[0].problem
    return file


def _known_keys(
    shape: type[Section], document: Document, written: Any, place: Place, ignored: list[str] | None
) -> Any:
    """`written` without its unknown keys, which are named in `ignored`. None keeps them.

    The other products add keys with most releases, and a new one must not switch a guard off.
    """
    if ignored is None or not isinstance(written, dict):
        return written
    known = {field.alias or name for name, field in shape.model_fields.items()}
    for key in written:
        if key not in known:
            problem = f"{quoted(key)} is not a known key, so it is ignored"
            ignored.append(document.error((*place, str(key)), problem, None).problem)
    return {key: value for key, value in written.items() if key in known}


def _placeholder(written: object) -> Action:
    """For a hook with a mistake in it: as much of it as decides what its failure does."""
    keys = written if isinstance(written, dict) else {}
    return Action.model_construct(
        type="prompt" if keys.get("type") in ("prompt", "agent") else "command",
        name=str(keys.get("name") or keys.get("command") or keys.get("type") or "unnamed"),
        required=keys.get("required") is True,
        on_failure=keys.get("onFailure"),
        is_async=keys.get("async") is True or keys.get("asyncRewake") is True,
    )


def _condition(document: Document, action: Action, place: Place) -> Rule | None:
    if action.condition is None:
        return None
    try:
        rule = parse_rule(action.condition, Policy.DENY, "a hook's condition")
    except Invalid as error:
        raise document.error((*place, "if"), error.problem, error.help) from None
    if rule.warning:
        raise document.error((*place, "if"), f"{quoted(rule.text)}: {rule.warning}", None)
    return rule


def _may_mean_guard(name: str) -> bool:
    """A slip of the keys, and not another product's event, such as PostToolBatch."""
    return SequenceMatcher(None, name.lower(), HookEvent.PRE_TOOL_USE.lower()).ratio() > 0.85


def _nearest_event(name: str) -> str:
    lowered = {event.lower(): event.value for event in HookEvent}
    return re.sub(r"\w+", lambda word: lowered.get(word[0], word[0]), suggest(name, lowered))


def _entries(
    document: Document,
    name: str,
    groups: object,
    errors: list[ConfigError],
    ignored: list[str] | None,
) -> Iterator[tuple[str, object, Place]]:
    """Each hook with its matcher. A group that cannot be read gives its error in a hook's place."""
    place: Place = ("hooks", name)
    if name not in list(HookEvent):
        problem = f"{quoted(name)} is not an event of Sayso's"
        errors.append(document.error(place, problem, _nearest_event(name)))
    elif isinstance(groups, list):
        for index, written in enumerate(groups):
            written = _known_keys(_Group, document, written, (*place, index), ignored)
            if isinstance(written, dict) and _matches_all(written.get("matcher")):
                written = {**written, "matcher": ""}
            try:
                group = document.validate(_Group, written, (*place, index))
            except ConfigError as error:
                yield "", error, (*place, index)  # which calls it was for is unknown
                continue
            for number, each in enumerate(group.hooks):
                yield group.matcher, each, (*place, index, "hooks", number)
    elif groups:
        help = "write it like [{matcher: bash, hooks: [{command: ./check.sh}]}]"
        yield "", document.error(place, f"`{name}` is not a list", help), place


def _matches_all(matcher: object) -> bool:
    return isinstance(matcher, str) and matcher.strip() == "*"
