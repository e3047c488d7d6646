"""Adds the hook to an agent's settings file, or removes it, and keeps the rest byte for byte."""

import codecs
import difflib
import math
import os
import shlex
import shutil
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from sayso.config import json_edits
from sayso.config.document import Document, KeyPath, decode_config, parse_document, read_document
from sayso.config.json_files import strip_comments
from sayso.connect.agents import DECIDING_EVENTS, Agent, Event
from sayso.domain.causes import describe_cause
from sayso.domain.errors import ConfigError, NotFound
from sayso.tools.base import ToolFailed
from sayso.tools.fs.atomic_write import ConcurrentChange, write_atomically

# An agent runs the call if its hook times out, so the hook must have time to give up by itself.
_TIMEOUT_MARGIN_SECONDS = 60
_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def hook_entry(agent: Agent, data_dir: Path, wait_seconds: float) -> dict[str, object]:
    """Return the hook as a settings file declares it. The agent's PATH may not have `sayso`."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    program = shutil.which("sayso", path=os.pathsep.join(folders))
    if program is None:
        raise NotFound("The `sayso` program was not found.", "add its folder to PATH")
    words = [os.path.abspath(program), "hook", agent.name, "--data-dir", str(data_dir)]
    seconds = math.ceil(wait_seconds) + _TIMEOUT_MARGIN_SECONDS
    return {
        "type": "command",
        "command": shlex.join(words),
        "timeout": seconds * agent.timeout_units_per_second,
        "statusMessage": "Asking Sayso",
    }


@dataclass(frozen=True)
class SettingsFile:
    """An agent's settings file, as it was when it was read."""

    path: Path
    saved: bytes | None

    @classmethod
    def read(cls, path: Path) -> "SettingsFile":
        """Read the file, or raise an error with the line of a mistake in it."""
        document = read_document(path)
        settings = cls(path, path.read_bytes() if path.exists() else None)
        if strip_comments(settings.text).lstrip()[:1] not in ("", "{"):
            raise document.error((), "the file is not an object", "put its settings inside {}")
        _check_hooks(document)
        return settings

    @property
    def text(self) -> str:
        return decode_config(self.saved or b"")

    @property
    def disables_hooks(self) -> bool:
        return self._parse(self.text).at(("disableAllHooks",)) is True

    def with_hook(self, entry: dict[str, object], events: tuple[Event, ...]) -> str:
        """Return the text with this hook at these events, in place of any earlier one."""
        text = self.without_hook()
        if not strip_comments(text).strip():
            text = f"{text}\n{{}}\n".lstrip()
        containers: list[tuple[KeyPath, object]] = [(("hooks",), {})]
        containers += [(("hooks", event), []) for event in reversed(events)]
        for place, empty in containers:
            if self._parse(text).at(place) is None:
                text = json_edits.insert_first(text, place, empty)
        for event in events:
            hook = entry if event in DECIDING_EVENTS else entry | {"async": True}
            group = {"matcher": "*", "hooks": [hook]}
            text = json_edits.insert_first(text, ("hooks", event, 0), group)
        return text

    def without_hook(self) -> str:
        """Return the text without Sayso's hooks, and without the brackets that held only them."""
        text = self.text
        while place := _find_hook(self._parse(text)):
            text = json_edits.remove(text, place)
            group_hooks, group, groups, events = (place[:length] for length in (4, 3, 2, 1))
            for inner, outer in ((group_hooks, group), (groups, groups), (events, events)):
                if not json_edits.is_blank(text, inner):
                    break
                text = json_edits.remove(text, outer)
        return text

    def diff(self, text: str) -> str:
        old, new, name = self.text.splitlines(), text.splitlines(), str(self.path)
        return "\n".join(difflib.unified_diff(old, new, name, name, n=1, lineterm=""))

    def write(self, text: str) -> None:
        """Save the text in the file's encoding, unless the file has changed since it was read."""
        mark = next((each for each in _ENCODINGS if (self.saved or b"").startswith(each)), b"")
        data = mark + text.encode(_ENCODINGS.get(mark, "utf-8"))
        try:
            write_atomically(self.path.resolve(), data, replacing=self.saved)
        except ConcurrentChange:
            problem = "it changed while you read the difference"
            raise ConfigError(f"{self.path}: {problem}", "run the command again") from None
        except (OSError, ToolFailed) as error:
            problem = f"{self.path}: {describe_cause(error)}"
            raise ConfigError(problem, "make it a writable file") from None

    def _parse(self, text: str) -> Document:
        return parse_document(self.path, text.encode())


def _check_hooks(document: Document) -> None:
    expected: dict[KeyPath, type] = {("hooks",): dict}
    expected |= {("hooks", event): list for event in Event}
    for place, kind in expected.items():
        if place in document.nodes and not isinstance(document.at(place), kind):
            wanted = "an object, in {}" if kind is dict else "a list, in []"
            raise document.error(place, f"`{place[-1]}` is not {wanted}", "correct or remove it")


def _find_hook(document: Document) -> KeyPath | None:
    """Return the place of the first hook that runs `sayso hook`."""
    for place, (_, text) in document.nodes.items():
        match place:
            case ("hooks", str(), int(), "hooks", int(), "command") if _runs_sayso_hook(text):
                return place[:-1]
    return None


def _runs_sayso_hook(command: str) -> bool:
    try:
        program, subcommand, *_ = shlex.split(command)
    except ValueError:
        return False
    return (Path(program).name, subcommand) == ("sayso", "hook")
