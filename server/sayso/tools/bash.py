"""The bash tool, which runs a command in the sandbox unless it is allowed to leave it."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from sayso.config.sandbox import Host, SandboxConfig, exclusion_rule
from sayso.domain import limits
from sayso.domain.errors import Forbidden, SandboxFailed
from sayso.domain.modes import Effect
from sayso.domain.shapes import NonBlankText, Shape, Text, quoted
from sayso.domain.values import JsonObject, pluralize, shorten
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.containment import reviews_commands
from sayso.policy.footprint import Command, Footprint, Part
from sayso.policy.hosts import pattern_covers
from sayso.policy.shell.line import analyse_command_line
from sayso.sandbox.hints import Hints
from sayso.sandbox.private_hosts import private_host_warnings
from sayso.sandbox.profile import summary_pins
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.store.database import Database
from sayso.tools.background import ProcessBackend, ProcessRequest, no_process_backend
from sayso.tools.base import Alias, BuiltIn, Context, InspectContext, Result, ToolFailed, UndoGaps
from sayso.tools.fs.threads import run_to_completion
from sayso.tools.fs.workspace import Workspace
from sayso.tools.output import OutputCapture
from sayso.tools.process.env import shell_environment
from sayso.tools.process.sandboxed import ProcessOutcome, run_sandboxed
from sayso.tools.process.script_pins import script_pins
from sayso.tools.process.working_folder import ROOT, folder_report, kept_folder, with_next_folder

_MAX_COMMAND_BYTES = 100_000  # Linux refuses a longer argument
_SHELL = ("bash", "-c", "--")
_MAX_LISTED = 20
_FIRST_OUTPUT_SECONDS = 2
_MAX_OUTPUT_BYTES = limits.BLOB_CHARS - 10_000  # room for the notes after it


class BashArguments(Shape):
    command: NonBlankText
    description: Text = Field(
        default="", description="What the command is for, in a few plain words for the user."
    )
    timeout_s: float = Field(default=120, gt=0, le=3600)
    background: bool = Field(
        default=False,
        description=(
            "Leave it running with no timeout, as for a server or a watcher, and get its process "
            "id. Do not add `&`. Your later commands reach its ports on localhost. The user can "
            "open each port with its Preview button, where the page reaches only that port and "
            "the hosts that all commands may reach. "
            "Do not use it for git."
        ),
    )
    cwd: NonBlankText = Field(
        default=ROOT,
        max_length=4096,
        description="Another folder for this call, from the project's root.",
    )
    allow_hosts: list[Host] = Field(
        default_factory=list,
        max_length=20,
        description=(
            "Every host that this command needs. Name them on the first try, as for an install, "
            "since the sandbox refuses all others. Asks the user about any not yet allowed."
        ),
    )
    unsandboxed: bool = Field(
        default=False, description="Run outside the sandbox, as a last resort. Asks the user."
    )
    without_undo: bool = Field(
        default=False, description="Only if a result tells you to set it. Asks the user."
    )


@dataclass(frozen=True)
class _Plan:
    """Where a command will run: its folder, its sandbox, and the workspace as it sees that."""

    folder: Path
    sandbox: Sandbox | NoSandbox
    workspace: Workspace

    @classmethod
    async def of(cls, arguments: BashArguments, context: InspectContext) -> "_Plan":
        """Raises Forbidden if the call asks for more than the config or its user allows."""
        workspace, sandbox, config = context.workspace, context.sandbox, context.config.sandbox
        folder = workspace.resolve(arguments.cwd)
        if not folder.is_dir():
            raise ToolFailed(
                f"cwd {quoted(arguments.cwd)} is not a folder.", "give another `cwd`, such as `.`"
            )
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
    """Whether the line runs outside the sandbox because of `excludedCommands`.

    Every other part must be harmless, or one listed command would take its whole line out.
    """
    rules = [exclusion_rule(text) for text in config.excluded_commands]

    def is_listed(command: Command) -> bool:
        return any(len(r.segments) == 1 and r.segments[0].allows(command) for r in rules)

    commands = [part.command or Command() for part in parts]
    return any(map(is_listed, commands)) and all(
        not (part.redirect_writes or command.opaque)
        and (is_listed(command) or (command.neutral and not (part.reads or part.writes)))
        for part, command in zip(parts, commands, strict=True)
    )


def _beyond_allowed_domains(hosts: Sequence[str], config: SandboxConfig) -> tuple[str, ...]:
    """Leave out the hosts that every command can reach, since naming one asks for nothing."""
    allowed = config.network.allowed_domains
    return tuple(host for host in hosts if not any(pattern_covers(each, host) for each in allowed))


def _can_send_data(sandbox: Sandbox | NoSandbox) -> bool:
    if isinstance(sandbox, NoSandbox):
        return True
    profile = sandbox.profile
    return profile.network == "open" or (
        profile.network == "domains" and bool(profile.allowed_hosts)
    )


async def _with_containment(
    footprint: Footprint, sandbox: Sandbox | NoSandbox, context: InspectContext
) -> Footprint:
    """Add whether the command's changes will be reviewed, and whether that can replace a card."""
    if not reviews_commands(context.rules):
        return footprint
    if isinstance(sandbox, NoSandbox):
        return replace(footprint, why_not_contained=f"it is not sandboxed, since {sandbox.why}")
    if problem := (await context.undo_gaps()).problem:
        return replace(
            footprint, why_not_contained=f"it could not be undone. {problem.rstrip('.')}"
        )

    why = None
    if not sandbox.backend.guards_project(context.config.sandbox):
        why = f"{sandbox.backend.name} cannot keep git's hooks and the project's settings read-only"
    is_open = sandbox.profile.network == "open"
    return replace(footprint, reviewed=True, why_not_contained=why, has_open_network=is_open)


def _describe_undo(gaps: UndoGaps, sandbox: Sandbox | NoSandbox) -> str | None:
    """Say what undo does not cover, or return None if it covers all that the command can write."""
    if gaps.problem:
        return f"Its changes cannot be undone. {gaps.problem}"
    if isinstance(sandbox, NoSandbox):
        return "Changes outside the project cannot be undone."
    if gaps.paths:
        return f"Undo has no copy of {pluralize(len(gaps.paths), 'path')} that it can change."
    return None


def _left_running_note(names: Sequence[str]) -> str:
    listed = shorten(", ".join(dict.fromkeys(names)), 200)
    return (
        f"The command left processes running, which were ended with it: {listed}. To keep a "
        "server or a watcher running, call again with background: true, and with no `&`."
    )


class Bash(BuiltIn[BashArguments]):
    """Runs one command line in a new shell."""

    name = "bash"
    description = (
        "Run a bash command in the project, and get its output and exit code. Each call is a new "
        "shell with no input, which starts where the last `cd` left off. Variables are not kept, "
        "and whatever it leaves running is ended when it returns."
    )
    shape = BashArguments
    policy = Policy.ASK
    effect = Effect.SHELL
    needs_project = True
    main_argument = "command"
    claude_alias = Alias(
        ["Bash"],
        {
            "timeout_s": "timeout",
            "unsandboxed": "dangerouslyDisableSandbox",
            "background": "run_in_background",
        },
    )
    qwen_alias = Alias(
        ["run_shell_command", "Shell"],
        {"timeout_s": "timeout", "cwd": "directory", "background": "is_background"},
    )
    rule_aliases = ("ShellTool",)
    kept_arguments = ("cwd",)

    def __init__(self, processes: Callable[[], ProcessBackend] = no_process_backend) -> None:
        self._processes = processes

    @property
    def usage_hint(self) -> str:
        return "For a server or a watcher, set `background` and add no `&`."

    async def complete(
        self, arguments: JsonObject, database: Database, conversation_id: str
    ) -> JsonObject:
        if arguments.get("cwd") not in (None, ""):
            return arguments
        folder = await kept_folder(database, conversation_id)
        return arguments if folder == ROOT else arguments | {"cwd": folder}

    async def footprint(self, arguments: BashArguments, context: InspectContext) -> Footprint:
        if len(arguments.command.encode()) > _MAX_COMMAND_BYTES:
            raise ToolFailed("The command is over 100 KB.", "write it to a file, and run that")
        plan = await _Plan.of(arguments, context)
        footprint = await plan.analyse(arguments)

        ask_reasons = footprint.ask_reasons
        if arguments.unsandboxed:
            ask_reasons += ("It asks to run outside the sandbox.",)
        footprint = await _with_containment(footprint, plan.sandbox, context)
        if arguments.without_undo and footprint.reviewed:
            ask_reasons += ("It asks to change files that undo has no copy of.",)
        sends_data = _can_send_data(plan.sandbox)
        hosts = [host or "a host" for part in footprint.parts for host in part.hosts]
        hosts += arguments.allow_hosts
        return replace(
            footprint,
            uses_git_view=isinstance(plan.sandbox, Sandbox) and bool(plan.sandbox.profile.git_view),
            sends_data=sends_data,
            outside_source=f"a command that reached {hosts[0]}" if sends_data and hosts else None,
            ask_reasons=ask_reasons,
            requested_hosts=_beyond_allowed_domains(arguments.allow_hosts, context.config.sandbox),
        )

    async def preview(self, arguments: BashArguments, context: Context) -> Preview:
        plan = await _Plan.of(arguments, context)
        sandbox, folder = plan.sandbox, str(plan.folder)
        parts = (await plan.analyse(arguments)).parts
        scripts = await asyncio.to_thread(script_pins, parts, plan.workspace)
        is_linked = folder != os.path.normpath(plan.workspace.written(arguments.cwd))
        facts = {"Folder": f"{folder} (through a link)" if is_linked else folder}
        if arguments.background:
            facts["Runs"] = "In the background, with no time limit, until it is stopped."
        pins = {f"Folder {arguments.cwd}": folder, **scripts}

        if isinstance(sandbox, NoSandbox):
            facts["Sandbox"] = f"None: {sandbox.why}."
            pins["Sandbox"] = "none"
            warnings = ["This command is not sandboxed. It runs with the server's rights."]
            if sandbox.offer:
                facts["Sandbox"] += f" To get one, {sandbox.offer}."
        else:
            backend, summary = sandbox.backend, sandbox.profile.summary()
            facts["Sandbox"] = f"{backend.name}. It can write {summary['Writes']}."
            facts["Network"] = summary["Network"]
            pins |= {"Sandbox": backend.name} | summary_pins(summary)
            config = context.config.sandbox
            if resources := backend.limits(config):
                facts["Container"] = pins["Sandbox, container"] = resources
            warnings = [] if backend.guards_project(config) else backend.gaps(config)[:1]
            warnings += sandbox.profile.warnings
            warnings += await private_host_warnings(sandbox.profile)

        gaps = await context.undo_gaps()
        if undo := _describe_undo(gaps, sandbox):
            facts["Undo"] = undo
        uncovered = [context.rules.places.from_root(path) or path for path in gaps.paths]
        if (more := len(uncovered) - _MAX_LISTED) > 0:
            uncovered[_MAX_LISTED:] = [f"and {more:,} more"]

        lists = {
            "Commands": [shorten(part.text, 300) for part in parts],
            "Held as they are now": [name.removeprefix("Script ") for name in scripts],
            "Not covered by undo": uncovered,
        }
        return Preview(facts, pins=pins, lists=lists, warnings=warnings)

    async def run(self, arguments: BashArguments, context: Context) -> Result:
        plan = await _Plan.of(arguments, context)
        if arguments.background:
            argv = [*_SHELL, arguments.command]
            env = shell_environment(context.environment.variables, context.config.shell.pass_env)
            wait = min(arguments.timeout_s, _FIRST_OUTPUT_SECONDS)
            request = ProcessRequest(arguments.command, argv, plan.sandbox, plan.folder, env, wait)
            return await self._processes().start(request, context)
        with folder_report(arguments.command) as report:
            outcome, printed = await run_command(
                plan.sandbox,
                [*_SHELL, report.prefix + arguments.command],
                plan.folder,
                arguments.timeout_s,
                context,
                inherited=report.descriptors,
            )
        printed = printed.replace(report.prefix, "")  # A syntax error quotes the whole line.
        if isinstance(plan.sandbox, Sandbox) and not outcome.was_refused:
            hints = Hints(plan.sandbox, outcome.layout, str(plan.folder))
            outcome.notes.extend(hints.about(arguments.command, printed, outcome.code))
        if outcome.left_running:
            outcome.notes.append(_left_running_note(outcome.left_running))
        result = command_result(outcome, printed, arguments.timeout_s)
        # The command has ended, so a Stop must not lose its result.
        return await run_to_completion(with_next_folder(result, report, arguments.cwd, context))


async def run_command(
    sandbox: Sandbox | NoSandbox,
    argv: Sequence[str],
    folder: Path,
    seconds: float,
    context: Context,
    *,
    extra_env: dict[str, str] | None = None,
    stdin: bytes | None = None,
    inherited: Sequence[int] = (),
) -> tuple[ProcessOutcome, str]:
    """Run a call's program and stream its output. Returns how it ended and what it printed."""
    env = shell_environment(context.environment.variables, context.config.shell.pass_env)
    env |= extra_env or {}
    output = OutputCapture(_MAX_OUTPUT_BYTES, context.print)
    try:
        outcome = await run_sandboxed(
            sandbox, argv, folder, env, seconds, output, given=stdin, inherited=inherited
        )
    except SandboxFailed as error:
        # What the sandbox printed is the only clue to why it failed.
        raise ToolFailed(f"{error.problem}\n{output.text}".strip(), error.help) from None
    return outcome, output.text


def command_result(outcome: ProcessOutcome, printed: str, seconds: float) -> Result:
    """Build the model's result: the output, then the sandbox's notes and the exit status."""
    code, notes = outcome.code, [*outcome.notes]
    if code is None:
        notes.append(f"Timed out after {seconds:g} s, and was ended.")
    elif code:
        notes.append(f"Exit code {code}." if code > 0 else f"Ended by signal {-code}.")
    elif not notes:
        return Result(printed if printed.strip() else "[No output. Exit code 0.]")
    lines = [printed.rstrip(), *(f"[{note}]" for note in notes)]
    return Result("\n".join(lines).lstrip("\n"), is_error=code != 0 or outcome.was_refused)
