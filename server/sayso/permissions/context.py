"""The permission context, by which the gate, policy checks and backtests decide calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sayso.checkpoints.checkpoints import Checkpoints, Coverage
from sayso.config.environment import Environment
from sayso.config.hook_events import HookEvent
from sayso.config.hooks import Hook
from sayso.config.operator import OperatorConfig
from sayso.domain.errors import Forbidden, Invalid, NotFound, SaysoError, suggest
from sayso.domain.grants import Grants
from sayso.domain.modes import Effect
from sayso.domain.paths import is_under
from sayso.domain.settings import Settings, tool_name_help
from sayso.domain.shapes import quoted
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Verdict
from sayso.extensions.installed import ExtensionSet
from sayso.policy.containment import reviews_commands
from sayso.policy.decide import PolicyInput, decide, is_tool_denied
from sayso.policy.footprint import Footprint
from sayso.policy.proposals import propose_rules
from sayso.policy.ruleset import Rules
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.store.checkouts import Checkout
from sayso.tools.base import Tool, ToolFailed, UndoGaps
from sayso.tools.customization.sources import Source, find_sources
from sayso.tools.fs.text_files import read_resolved
from sayso.tools.fs.workspace import Workspace
from sayso.tools.masking.finder import SecretFinder
from sayso.tools.masking.mask import Secrets, masks_in
from sayso.tools.process.env import command_environment
from sayso.tools.registry import Toolbox

T = TypeVar("T", bound=Tool[Any])

_UNTRUSTED_CONTENT = (
    "This conversation has read outside content, this call can send data out, and "
    "`untrusted_content` is set to ask."
)
_MAY_WRITE_FILES = (Effect.EDIT, Effect.SHELL, Effect.MCP, Effect.CLIENT, Effect.JOB)
_NO_PROJECT = NoSandbox("there is no project")


@dataclass(frozen=True)
class PermissionContext:
    """A conversation's rules, tools, folder, sandbox and hooks at one moment."""

    settings: Settings
    rules: Rules
    toolbox: Toolbox
    folder: Workspace | None
    config: OperatorConfig
    environment: Environment
    secret_finder: SecretFinder
    checkpoints: Checkpoints
    grants: Grants
    """What the conversation's owner may use of the server's credentials."""
    is_admin: bool = False
    """Whether the conversation's owner is an administrator."""
    sandbox: Sandbox | NoSandbox = _NO_PROJECT
    checkout: Checkout | None = None
    """The project's own folder, and the worktree if `folder` is one."""
    hooks: tuple[Hook, ...] = ()
    """The project's hooks come first, so that the operator's see what they have rewritten."""
    extensions: ExtensionSet = field(default_factory=ExtensionSet)
    conversation_id: str | None = None
    lane: str | None = None
    """The job's lane, if the conversation is a job."""
    fetched_hosts: frozenset[str] | None = None
    """The hosts fetched so far. It is None until the `untrusted_content` guard is triggered."""
    why_address_asks: Callable[[str], Awaitable[str | None]] | None = None
    """A function that returns the reason, if any, for which `web_fetch` must ask for a URL."""
    why_query_asks: Callable[[str], Awaitable[str | None]] | None = None
    """The same for `web_search` and a query."""
    stored_settings: JsonObject | None = None
    """The conversation's settings at the time of loading, so that the gate can notice a change."""
    warnings: tuple[str, ...] = ()
    """Notices to show at the start of every run."""
    one_time_notices: tuple[str, ...] = ()
    """Notices to show only in a conversation's first run."""
    coverages: dict[tuple[str, ...], Coverage] = field(default_factory=dict, compare=False)
    """A cache by saved folders. Until a project's first save, finding its coverage takes a scan."""

    @property
    def workspace(self) -> Workspace:
        if self.folder is None:
            raise ToolFailed("This conversation has no project.")
        return self.folder

    @property
    def sources(self) -> list[Source]:
        """The places that the conversation's instructions, skills and commands come from."""
        return find_sources(
            self.environment,
            self.folder,
            # A job that has no tool for reading still gets the project's instructions.
            replace(self.rules, limits=()) if self.rules.limits else self.rules,
            self.extensions.active,
            is_admin=self.is_admin,
        )

    @property
    def saved_folders(self) -> Sequence[str]:
        """The folders outside the project that are saved with it before a command.

        `allowWrite` often names large caches, so it is saved only where a review depends on that.
        """
        if isinstance(self.sandbox, Sandbox) and reviews_commands(self.rules):
            return self.sandbox.profile.writable
        return self.rules.operator_folders

    def writable_outside(self, saved: Sequence[str]) -> list[str]:
        """List the sandbox's writable paths that are in none of the `saved` folders."""
        writable = self.sandbox.profile.writable if isinstance(self.sandbox, Sandbox) else []
        return [path for path in writable if not is_under(path, *saved)]

    async def undo_gaps(self) -> UndoGaps:
        root = str(self.workspace.root)
        folders = tuple(self.saved_folders)
        if folders not in self.coverages:
            self.coverages[folders] = await self.checkpoints.coverage(root, folders)
        coverage = self.coverages[folders]
        if coverage.problem:
            return UndoGaps(coverage.problem.problem)
        outside = self.writable_outside([root, *folders])
        return UndoGaps(paths=[*coverage.not_saved, *outside])

    async def find_secrets(self) -> Secrets:
        """Find the credentials that the project holds now, and those that commands are given."""
        if self.folder is None:
            return Secrets()
        variables = command_environment(self.environment.variables, self.config.shell.pass_env)
        ordinary = command_environment(self.environment.variables, [])
        passed = {name: value for name, value in variables.items() if name not in ordinary}
        return await asyncio.to_thread(self.secret_finder.find, self.folder, self.rules, passed)

    async def _find_copied_mask(self, tool: Tool[Any], arguments: JsonObject) -> str | None:
        """Return the first secret's mask in the arguments that the edited file does not hold."""
        masks = masks_in(arguments)
        file_text = ""
        if masks and tool.effect is Effect.EDIT and "path" in arguments:
            with suppress(OSError, SaysoError):
                path = self.workspace.resolve(arguments["path"])
                content = await asyncio.to_thread(read_resolved, path)
                text = content.decode(errors="replace")
                # In a file that also holds a credential, the mask could stand for either.
                secrets = await self.find_secrets()
                if await asyncio.to_thread(secrets.mask, text) == text:
                    file_text = text
        return next((mask for mask in masks if mask not in file_text), None)

    @property
    def guards_untrusted_content(self) -> bool:
        return "ask" in (self.settings.untrusted_content, self.config.untrusted_content)

    def has_hooks(self, event: HookEvent) -> bool:
        return any(hook.event is event for hook in self.hooks)

    @property
    def has_stop_hooks(self) -> bool:
        return self.has_hooks(HookEvent.SUBAGENT_STOP if self.lane else HookEvent.STOP)

    def tool_verdicts(self, tools: Iterable[T]) -> list[tuple[T, Verdict]]:
        """Pair each tool with the verdict on the tool as a whole."""
        return [(tool, decide(tool.policy_input, self.rules)) for tool in tools]

    def offered_tools(self) -> list[Tool[Any]]:
        """List the model's tools. The mode has no say, so that changing it keeps the cache."""
        return [
            tool
            for tool in self.toolbox.available()
            if not is_tool_denied(tool.policy_input, self.rules)
        ]

    async def inspect(self, tool: Tool[Any], arguments: JsonObject, parsed: object) -> PolicyInput:
        """Work out what a call would read, write and reach, as input for the policy."""
        arguments = tool.repair(arguments)
        call = replace(tool.policy_input, arguments=arguments)
        if tool.effect in _MAY_WRITE_FILES and (
            mask := await self._find_copied_mask(tool, arguments)
        ):
            problem = f"{quoted(mask)} stands for a secret, and must not be written in its place."
            raise ToolFailed(problem, "change only the text around it, or read it from a variable")
        try:
            footprint = await tool.footprint(parsed, self)
        except Forbidden as refusal:
            return replace(call, refusal=str(refusal))
        except ToolFailed:
            if is_tool_denied(call, self.rules):  # The deny is the better explanation.
                return call
            raise

        if tool.effect is Effect.FETCH:
            footprint = replace(
                footprint, ask_unless_allowed=await self._why_it_may_leak(footprint)
            )
        ask_reasons = (*call.footprint.ask_reasons, *footprint.ask_reasons)
        footprint = replace(footprint, ask_reasons=ask_reasons)
        call = replace(
            call, arguments=arguments | dict(footprint.implied_arguments), footprint=footprint
        )
        return self.with_untrusted_content_guard(call)

    async def _why_it_may_leak(self, footprint: Footprint) -> str | None:
        """Return the search guard's or the fetch guard's reason to ask, if it has one."""
        if footprint.search_query is not None:
            guard, text = self.why_query_asks, footprint.search_query
        else:
            guard, text = self.why_address_asks, footprint.outside_source or ""
        return await guard(text) if guard and text else footprint.ask_unless_allowed

    def with_untrusted_content_guard(self, call: PolicyInput) -> PolicyInput:
        """Make a call that can send data out ask, if `untrusted_content` calls for that."""
        footprint = call.footprint
        if self.fetched_hosts is None or not (footprint.sends_data or call.effect is Effect.MCP):
            return call
        hosts = [host for part in footprint.parts for host in part.hosts]
        if call.effect is Effect.FETCH and hosts and self.fetched_hosts.issuperset(hosts):
            return call
        ask_reasons = (*footprint.ask_reasons, _UNTRUSTED_CONTENT)
        return replace(call, footprint=replace(footprint, ask_reasons=ask_reasons))

    async def inspect_unstored(self, name: str, arguments: JsonObject) -> PolicyInput:
        """Inspect a call that is not going to run. This asks no MCP server, and raises Invalid."""
        try:
            if tool := self.toolbox.find_cached(name):
                return await self.inspect(tool, arguments, tool.parse(arguments))
        except (ToolFailed, NotFound) as error:
            raise Invalid(error.problem, error.help, code=error.code) from None
        if "*" in name or tool_name_help(name, ()):
            raise Invalid(f"There is no tool {quoted(name)}.", suggest(name, self.toolbox.built_in))
        call = replace(self.toolbox.policy_input_for_unlisted(name), arguments=arguments)
        return self.with_untrusted_content_guard(call)

    async def check(self, name: str, arguments: JsonObject) -> tuple[Verdict, list[str]]:
        """Return the verdict that a call would get, and the rules that its card would propose."""
        call = await self.inspect_unstored(name, arguments)
        return await asyncio.to_thread(
            lambda: (decide(call, self.rules), propose_rules(call, self.rules))
        )
