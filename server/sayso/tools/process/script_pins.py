"""Pins the scripts that a command line runs, so that its card goes stale if one changes."""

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

_MAX_WORDS = 20
_BUILD_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
_SCRIPT_RUNNERS = re.compile(r"source|\.|g?awk|sed|uv|uvx|poetry|pipenv|npx|go|ts-node|expect")
_FILE_OPTIONS = ("-f", "--file", "--makefile", "--justfile")
_FOLDER_OPTIONS = ("-C", "--directory", "--prefix", "--cwd", "--dir")
_MAX_PARENT_LEVELS = 8


def script_pins(parts: Sequence[Part], workspace: Workspace) -> dict[str, str]:
    """Return a digest for each script. A missing one has no pin, so creating it is a change too."""
    pins = {}
    for previous, part in pairwise([Part(), *parts]):
        views = part.command.views if part.command else []
        words = [word for view in views for word in _script_words(view)]
        targets = resolve_targets(words, part.folders, workspace)
        targets += [each for view in views for each in _build_files(view, part, workspace)]
        if any(map(is_interpreter, views)):
            piped = part.command and part.command.after and part.command.after[0] == "|"
            targets += [*part.reads, *(previous.reads if piped else ())]  # bash < script
        for target in targets:
            if target != UNKNOWN_TARGET and not target.own and (digest := _digest(target.real)):
                shown = target.path.removeprefix(f"{workspace.root}/")
                pins[f"Script {shown}"] = digest
    return pins


def _script_words(words: Words) -> Iterator[Word]:
    """Yield the words of a command that may name a script."""
    program, rest = program_of(words), words[1:_MAX_WORDS]
    if words and "/" in words[0].text:
        yield words[0]
    is_runner = is_interpreter(words) or _SCRIPT_RUNNERS.fullmatch(program)
    for previous, word in zip(words, rest if is_runner else (), strict=False):
        if program in ("awk", "gawk", "sed") and previous.text not in _FILE_OPTIONS:
            continue  # Their other arguments are data files.
        if previous.text == "-m":
            module = word.text.replace(".", "/")
            yield from (Word(f"{module}.py"), Word(f"{module}/__main__.py"))
        elif not word.text.startswith("-"):
            yield word


def _build_files(words: Words, part: Part, workspace: Workspace) -> list[Target]:
    """Find the file that tells make, just or npm what to run. Only make skips parent folders."""
    program = program_of(words)
    names = _BUILD_FILES.get(program)
    if not names:
        return []
    texts = [
        piece
        for word in words[1:]
        for piece in re.split(r"(?<=^-[Cf])(?=.)|=", word.text, maxsplit=1)
    ]
    folder = os.path.join(".", *(value for key, value in pairwise(texts) if key in _FOLDER_OPTIONS))
    if program in ("make", "just"):
        names = tuple(value for key, value in pairwise(texts) if key in _FILE_OPTIONS) or names
    for up in range(1 if program == "make" else _MAX_PARENT_LEVELS):
        tried = (Word(os.path.join(folder, *[".."] * up, name)) for name in names)
        targets = resolve_targets(tried, part.folders, workspace)
        if found := [target for target in targets if os.path.isfile(target.real)]:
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
