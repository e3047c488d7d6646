"""Calls under the names that Claude Code and Qwen Code give to tools and their arguments."""

import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass

from sayso.config.hooks import Dialect
from sayso.domain.modes import Mode
from sayso.domain.values import JsonObject
from sayso.policy.decide import PolicyInput

_FILE = {"path": "file_path"}
_FILE_TOOLS = ("read_file", "write_file", "edit_file")
_LANE = {"lane": "subagent_type"}
_TOOLS: dict[Dialect, dict[str, tuple[tuple[str, ...], dict[str, str]]]] = {
    "sayso": {},
    "claude": {
        "bash": (("Bash",), {"timeout_s": "timeout", "unsandboxed": "dangerouslyDisableSandbox"}),
        "read_file": (("Read",), _FILE),
        "write_file": (("Write",), _FILE),
        "edit_file": (("Edit",), _FILE),
        "list_files": (("Glob", "LS"), {"glob": "pattern"}),
        "grep": (("Grep",), {}),
        "web_fetch": (("WebFetch",), {}),
        "ask_user": (("AskUserQuestion",), {}),
        "exit_plan": (("ExitPlanMode",), {}),
        "spawn_job": (("Agent", "Task"), _LANE),
    },
    "qwen": {
        "bash": (("run_shell_command", "Shell"), {"timeout_s": "timeout", "cwd": "directory"}),
        "read_file": (("read_file", "ReadFile"), _FILE),
        "write_file": (("write_file", "WriteFile"), _FILE),
        "edit_file": (("edit", "replace"), _FILE),
        "list_files": (("glob", "list_directory"), {"glob": "pattern"}),
        "grep": (("grep_search",), {}),
        "ask_user": (("ask_user_question",), {}),
        "exit_plan": (("exit_plan_mode",), {}),
        "spawn_job": (("agent", "task"), _LANE),
    },
}
DIALECTS = tuple(_TOOLS)


def mode_in(dialect: Dialect, mode: Mode) -> str:
    names = {Mode.STANDARD: "default", Mode.MANUAL: "default"}
    names |= {Mode.ACCEPT_EDITS: "auto_edit", Mode.BYPASS: "yolo"} if dialect == "qwen" else {}
    return mode if dialect == "sayso" else names.get(mode, mode)


@dataclass(frozen=True)
class DialectCall:
    """One call, in one dialect."""

    names: tuple[str, ...]
    arguments: JsonObject
    renamed: dict[str, str]
    stands_in: bool = False
    """It is the command that would do the same. A hook can stop it, but not allow or change it."""

    @classmethod
    def of(cls, policy_input: PolicyInput, dialect: Dialect, root: str) -> "DialectCall":
        tools, tool = _TOOLS[dialect], policy_input.names[0]
        # Those products push with their shell, and that is where their hooks stand guard.
        if tools and (commands := policy_input.footprint.equivalent_commands):
            same = (words for words in commands if words[0] == commands[0][0])
            line = shlex.join(word.text for word in max(same, key=len))
            return cls(tools["bash"][0], {"command": line}, {}, stands_in=True)

        names, renamed = tools.get(tool, (policy_input.names, {}))
        arguments = {renamed.get(key, key): value for key, value in policy_input.arguments.items()}
        if tool in _FILE_TOOLS:  # in every dialect, for a guard that was pasted into sayso.yaml
            arguments["file_path"] = os.path.normpath(
                os.path.join(root, policy_input.arguments["path"])
            )
        if "timeout_s" in renamed and arguments.get("timeout"):
            arguments["timeout"] = round(arguments["timeout"] * 1000)
        return cls(names, arguments, renamed)

    def in_our_words(self, given: JsonObject, known: Collection[str]) -> JsonObject:
        """`known` are the tool's own arguments. The other product's idle extras are dropped."""
        back = {theirs: ours for ours, theirs in self.renamed.items()}
        ours = {back.get(key, key): value for key, value in given.items()}
        if "timeout" in back and isinstance(ours.get("timeout_s"), int | float):
            ours["timeout_s"] /= 1000
        if "file_path" not in known and (path := ours.pop("file_path", None)) is not None:
            is_new = path != self.arguments.get("file_path")
            ours["path"] = path if is_new else ours.get("path", path)
        # Left out, it would move the command to another folder.
        if folder := self.arguments.get(self.renamed.get("cwd", "cwd")):
            ours.setdefault("cwd", folder)
        extras = {"description", "run_in_background", "is_background", "prompt"} - set(known)
        return {key: value for key, value in ours.items() if key not in extras}
