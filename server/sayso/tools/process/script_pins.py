"""The files that a command line runs, so that a card can hold them to what they were."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from itertools import pairwise

from sayso.policy.footprint import UNKNOWN_TARGET, Part, Target, Word, Words
from sayso.policy.shell.commands import resolve_targets
from sayso.policy.shell.wrappers import is_interpreter, program_of
from sayso.tools.fs.text_files import MAX_FILE_BYTES
from sayso.tools.fs.workspace import Workspace

_MOST_WORDS = 20
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_RECIPES = {
    "make": _MAKEFILES,
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
_TAKE_SCRIPTS = re.compile(r"source|\.|g?awk|sed|uv|uvx|poetry|pipenv|npx|go|ts-node|expect")
_NAMES_A_FILE = ("-f", "--file", "--makefile", "--justfile")
_NAMES_A_FOLDER = ("-C", "--directory", "--prefix", "--cwd", "--dir")
_MOST_LEVELS = 8


def script_pins(parts: Sequence[Part], workspace: Workspace) -> dict[str, str]:
    """A file that is not there has no pin, so its coming is a change too."""
    pins = {}
    for before, part in pairwise([Part(), *parts]):
        views = part.command.views if part.command else []
        words = [word for view in views for word in _named_by(view)]
        targets = resolve_targets(words, part.folders, workspace)
        targets += [each for view in views for each in _recipe_of(view, part, workspace)]
        if any(map(is_interpreter, views)):
            piped = part.command and part.command.after and part.command.after[0] == "|"
            targets += [*part.reads, *(before.reads if piped else ())]  # bash < script
        for target in targets:
            if target != UNKNOWN_TARGET and not target.own and (digest := _digest(target.real)):
                shown = target.path.removeprefix(f"{workspace.root}/")
                pins[f"Script {shown}"] = digest
    return pins


def _named_by(words: Words) -> Iterator[Word]:
    program, rest = program_of(words), words[1:_MOST_WORDS]
    if words and "/" in words[0].text:
        yield words[0]
    is_runner = is_interpreter(words) or _TAKE_SCRIPTS.fullmatch(program)
    for before, word in zip(words, rest if is_runner else (), strict=False):
        if program in ("awk", "gawk", "sed") and before.text not in _NAMES_A_FILE:
            continue  # the others are data
        if before.text == "-m":
            module = word.text.replace(".", "/")
            yield from (Word(f"{module}.py"), Word(f"{module}/__main__.py"))
        elif not word.text.startswith("-"):
            yield word


def _recipe_of(words: Words, part: Part, workspace: Workspace) -> list[Target]:
    """The file that tells make, just or npm what to run."""
    if not (names := _RECIPES.get(program := program_of(words))):
        return []
    texts = [
        piece
        for word in words[1:]
        for piece in re.split(r"(?<=^-[Cf])(?=.)|=", word.text, maxsplit=1)
    ]
    folder = os.path.join(".", *(value for key, value in pairwise(texts) if key in _NAMES_A_FOLDER))
    if program in ("make", "just"):
        names = tuple(value for key, value in pairwise(texts) if key in _NAMES_A_FILE) or names
    for up in range(1 if program == "make" else _MOST_LEVELS):
        tried = (Word(os.path.join(folder, *[".."] * up, name)) for name in names)
        if found := [
            t for t in resolve_targets(tried, part.folders, workspace) if os.path.isfile(t.real)
        ]:
            return found
    return []


def _digest(path: str) -> str | None:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if (status := os.fstat(file.fileno())).st_size > MAX_FILE_BYTES:
                return f"{status.st_size:,} bytes, changed at {status.st_ctime_ns}"
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except (OSError, ValueError):
        return None
