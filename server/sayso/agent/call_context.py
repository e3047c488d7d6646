"""The context in which one call is evaluated and run. It is what a tool gets as `Context`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sqlmodel import col, update

from sayso.agent.active_run import ActiveRun
from sayso.agent.parallel_calls import ParallelCalls
from sayso.checkpoints.checkpoints import Checkpoint
from sayso.config.environment import Environment
from sayso.config.hook_events import HookEvent
from sayso.config.operator import OperatorConfig
from sayso.domain.grants import Grants
from sayso.domain.modes import Mode
from sayso.domain.paths import is_under
from sayso.domain.questions import Answer, Ask
from sayso.domain.stale_cards import preview_changes
from sayso.domain.statuses import CallStatus, DeferredTo
from sayso.domain.values import JsonObject, storable
from sayso.domain.verdicts import Policy, Preview
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.policy.decide import PolicyInput, decide
from sayso.policy.footprint import Footprint, Part, Target
from sayso.policy.rules import RuleKind
from sayso.policy.ruleset import Rules
from sayso.runs.questions import hold_question
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.store.database import Database
from sayso.store.tables import Call
from sayso.tools.base import ToolFailed, UndoGaps
from sayso.tools.customization.sources import Source
from sayso.tools.fs.workspace import Workspace
from sayso.tools.masking.mask import MaskedStream, Secrets

_AROUND_A_CALL = (HookEvent.PRE_TOOL_USE, HookEvent.POST_TOOL_USE)


@dataclass
class CallContext:
    """The run and the permissions around a call, and the answers to its cards."""

    run: ActiveRun
    call: Call
    """The stored call as it was when it reached the gate."""
    permissions: PermissionContext
    permission_loader: PermissionLoader
    secrets: Secrets = field(default_factory=Secrets)
    output: MaskedStream | None = None
    """Where a running call's output goes."""
    approved_preview: JsonObject | None = None
    """The preview that a person has allowed. Once the call is running, it is the latest one."""
    first_intent: JsonObject = field(default_factory=dict)
    """The `intent` with which the gate has marked the call `running`."""
    answer: Answer | None = None
    has_held_question: bool = False
    """Whether the tool has asked a question while it was running."""
    deferred_to: DeferredTo | None = None
    """Who the call now waits for, if its tool has just deferred it."""
    group: ParallelCalls | None = None
    """The read-only calls with which this one runs, if it does not run alone."""

    @classmethod
    async def load(cls, run: ActiveRun, call: Call, loader: PermissionLoader) -> "CallContext":
        """Read the rules as they are now, so that a new deny beats a card that was waiting."""
        run.permissions = await loader.for_run(run.row)
        return cls(run, call, run.permissions, loader)

    async def reload_permissions(self) -> None:
        self.permissions = await self.permission_loader.for_run(self.run.row)

    @property
    def is_first_pass(self) -> bool:
        """Whether the call reaches the gate for the first time, and not after a card or a crash."""
        return self.call.status is CallStatus.PENDING

    @property
    def has_nobody_to_ask(self) -> bool:
        return self.run.has_nobody_to_ask or self.rules.mode is Mode.DONT_ASK

    @property
    def workspace(self) -> Workspace:
        return self.permissions.workspace

    @property
    def config(self) -> OperatorConfig:
        return self.permissions.config

    @property
    def environment(self) -> Environment:
        return self.permissions.environment

    @property
    def rules(self) -> Rules:
        return self.permissions.rules

    @property
    def database(self) -> Database:
        return self.run.ledger.database

    @property
    def conversation_id(self) -> str:
        return self.call.conversation_id

    @property
    def call_id(self) -> str:
        return self.call.id

    @property
    def sandbox(self) -> Sandbox | NoSandbox:
        return self.permissions.sandbox

    @property
    def grants(self) -> Grants:
        return self.permissions.grants

    @property
    def sources(self) -> list[Source]:
        return self.permissions.sources

    def with_untrusted_content_guard(self, policy_input: PolicyInput) -> PolicyInput:
        return self.permissions.with_untrusted_content_guard(policy_input)

    async def undo_gaps(self) -> UndoGaps:
        return await self.permissions.undo_gaps()

    def protect_unsaved(self, checkpoint: Checkpoint) -> None:
        """Make what the checkpoint has no copy of read-only to this call's command."""
        permissions = self.permissions
        if isinstance(permissions.sandbox, Sandbox):
            paths = [*checkpoint.not_saved, *permissions.writable_outside(checkpoint.roots)]
            paths += _output_under_edit_rules(checkpoint, self.rules)
            sandbox = permissions.sandbox.with_unsaved(list(dict.fromkeys(paths)))
            self.permissions = replace(permissions, sandbox=sandbox)

    @property
    def approved_pins(self) -> Mapping[str, str] | None:
        return None if self.approved_preview is None else self.approved_preview.get("pins", {})

    async def intend(self, intent: JsonObject) -> None:
        saving = update(Call).where(col(Call.id) == self.call.id).values(intent=intent)
        await self.database.write(lambda session: session.exec(saving), exclusive=False)

    async def ask_and_wait(self, ask: Ask, seconds: float) -> Answer | None:
        if self.run.has_nobody_to_ask:
            return None
        self.has_held_question = True
        return await hold_question(self.run.ledger, self.call, ask, seconds)

    def print(self, text: str) -> None:
        if self.output:
            self.output.write(storable(text))

    def may_quote(self, file: Target) -> bool:
        tools = self.permissions.toolbox.built_in
        reader, own = tools["read_file"], tools[self.call.tool]
        # A hook that guards or redacts reads must not be passed by a call that it never sees.
        for hook in self.permissions.hooks:
            if hook.event not in _AROUND_A_CALL or not any(
                map(hook.matches, reader.names_for_hooks)
            ):
                continue
            if hook.condition or not any(map(hook.matches, own.names_for_hooks)):
                return False
        footprint = Footprint((Part(reads=[file]),), shows_content=True)
        arguments = {"path": self.call.arguments.get("path")}
        read = replace(reader.policy_input, footprint=footprint, arguments=arguments)
        return decide(read, self.rules).policy is Policy.AUTO

    def confirm(self, preview: Preview) -> None:
        if preview_changes(
            self.approved_preview, self.secrets.mask_preview(preview).stored(), partly=True
        ):
            problem = "What this call would do changed just as it was allowed, so nothing was done."
            raise ToolFailed(problem, "make the call again")


def _output_under_edit_rules(checkpoint: Checkpoint, rules: Rules) -> list[str]:
    """List the unsaved build output that an `Edit` ask or deny rule names. No review sees it."""
    patterns = (rule.path for rule in rules.of(RuleKind.EDIT, restricting=True) if rule.path)
    named = (start for pattern in patterns for start, _ in pattern.starts(rules.places))
    in_project = (path for path in named if is_under(path, checkpoint.root))
    return [
        path
        for path in in_project
        if os.path.exists(path) and checkpoint.state_of(os.path.realpath(path)) is None
    ]
