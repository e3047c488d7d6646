"""bash."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from sayso.config.sandbox import Host, SandboxConfig, exclusion_rule
from sayso.domain import limits
from sayso.domain.errors import Forbidden, SandboxFailed
from sayso.domain.modes import Effect
from sayso.domain.shapes import NonBlankText, Shape, quoted
from sayso.domain.values import shorten
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.footprint import Command, Footprint, Part
from sayso.policy.hosts import pattern_covers
from sayso.policy.shell.line import analyse_command_line
from sayso.sandbox.hints import Hints
from sayso.sandbox.profile import summary_pins
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.tools.base import Alias, BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.fs.workspace import Workspace
from sayso.tools.output import OutputCapture
from sayso.tools.process.env import command_environment
from sayso.tools.process.sandboxed import ProcessOutcome, run_sandboxed
from sayso.tools.process.script_pins import script_pins

_COMMAND_BYTES = 100_000  # Linux refuses a longer argument
OUTPUT_BYTES = limits.BLOB_CHARS - 10_000  # room for the notes after it


class BashArguments(Shape):
    command: NonBlankText
    timeout_s: float = Field(default=120, gt=0, le=3600)
    cwd: NonBlankText = Field(default=".", max_length=4096, description="A folder in the project.")
    allow_hosts: list[Host] = Field(
        default_factory=list,
        max_length=20,
        description="Hosts that the sandbox should let this command reach. Asks the user.",
    )
    unsandboxed: bool = Field(
        default=False, description="Run outside the sandbox, as a last resort. Asks the user."
    )


@dataclass(frozen=True)
class _Plan:
    folder: Path
    sandbox: Sandbox | NoSandbox
    workspace: Workspace
    """As the command sees it."""

    @classmethod
    async def of(cls, arguments: BashArguments, context: InspectContext) -> "_Plan":
        workspace, sandbox, config = context.workspace, context.sandbox, context.config.sandbox
        if not (folder := workspace.resolve(arguments.cwd)).is_dir():
            raise ToolFailed(f"cwd {quoted(arguments.cwd)} is not a folder.")
        plan = cls(folder, sandbox, workspace)

        if arguments.unsandboxed and not config.allow_unsandboxed_commands:
            raise Forbidden("sayso.yaml forbids commands outside the sandbox.")
        if isinstance(sandbox, NoSandbox):
            if sandbox.is_required:
                raise Forbidden(f"The sandbox does not work: {sandbox.why}.", sandbox.help)
            return plan
        is_admin = sandbox.profile.is_admin
        if arguments.unsandboxed and not is_admin:
            raise Forbidden("Only an administrator's commands can leave the sandbox.")
        if arguments.unsandboxed:
            return replace(plan, sandbox=NoSandbox("the call asks to leave the sandbox"))
        has_exclusions = is_admin and config.excluded_commands
        if has_exclusions and _is_excluded((await plan.analyse(arguments)).parts, config):
            return replace(plan, sandbox=NoSandbox("sayso.yaml lists it in excludedCommands"))

        if arguments.allow_hosts and sandbox.profile.network == "closed":
            raise Forbidden("sayso.yaml keeps the sandbox's network closed.")
        for host in arguments.allow_hosts:
            if any(pattern_covers(denied, host) for denied in sandbox.profile.denied_hosts):
                raise Forbidden(f"The host {quoted(host)} is denied.")
        sandbox = sandbox.with_allowed_hosts(arguments.allow_hosts)
        return cls(folder, sandbox, replace(workspace, sandbox=sandbox))

    async def analyse(self, arguments: BashArguments) -> Footprint:
        return await asyncio.to_thread(
            analyse_command_line, arguments.command, str(self.folder), self.workspace
        )


def _is_excluded(parts: Sequence[Part], config: SandboxConfig) -> bool:
    """One listed command must not take the rest of its line out of the sandbox with it."""
    rules = [exclusion_rule(text) for text in config.excluded_commands]

    def is_listed(command: Command) -> bool:
        return any(len(r.segments) == 1 and r.segments[0].allows(command) for r in rules)

    commands = [part.command or Command() for part in parts]
    return any(map(is_listed, commands)) and all(
        not (part.redirect_writes or command.opaque)
        and (is_listed(command) or (command.neutral and not (part.reads or part.writes)))
        for part, command in zip(parts, commands, strict=True)
    )


class Bash(BuiltIn[BashArguments]):
    name = "bash"
    description = (
        "Run a bash command in the project, and get its output and exit code. Each call is a new "
        "shell with no input, and whatever it leaves running is ended when it returns."
    )
    shape = BashArguments
    policy = Policy.ASK
    effect = Effect.SHELL
    needs_project = True
    main_argument = "command"
    claude_alias = Alias(
        ["Bash"], {"timeout_s": "timeout", "unsandboxed": "dangerouslyDisableSandbox"}
    )
    qwen_alias = Alias(["run_shell_command", "Shell"], {"timeout_s": "timeout", "cwd": "directory"})
    rule_aliases = ("ShellTool",)

    async def footprint(self, arguments: BashArguments, context: InspectContext) -> Footprint:
        if len(arguments.command.encode()) > _COMMAND_BYTES:
            raise ToolFailed("The command is over 100 KB.", "write it to a file, and run that")
        plan, config = await _Plan.of(arguments, context), context.config.sandbox
        footprint = await plan.analyse(arguments)
        leaves = ("It asks to run outside the sandbox.",) * arguments.unsandboxed
        holds = isinstance(plan.sandbox, Sandbox) and plan.sandbox.backend.guards_project(config)
        profile = plan.sandbox.profile if isinstance(plan.sandbox, Sandbox) else None
        sends_data = not profile or profile.network == "open"
        sends_data |= bool(profile and profile.network == "domains" and profile.allowed_hosts)
        hosts = [
            *(h or "a host" for part in footprint.parts for h in part.hosts),
            *arguments.allow_hosts,
        ]
        return replace(
            footprint,
            sends_data=sends_data,
            outside_source=f"a command that reached {hosts[0]}" if sends_data and hosts else None,
            ask_reasons=(*footprint.ask_reasons, *leaves),
            requested_hosts=tuple(arguments.allow_hosts),
            contained=holds and config.auto_allow_bash_if_sandboxed,
        )

    async def preview(self, arguments: BashArguments, context: Context) -> Preview:
        plan = await _Plan.of(arguments, context)
        parts, sandbox, folder = (
            (await plan.analyse(arguments)).parts,
            plan.sandbox,
            str(plan.folder),
        )
        scripts = await asyncio.to_thread(script_pins, parts, plan.workspace)
        facts = {"Folder": folder}
        pins = {f"Folder {arguments.cwd}": folder, **scripts}

        if isinstance(sandbox, NoSandbox):
            facts["Sandbox"] = f"None: {sandbox.why}."
            pins["Sandbox"] = "none"
            warnings = ["This command is not sandboxed. It runs with the server's rights."]
        else:
            backend, summary = sandbox.backend, sandbox.profile.summary()
            facts["Sandbox"] = f"{backend.name}. It can write {summary['Writes']}."
            facts["Network"] = summary["Network"]
            pins |= {"Sandbox": backend.name} | summary_pins(summary)
            config = context.config.sandbox
            warnings = [] if backend.guards_project(config) else backend.gaps(config)[:1]
            warnings += sandbox.profile.warnings

        lists = {
            "Commands": [shorten(part.text, 300) for part in parts],
            "Held as they are now": [name.removeprefix("Script ") for name in scripts],
        }
        return Preview(facts, pins=pins, lists=lists, warnings=warnings)

    async def run(self, arguments: BashArguments, context: Context) -> Result:
        plan, output = (
            await _Plan.of(arguments, context),
            OutputCapture(OUTPUT_BYTES, context.print),
        )
        env = command_environment(context.environment.variables, context.config.shell.pass_env)
        argv, seconds = ["bash", "-c", "--", arguments.command], arguments.timeout_s
        with explained(output):
            ended = await run_sandboxed(plan.sandbox, argv, plan.folder, env, seconds, output)
        if isinstance(plan.sandbox, Sandbox) and not ended.was_refused:
            hints = Hints(plan.sandbox, ended.layout, str(plan.folder))
            ended.notes.extend(hints.about(arguments.command, output.text, ended.code))
        return result_of(ended, output.text, seconds)


@contextlib.contextmanager
def explained(output: OutputCapture) -> Iterator[None]:
    """What a sandbox prints as it fails is the only clue to why."""
    try:
        yield
    except SandboxFailed as error:
        raise ToolFailed(f"{error.problem}\n{output.text}".strip(), error.help) from None


def result_of(ended: ProcessOutcome, printed: str, seconds: float) -> Result:
    code, notes = ended.code, [*ended.notes]
    if code is None:
        notes.append(f"Timed out after {seconds:g} s, and was ended.")
    elif code:
        notes.append(f"Exit code {code}." if code > 0 else f"Ended by signal {-code}.")
    elif not notes:
        return Result(printed if printed.strip() else "[No output. Exit code 0.]")
    lines = [printed.rstrip(), *(f"[{note}]" for note in notes)]
    return Result("\n".join(lines).lstrip("\n"), is_error=code != 0 or ended.was_refused)
