"""Runs git on the host, with the operator's credentials."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sayso.tools.base import ToolFailed
from sayso.tools.output import Capture
from sayso.tools.process import run_process
from sayso.tools.shell import without_own_secrets

# A model can edit the files that hooks and monitors run, and could lay out a bare repository with
# its own config. None of that is on any card.
_RUN_NOTHING = (
    *("-c", "core.hooksPath=/dev/null"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "safe.bareRepository=explicit"),
    *("-c", "protocol.ext.allow=never"),
)
_NEVER_PROMPT = {"GIT_TERMINAL_PROMPT": "0", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "0"}
_NEVER_FETCH = {"GIT_NO_LAZY_FETCH": "1"}  # a mere look at a missing object could run a transport
_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_LOGIN_IN_ADDRESS = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@")


def without_logins(text: str) -> str:
    """Remotes' addresses often hold a password or a token."""
    return _LOGIN_IN_ADDRESS.sub("", text)


@dataclass(frozen=True)
class Outcome:
    code: int
    output: str
    errors: str


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str]

    async def run(
        self, *words: str, seconds: float = 60, show: Callable[[str], None] | None = None
    ) -> Outcome:
        passed = without_own_secrets(self.variables)
        env = {k: v for k, v in passed.items() if k not in _ANOTHER_REPOSITORY} | _NEVER_PROMPT
        output = bytearray()
        errors = Capture(20_000, show and (lambda text: show(without_logins(text))))
        try:
            code = await run_process(
                ["git", *_RUN_NOTHING, *words],
                cwd=self.folder,
                env=env | {"LC_ALL": "C"} | ({} if words[0] == "clone" else _NEVER_FETCH),
                seconds=seconds,
                output=output.extend,
                errors=errors,
            )
        except TimeoutError:
            raise ToolFailed(f"git did not finish in {seconds:g} s, and was ended.") from None
        if code == 127:
            raise ToolFailed("git is not installed.", "install it, and put it on the server's PATH")
        return Outcome(code, os.fsdecode(bytes(output)), without_logins(errors.text).strip())

    async def ask(self, *words: str) -> str | None:
        """What git prints, or None if it fails."""
        outcome = await self.run(*words)
        return outcome.output.strip() if outcome.code == 0 else None

    async def obeys(self, file: Path) -> bool:
        """Whether git's config names this file, as more config or as a hook."""
        named = r"^(core\.hookspath|include(if\..*)?\.path)$"
        found = await self.ask(
            "config", "-z", "--show-origin", "--type=path", "--get-regexp", named
        )
        fields = (found or "").split("\0")
        for origin, setting in zip(fields[::2], fields[1::2], strict=False):
            key, _, path = setting.partition("\n")
            beside = (
                "." if key == "core.hookspath" else os.path.dirname(origin.removeprefix("file:"))
            )
            if path and file.is_relative_to(os.path.realpath(self.folder / beside / path)):
                return True
        return False


def advice(errors: str) -> str | None:
    """How to mend the common reasons for which a remote says no."""
    signs = {
        r"stale info": "the remote has moved since the last fetch; fetch and look before forcing",
        r"fetch first|non-fast-forward": "the remote is ahead; fetch, then merge or rebase",
        r"Host key verification": "the operator must connect once by ssh to accept the host's key",
        r"publickey|Authentication failed|could not read (Username|Password)": (
            "the operator must start Sayso with an SSH agent or credential helper that has access"
        ),
    }
    return next((help for sign, help in signs.items() if re.search(sign, errors)), None)
