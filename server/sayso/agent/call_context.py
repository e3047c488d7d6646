"""What the gate hands to a tool for one call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlmodel import col, update

from sayso.agent.active_run import ActiveRun
from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.domain.grants import Grants
from sayso.domain.questions import Answer, Ask
from sayso.domain.values import JsonObject, storable
from sayso.domain.verdicts import Preview, what_changed
from sayso.permissions.context import PermissionContext
from sayso.policy.decide import PolicyInput
from sayso.policy.ruleset import Rules
from sayso.runs.questions import hold_question
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.store.database import Database
from sayso.store.tables import Call
from sayso.tools.base import ToolFailed
from sayso.tools.fs.workspace import Workspace
from sayso.tools.masking.mask import MaskedStream, Secrets


@dataclass
class CallContext:
    run: ActiveRun
    call: Call
    """As it was before the gate judged it."""
    permissions: PermissionContext
    secrets: Secrets = field(default_factory=Secrets)
    output: MaskedStream | None = None
    """Where a running call's output goes."""
    shown: JsonObject | None = None
    """The preview that a person has allowed. Once the gate admits the call, the latest one."""
    answer: Answer | None = None
    has_held: bool = False
    asks: bool = False
    """It has put a question, and waits for the answer."""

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

    def with_untrusted_content_guard(self, policy_input: PolicyInput) -> PolicyInput:
        return self.permissions.with_untrusted_content_guard(policy_input)

    @property
    def allowed(self) -> Mapping[str, str] | None:
        return None if self.shown is None else self.shown.get("pins", {})

    async def intend(self, intent: JsonObject) -> None:
        saving = update(Call).where(col(Call.id) == self.call.id).values(intent=intent)
        await self.database.write(lambda session: session.exec(saving), alone=False)

    async def hold(self, ask: Ask, seconds: float) -> Answer | None:
        if self.run.has_nobody_to_ask:
            return None
        self.has_held = True
        return await hold_question(self.run.ledger, self.call, ask, seconds)

    def print(self, text: str) -> None:
        if self.output:
            self.output.write(storable(text))

    def confirm(self, preview: Preview) -> None:
        if what_changed(self.shown, self.secrets.mask_preview(preview).stored(), partly=True):
            problem = "What this call would do changed just as it was allowed, so nothing was done."
            raise ToolFailed(problem, "make the call again")
