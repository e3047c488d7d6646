"""Finds the command inside a wrapper such as `timeout`, `sudo`, `xargs` or `bash -c`."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from sayso.policy.footprint import Word, Words
from sayso.policy.shell.options import Arguments, split

XARGS_INPUT = Word("$(input)", dynamic=True, splits=True)  # The arguments that xargs adds.

# Each entry gives the options that take a value, and the count of operands before the command.
_RUNNERS = {
    "timeout": ("-s -k --signal --kill-after", 1),
    "time": ("-f -o --format --output", 0),
    "nice": ("-n --adjustment", 0),
    "nohup": ("", 0),
    "stdbuf": ("-i -o -e --input --output --error", 0),
    "command": ("", 0),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs", 0),
    "env": ("-u -C -S --unset --chdir --split-string", 0),
    "sudo": ("-u -g -C -D -h -p -r -t -T -U --user --group --chdir --host --prompt", 0),
    "doas": ("-u -C", 0),
    "exec": ("-a", 0),
    "builtin": ("", 0),
    "setsid": ("", 0),
    "busybox": ("", 0),
    "unbuffer": ("", 0),
    "caffeinate": ("-t -w", 0),
    "ionice": ("-c -n -p --class --classdata", 0),
    "taskset": ("", 1),
    "chroot": ("", 1),
    "flock": ("-w -E --timeout", 1),
    "strace": ("-e -o -p -s", 0),
    "watch": ("-n --interval", 0),
    "npx": ("-p --package", 0),
    "uvx": ("-p --python --from --with", 0),
}
_RUN_SUBCOMMANDS = {("uv", "run"), ("poetry", "run"), ("pipenv", "run"), ("bundle", "exec")}
_RUN_SUBCOMMANDS |= {("npm", "exec"), ("pnpm", "exec"), ("yarn", "exec")}
TRANSPARENT_WRAPPERS = {"timeout", "time", "nice", "nohup", "stdbuf", "command", "xargs", "env"}
_INTERPRETER = re.compile(
    r"(python|pypy|node|ruby|perl|php|lua|deno|bun|tsx|Rscript|pwsh|java)[\d.]*"
)
SHELLS = {"bash", "sh", "zsh", "dash", "ksh", "ash", "fish"}
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=", re.ASCII)
FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")


def program_of(words: Words) -> str:
    return posixpath.basename(words[0].text) if words else ""


@dataclass(frozen=True)
class Wrapped:
    """The command that a wrapper runs."""

    inner: Words
    assignments: Words = ()
    harmless: bool = False  # The wrapper adds nothing that a rule should have to allow.
    moves: bool = False  # The inner command runs in another folder.


def unwrap(words: Words) -> Wrapped | None:
    program = program_of(words)
    if len(words) > 2 and (program, words[1].text) in _RUN_SUBCOMMANDS:
        inner = split(words[2:], "-p --python --with --project --extra --group", in_order=True)
        return Wrapped(tuple(inner.operands)) if inner.operands else None
    if program not in _RUNNERS:
        return None

    valued, skipped = _RUNNERS[program]
    arguments = split(words[1:], valued, in_order=True)
    inner_words = tuple(arguments.operands[skipped:])
    assignments: Words = ()
    if program in ("env", "sudo", "time"):
        assignments = tuple(takewhile(lambda word: ASSIGNMENT.match(word.text), inner_words))
    command = inner_words[len(assignments) :]
    if not command or (program == "command" and arguments.has("-v -V")):
        return None

    own = words[: len(words) - len(inner_words)]
    harmless = program in TRANSPARENT_WRAPPERS and words[0].text == program
    harmless &= all(word.known for word in own) and not any(word.splits for word in assignments)
    if program in ("xargs", "env") or (program == "time" and arguments.has("-o --output")):
        harmless &= not arguments.options
    harmless &= not (program == "time" and assignments)  # Only the shell keyword takes them.
    if program == "xargs":
        return Wrapped(_with_input(command, arguments), assignments, harmless)
    return Wrapped(command, assignments, harmless, moves=arguments.has("-C -D --chdir"))


def _with_input(command: Words, xargs: Arguments) -> Words:
    """Put the unknown input of xargs in place of its placeholder, or else at the end."""
    placeholders = xargs.values("-I --replace")
    if not placeholders and not xargs.has("-i"):
        return (*command, XARGS_INPUT)
    mark = placeholders[0].text if placeholders else "{}"
    return tuple(
        Word(word.text.replace(mark, XARGS_INPUT.text), dynamic=True) if mark in word.text else word
        for word in command
    )


def commands_of_find(words: Words) -> Iterator[Words]:
    for start, word in enumerate(words):
        if word.text in FIND_RUNS:
            rest = (words[index] for index in range(start + 1, len(words)))
            written = takewhile(lambda each: each.text not in (";", "+"), rest)
            # What find passes begins with a folder's name, so it is never an option.
            if command := tuple(Word("./$(input)", True) if "{}" in w.text else w for w in written):
                yield command


def script_of(words: Words) -> Word | None:
    """Return the text that this command gives to a shell to run, if any."""
    program, rest = program_of(words), words[1:]
    if program in ("eval", "watch", "trap"):
        rest = tuple(split(rest, "-n --interval", in_order=True).operands)
        rest = rest[:1] if program == "trap" else rest
        return Word(" ".join(w.text for w in rest), dynamic=any(w.dynamic for w in rest))
    if program in SHELLS:
        arguments = split(rest, "-o -O --rcfile --init-file", in_order=True)
        return arguments.operands[0] if arguments.has("-c") and arguments.operands else None
    if program in ("su", "script", "flock", "env"):
        option = "-S --split-string" if program == "env" else "-c --command"
        return next(iter(split(rest, option, in_order=program == "env").values(option)), None)
    return None


def is_interpreter(words: Words) -> bool:
    return program_of(words) in SHELLS or bool(_INTERPRETER.fullmatch(program_of(words)))
