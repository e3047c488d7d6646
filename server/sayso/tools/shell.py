"""bash."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from pydantic import Field

from sayso.domain import limits
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape, Words, quoted
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.parts import Touches
from sayso.policy.shell.line import analyse
from sayso.tools.base import BuiltIn, Context, Result, Sight, ToolFailed
from sayso.tools.output import Capture
from sayso.tools.process import run_process

# A list of what may pass, because a secret can have any name.
_ORDINARY = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "TMPDIR"),
    *("XDG_*_HOME", "XDG_*_DIRS", "SSL_CERT_FILE", "SSL_CERT_DIR", "*_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "*_PROXY", "*_proxy"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    *("PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "GOPATH", "GOROOT", "CARGO_HOME", "RUSTUP_HOME"),
)
_COMMAND_BYTES = 100_000  # Linux refuses a longer argument
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_EDITOR": "false", "GIT_TERMINAL_PROMPT": "0"}


def without_own_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in variables.items() if not k.startswith(("ANTHROPIC_", "SAYSO_"))}


def command_environment(variables: Mapping[str, str], also: Iterable[str]) -> dict[str, str]:
    def matches(name: str, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    return _UNATTENDED | {
        name: value
        for name, value in without_own_secrets(variables).items()
        if matches(name, also) or (matches(name, _ORDINARY) and not _holds_login(name, value))
    }


def _holds_login(name: str, value: str) -> bool:
    return name.lower().endswith("_proxy") and "@" in value


class BashArguments(Shape):
    command: Words
    timeout_s: float = Field(default=120, gt=0, le=3600)
    cwd: Words = Field(default=".", max_length=4096, description="A folder in the project.")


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

    async def touches(self, arguments: BashArguments, context: Sight) -> Touches:
        if len(arguments.command.encode()) > _COMMAND_BYTES:
            raise ToolFailed("The command is over 100 KB.", "write it to a file, and run that")
        if not (folder := context.workspace.resolve(arguments.cwd)).is_dir():
            raise ToolFailed(f"cwd {quoted(arguments.cwd)} is not a folder.")
        return await asyncio.to_thread(analyse, arguments.command, str(folder), context.workspace)

    async def preview(self, arguments: BashArguments, context: Context) -> Preview:
        workspace = context.workspace
        folder = str(workspace.resolve(arguments.cwd))
        is_plain = folder == os.path.normpath(workspace.written(arguments.cwd))
        facts = {"Folder": folder, "Sandbox": "None. It runs with the server's rights."}
        # The arguments say where it runs, unless a link leads elsewhere.
        return Preview(facts, basis=str(workspace.root) if is_plain else f"link to {folder}")

    async def run(self, arguments: BashArguments, context: Context) -> Result:
        output = Capture(limits.BLOB_CHARS - 500, context.print)
        try:
            code = await run_process(
                ["bash", "-c", "--", arguments.command],
                cwd=context.workspace.resolve(arguments.cwd),
                env=command_environment(
                    context.environment.variables, context.config.shell.pass_env
                ),
                seconds=arguments.timeout_s,
                output=output,
            )
        except TimeoutError:
            ending = f"[Timed out after {arguments.timeout_s:g} s, and was ended.]"
        else:
            if code == 0:
                return Result(output.text if output.text.strip() else "[No output. Exit code 0.]")
            ending = f"[Exit code {code}.]" if code > 0 else f"[Ended by signal {-code}.]"
        return Result(f"{output.text.rstrip()}\n{ending}".lstrip("\n"), is_error=True)
