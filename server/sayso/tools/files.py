"""read_file, write_file and edit_file."""

import asyncio
import errno
import os
import re
from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from sayso.domain import limits
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape, Words
from sayso.domain.values import JsonObject, counted, fingerprint, shorten
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.parts import Part, Touches
from sayso.tools.atomic_write import draft_name, write_atomically
from sayso.tools.base import BuiltIn, Context, Overtaken, Result, Sight, ToolFailed
from sayso.tools.diffs import file_diff, within_limit
from sayso.tools.patches import Patch
from sayso.tools.repository import Git
from sayso.tools.text import TextFile, decode, lines_of, read_resolved
from sayso.tools.threads import to_the_end
from sayso.tools.turns import turn_at

_LINE_CHARS = 2_000
_KEPT_DIFF_CHARS = 20_000


class FileArguments(Shape):
    path: Words = Field(max_length=4096, description="Relative to the project's root.")


class ReadArguments(FileArguments):
    offset: int = Field(default=1, ge=0, description="The first line to read, counting from 1.")
    limit: int = Field(default=2_000, ge=1, description="The most lines to read.")


class WriteArguments(FileArguments):
    content: str


class EditArguments(FileArguments):
    old_string: str = Field(min_length=1, description="Exact text, without line numbers.")
    new_string: str
    replace_all: bool = False


F = TypeVar("F", bound=FileArguments)


class ReadFile(BuiltIn[ReadArguments]):
    name = "read_file"
    description = "Read a text file in the project. Each line comes after its number and a tab."
    shape = ReadArguments
    policy = Policy.AUTO
    effect = Effect.READ
    needs_project = True
    repeatable = True

    async def touches(self, arguments: ReadArguments, context: Sight) -> Touches:
        target = context.workspace.located(arguments.path)
        return Touches((Part(arguments.path, reads=[target]),), shows_content=True)

    async def run(self, arguments: ReadArguments, context: Context) -> Result:
        return await asyncio.to_thread(_read, context.workspace.resolve(arguments.path), arguments)


def _read(path: Path, arguments: ReadArguments) -> Result:
    lines = lines_of(decode(read_resolved(path)).text)
    first = max(arguments.offset, 1)
    if not lines:
        return Result("[The file is empty.]")
    if first > len(lines):
        raise ToolFailed(f"The file has only {counted(len(lines), 'line')}.")

    shown: list[str] = []
    room = limits.RESULT_CHARS - 200
    for number, line in enumerate(lines[first - 1 : first - 1 + arguments.limit], first):
        entry = f"{number}\t{shorten(line, _LINE_CHARS)}"
        room -= len(entry) + 1
        if room < 0:
            break
        shown.append(entry)

    last = first + len(shown) - 1
    if last < len(lines):
        shown.append(f"[Lines {first}-{last} of {len(lines)}. Go on with offset {last + 1}.]")
    return Result("\n".join(shown))


@dataclass(frozen=True)
class _Change:
    text: str
    result: str


def _content(path: Path) -> bytes | None:
    try:
        return read_resolved(path)
    except FileNotFoundError:
        return None


def _state(content: bytes | None) -> str:
    return "missing" if content is None else fingerprint(content)


def _pins(arguments: FileArguments, path: Path, content: bytes | None) -> dict[str, str]:
    return {
        f"Place of {arguments.path}": str(path),
        f"Content of {arguments.path}": _state(content),
    }


class _Writer(BuiltIn[F]):
    policy = Policy.AUTO
    effect = Effect.EDIT
    needs_project = True
    declares_intent = True

    def __init__(self, writing: asyncio.Lock) -> None:
        # Two conversations that edit one file at once would otherwise lose one of the edits.
        self._writing = writing

    async def touches(self, arguments: F, context: Sight) -> Touches:
        workspace = context.workspace
        if arguments.path.endswith("/"):
            raise ToolFailed("The path names a folder.", "name a file in it")
        git = Git.at(workspace.root, context.environment)
        target = workspace.located(arguments.path)
        if await git.obeys(Path(target.real)):
            why = "This file is protected, because git takes settings or hooks from it."
            target = replace(target, guarded=why)
        return Touches((Part(arguments.path, writes=[target]),))

    async def preview(self, arguments: F, context: Context) -> Preview:
        def look() -> Preview:
            path = context.workspace.resolve(arguments.path)
            content = _content(path)
            pins, name = _pins(arguments, path, content), str(context.workspace.relative(path))
            try:
                old, change = self._planned(path, content, arguments)
            except (ToolFailed, FileNotFoundError) as error:
                if any((context.allowed or {}).get(key, pin) != pin for key, pin in pins.items()):
                    why = str(error) if isinstance(error, ToolFailed) else "It is gone."
                    raise Overtaken(f"{name} changed after the card was shown. {why}") from None
                raise
            diff, warnings = within_limit(file_diff(name, old.text if old else None, change.text))
            facts = {"File": str(path) if old else f"{path} (new)"}
            return Preview(facts, diff, pins=pins, warnings=warnings)

        return await asyncio.to_thread(look)

    async def run(self, arguments: F, context: Context) -> Result:
        path = context.workspace.resolve(arguments.path)

        def prepare() -> tuple[bytes | None, bytes, JsonObject, Patch]:
            content = _content(path)
            context.confirm(Preview({}, pins=_pins(arguments, path, content)))
            old, change = self._planned(path, content, arguments)
            data = (old or TextFile()).encode(change.text)
            states = {"before": _state(content), "after": _state(data)}
            name = str(context.workspace.relative(path))
            diff = shorten(
                file_diff(name, old.text if old else None, change.text), _KEPT_DIFF_CHARS
            )
            patch = Patch.between(str(path), content, data, diff)
            return content, data, {"path": str(path), "result": change.result, **states}, patch

        async def write() -> Result:
            async with self._writing:
                content, data, intent, patch = await asyncio.to_thread(prepare)
                await context.intend(intent)
                await asyncio.to_thread(
                    write_atomically, path, data, replacing=content, token=context.call_id
                )
            return Result(intent["result"], edit=patch)

        async with turn_at(path):
            return await to_the_end(write())

    async def reconcile(self, arguments: F, intent: JsonObject, context: Context) -> Result | None:
        path = Path(intent["path"])
        path.with_name(draft_name(context.call_id)).unlink(missing_ok=True)
        state = _state(await asyncio.to_thread(_content, path))
        if state == intent["after"]:
            return Result(f"The file holds the new content. {intent['result']}")
        if state == intent["before"]:
            return Result("The file is as it was before, so nothing was written.", is_error=True)
        return None

    def _planned(
        self, path: Path, content: bytes | None, arguments: F
    ) -> tuple[TextFile | None, _Change]:
        old = None if content is None else decode(content)
        return old, self.change(path, old, arguments)

    @abstractmethod
    def change(self, path: Path, file: TextFile | None, arguments: F) -> _Change: ...


class WriteFile(_Writer[WriteArguments]):
    name = "write_file"
    description = "Create a file in the project, or replace one whole. Makes missing folders."
    shape = WriteArguments

    def change(self, path: Path, file: TextFile | None, arguments: WriteArguments) -> _Change:
        text = (file or TextFile()).with_own_line_ends(arguments.content)
        lines = counted(len(lines_of(arguments.content)), "line")
        return _Change(text, f"{'Replaced' if file else 'Created'} {arguments.path} ({lines}).")


class EditFile(_Writer[EditArguments]):
    name = "edit_file"
    description = (
        "Replace text in a file. old_string must occur exactly once, unless replace_all is true."
    )
    shape = EditArguments

    def change(self, path: Path, file: TextFile | None, arguments: EditArguments) -> _Change:
        if arguments.old_string == arguments.new_string:
            raise ToolFailed("old_string and new_string are the same.")
        if file is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        pattern = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", arguments.old_string)))

        def replacement(match: re.Match[str]) -> str:
            near = TextFile(match[0]) if "\n" in match[0] else file
            return near.with_own_line_ends(arguments.new_string)

        text, found = re.subn(pattern, replacement, file.text)
        if not found:
            help = "read the file again, and copy the text with its exact indentation"
            raise ToolFailed(f"old_string is not in {arguments.path}.", help)
        # Matches that overlap are as ambiguous as any others.
        starts = re.finditer(rf"(?!(?<=\r)\n)(?={pattern})", file.text)
        if not arguments.replace_all and (places := sum(1 for _ in starts)) > 1:
            help = "add the lines around it, or set replace_all"
            raise ToolFailed(f"old_string is in {arguments.path} {places} times.", help)
        if text == file.text:
            raise ToolFailed("That changes only line ends, which an edit keeps.", "use bash")
        return _Change(text, f"Changed {counted(found, 'place')} in {arguments.path}.")
