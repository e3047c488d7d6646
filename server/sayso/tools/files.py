"""read_file, write_file and edit_file."""

import asyncio
import re
import threading
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from sayso.domain import limits
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape, Words
from sayso.domain.values import counted, shorten
from sayso.domain.verdicts import Policy
from sayso.policy.parts import Part, Touches
from sayso.tools.base import BuiltIn, Context, Result, Sight, ToolFailed
from sayso.tools.repository import Git
from sayso.tools.text import TextFile, decode, lines_of, read_bytes, write_atomically
from sayso.tools.threads import to_the_end

_LINE_CHARS = 2_000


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
        return Touches((Part(arguments.path, reads=[context.workspace.located(arguments.path)]),))

    async def run(self, arguments: ReadArguments, context: Context) -> Result:
        return await asyncio.to_thread(_read, context.workspace.resolve(arguments.path), arguments)


def _read(path: Path, arguments: ReadArguments) -> Result:
    lines = lines_of(decode(read_bytes(path)).text)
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


class _Writer(BuiltIn[F]):
    policy = Policy.AUTO
    effect = Effect.EDIT
    needs_project = True

    def __init__(self, writing: threading.Lock) -> None:
        # Two conversations that edit one file at once would otherwise lose one of the edits.
        self._writing = writing

    async def touches(self, arguments: F, context: Sight) -> Touches:
        workspace = context.workspace
        if arguments.path.endswith("/"):
            raise ToolFailed("The path names a folder.", "name a file in it")
        git = Git(workspace.root, context.environment.variables)
        target = workspace.located(arguments.path)
        if await git.obeys(Path(target.real)):
            why = "This file is protected, because git takes settings or hooks from it."
            target = replace(target, guarded=why)
        return Touches((Part(arguments.path, writes=[target]),))

    async def run(self, arguments: F, context: Context) -> Result:
        def change() -> Result:
            with self._writing:
                return self.change(context.workspace.resolve(arguments.path), arguments)

        return await to_the_end(asyncio.to_thread(change))

    @abstractmethod
    def change(self, path: Path, arguments: F) -> Result: ...


class WriteFile(_Writer[WriteArguments]):
    name = "write_file"
    description = "Create a file in the project, or replace one whole. Makes missing folders."
    shape = WriteArguments

    def change(self, path: Path, arguments: WriteArguments) -> Result:
        try:
            old, verb = decode(read_bytes(path)), "Replaced"
        except FileNotFoundError:
            old, verb = TextFile(), "Created"
        write_atomically(path, old.encode(old.with_own_line_ends(arguments.content)))
        lines = counted(len(lines_of(arguments.content)), "line")
        return Result(f"{verb} {arguments.path} ({lines}).")


class EditFile(_Writer[EditArguments]):
    name = "edit_file"
    description = (
        "Replace text in a file. old_string must occur exactly once, unless replace_all is true."
    )
    shape = EditArguments

    def change(self, path: Path, arguments: EditArguments) -> Result:
        if arguments.old_string == arguments.new_string:
            raise ToolFailed("old_string and new_string are the same.")
        file = decode(read_bytes(path))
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
        write_atomically(path, file.encode(text))
        return Result(f"Changed {counted(found, 'place')} in {arguments.path}.")
