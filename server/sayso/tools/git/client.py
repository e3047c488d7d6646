"""Runs git on the host, with the operator's credentials."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sayso.config.environment import Environment
from sayso.sandbox.credentials import URL_CREDENTIALS
from sayso.sandbox.profile import env_with_safe_path
from sayso.sandbox.repositories import CONFIG_QUERY_ARGS, HOOK_AND_INCLUDE_KEYS, parse_config_paths
from sayso.tools.base import ToolFailed
from sayso.tools.output import OutputCapture
from sayso.tools.process.env import without_server_secrets
from sayso.tools.process.run import run_process

MAX_OUTPUT_BYTES = 20 * 1024 * 1024
DIFF_SECONDS = 30
PLAIN_DIFF = (
    *("--no-color", "--no-ext-diff", "--no-textconv", "--find-renames", "--submodule=short"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)
"""The options that give a diff one form, whatever the operator's git config says."""

# A model can edit the files that hooks and monitors run, and could lay out a bare repository with
# its own config. None of that is on any card.
_RUN_NOTHING = (
    *("-c", "core.hooksPath=/dev/null"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "safe.bareRepository=explicit"),
    *("-c", "protocol.ext.allow=never"),
    *("-c", "core.quotePath=false"),
)
_NEVER_PROMPT = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "0"}
_NEVER_PROMPT |= {"SSH_ASKPASS_REQUIRE": "never"}
# A mere look at a missing object could run a transport that the repository names.
_NEVER_CONNECT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_LOGIN_IN_ADDRESS = re.compile(URL_CREDENTIALS)


def strip_credentials(text: str) -> str:
    """Remotes' addresses often hold a password or a token."""
    return _LOGIN_IN_ADDRESS.sub("", text)


class GitTimeout(ToolFailed):
    """Git ran out of time, and was ended."""


@dataclass(frozen=True)
class GitResult:
    code: int
    output: str
    errors: str
    is_whole: bool = True


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str]
    stand_in: Path | None = None
    """A git folder of ours, used in place of the project's. Only from there does git connect."""

    @classmethod
    def at(cls, folder: Path, environment: Environment) -> "Git":
        return cls(folder, env_with_safe_path(environment, str(folder)))

    async def run(
        self,
        *words: str,
        seconds: float = 60,
        show: Callable[[str], None] | None = None,
        max_bytes: int = MAX_OUTPUT_BYTES,
        into: int | None = None,
    ) -> GitResult:
        """Git is ended after `max_bytes` of output, unless that goes `into` a file descriptor."""
        redirect = () if into is None else ("/bin/sh", "-c", 'exec "$@" >"$0"', f"/dev/fd/{into}")
        passed = without_server_secrets(self.variables)
        env = {k: v for k, v in passed.items() if k not in _ANOTHER_REPOSITORY} | _NEVER_PROMPT
        if self.stand_in:  # its refs may name commits that only the remote has
            env |= {"GIT_DIR": str(self.stand_in), "GIT_REF_PARANOIA": "0"}
        elif words[0] != "clone":
            env |= _NEVER_CONNECT
        output = bytearray()
        errors = OutputCapture(20_000, show and (lambda text: show(strip_credentials(text))))

        def collect(data: bytes) -> None:
            if len(output) <= max_bytes:
                output.extend(data)
                if len(output) > max_bytes and not enough.expired():
                    with contextlib.suppress(RuntimeError):  # git may have ended already
                        enough.reschedule(0)

        try:
            async with asyncio.timeout(None) as enough:
                code = await run_process(
                    [*redirect, "git", *_RUN_NOTHING, *words],
                    cwd=self.folder,
                    env=env | {"LC_ALL": "C"},
                    seconds=seconds,
                    output=collect,
                    errors=errors,
                    descriptors=[] if into is None else [into],
                )
        except TimeoutError:
            if not enough.expired():
                raise GitTimeout(f"git did not finish in {seconds:g} s, and was ended.") from None
            code = 0
        if code == 127:
            raise ToolFailed("git is not installed.", "install it, and put it on the server's PATH")
        said = strip_credentials(errors.text).strip()
        return GitResult(code, os.fsdecode(bytes(output)), said, len(output) <= max_bytes)

    async def stream(self, *words: str, read: Callable[[BinaryIO], None]) -> GitResult:
        """Runs git while `read` takes its output, of any length, in a thread.

        The outcome is not whole if time ran out. `read` has then seen only the start.
        """
        read_end, write_end = os.pipe()

        def drain() -> None:
            with open(read_end, "rb") as output:
                read(output)

        reading = asyncio.get_running_loop().run_in_executor(None, drain)
        try:
            outcome = await self.run(*words, seconds=DIFF_SECONDS, into=write_end)
        except GitTimeout:
            outcome = GitResult(0, "", "", is_whole=False)
        finally:
            os.close(write_end)  # The thread now comes to the end of the pipe, even on a cancel.
        await asyncio.shield(reading)
        return outcome

    async def ask(self, *words: str) -> str | None:
        """What git prints, or None if it fails."""
        outcome = await self.run(*words)
        return outcome.output.strip() if outcome.code == 0 else None

    async def read(self, *words: str) -> str:
        """What git prints. A failure fails the call."""
        outcome = await self.run(*words)
        if outcome.code:
            verb = next((word for word in words if not word.startswith("-")), words[0])
            raise ToolFailed(f"git {verb} failed.\n{outcome.errors}", advice(outcome.errors))
        return outcome.output

    async def is_hook_or_include(self, file: Path) -> bool:
        """Whether git's config names this file, as more config or as a hook."""
        named = parse_config_paths(
            await self.ask(*CONFIG_QUERY_ARGS, HOOK_AND_INCLUDE_KEYS) or "", str(self.folder)
        )
        return any(file.is_relative_to(os.path.realpath(path)) for path in named)


def advice(errors: str) -> str | None:
    """How to mend the common reasons for which a remote says no."""
    signs = {
        r"stale info": "the remote has moved since the last fetch; fetch and look before forcing",
        r"fetch first|non-fast-forward": "the remote is ahead; fetch, then merge or rebase",
        r"protected branch|hook declined": "the remote forbids this; push another branch",
        r"Could not resolve host|Connection refused|Failed to connect|timed out": (
            "the remote cannot be reached from the machine that Sayso runs on"
        ),
        r"unable to read [0-9a-f]{40}": "fetch first, as a partial clone needs",
        r"Host key verification": "the operator must connect once by ssh to accept the host's key",
        r"publickey|Authentication failed|could not read (Username|Password)|error: 403": (
            "the operator must start Sayso with an SSH agent or credential helper that has access"
        ),
    }
    return next((help for sign, help in signs.items() if re.search(sign, errors)), None)
