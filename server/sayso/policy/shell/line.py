"""Walks a shell line, tracking its folder and variables, and makes a part for each command."""

import posixpath
import re
from collections import ChainMap, Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, dropwhile

from sayso.domain.shapes import as_code
from sayso.policy.footprint import UNKNOWN_TARGET, Command, Footprint, Part, Word, Words
from sayso.policy.shell import builtins
from sayso.policy.shell.budget import Budget
from sayso.policy.shell.commands import (
    CommandContext,
    FileSystem,
    Folders,
    fill_part,
    note_variable,
    resolve_targets,
)
from sayso.policy.shell.expansion import expand
from sayso.policy.shell.syntax import MAX_DEPTH, parse
from sayso.policy.shell.tree import Block, RawWord, Redirect, Script, Simple, TooComplex, Unclear
from sayso.policy.shell.wrappers import ASSIGNMENT, SHELLS, commands_of_find, program_of, script_of

MAX_CHARS = 20_000
MAX_COMMANDS = 200
_MAX_TRACKED = 12  # The most loop values, or possible folders, that are tracked one by one.
_ANYWHERE: Folders = frozenset({None})
_SETTERS = re.compile(
    r"\b(read|printf|mapfile|readarray|getopts|eval|source|unset|declare|typeset|export|let|IFS)\b"
    r"|(^|[\s;&|(])\.\s+\S*[./]"
)
_TOO_BIG = (
    f"The command is too large to check: over {MAX_CHARS:,} characters, {MAX_COMMANDS} commands "
    f"or {MAX_DEPTH} levels, or too many pipes, expanded words or paths."
)


def analyse_command_line(line: str, folder: str, files: FileSystem) -> Footprint:
    """Return the line's footprint. This never raises: unclear commands are marked opaque."""
    walk = _Walk(line, files)
    try:
        if len(line) > MAX_CHARS:
            raise TooComplex
        walk.text(line, _State(frozenset({folder})))
    except (TooComplex, RecursionError):
        unchecked = Part(line, Command(opaque="it is too large"))
        return Footprint((*walk.parts, unchecked), why_unchecked=_TOO_BIG)
    return Footprint(tuple(walk.parts or [Part(line, Command())]))


@dataclass(frozen=True)
class _State:
    folders: Folders
    values: dict[str, Word] = field(default_factory=dict)  # The variables with known values.
    inner: bool = False  # Another command runs this one, as `bash -c` or `xargs` does.
    piped: bool = False
    depth: int = 0

    def deeper(self) -> "_State":
        if self.depth >= MAX_DEPTH:
            raise TooComplex
        return replace(self, depth=self.depth + 1, piped=False)


def _precedes_program(text: str) -> bool:
    return text in ("then", "do", "else", "if", "!") or bool(ASSIGNMENT.match(text))


class _Walk:
    """Collects the parts. Its methods return the folders where the shell may be afterwards.

    A pair of such sets gives the folders after success, and then after failure.
    """

    def __init__(self, line: str, files: FileSystem) -> None:
        self._line = line
        self._files = Budget(files)
        self._sets_pwd = "PWD=" in line
        self._names_cdpath = "CDPATH" in line
        self.parts: list[Part] = []
        self._last: tuple[str, Command] | None = None

    def text(self, line: str, state: _State) -> Folders:
        try:
            return self._script(parse(line), state)
        except TooComplex:
            raise
        except (Unclear, LookupError, ValueError, StopIteration) as error:
            depths = accumulate((char in "({") - (char in ")}") for char in line)
            if max(depths, default=0) > MAX_DEPTH:
                raise TooComplex from None
            why = str(error) if isinstance(error, Unclear) else "it does not parse"
            _, command = self._new_part(line, state)
            command.opaque = why
            self._scan_unparsed(line, state)
            return state.folders | _ANYWHERE

    def _scan_unparsed(self, line: str, state: _State) -> None:
        """Scan a line that does not parse, ignoring quotes, so that deny rules still match."""
        state = replace(state, inner=True)
        for name in re.findall(r">[>|]?[ \t]*[\"']?([^\s;&|<>()\"']+)", line)[: MAX_COMMANDS // 4]:
            word = Word(re.sub(r"^~", lambda _: self._files.home or "~", name), "$" in name)
            part, _ = self._new_part(f"> {name}", state)
            part.writes += resolve_targets([word], state.folders, self._files)
        for chunk in re.split(r"[;&|\n`(){}]", re.sub(r"\\\n|[\\'\"]", "", line)):
            written = chunk.replace("~", self._files.home or "~").split()
            if texts := list(dropwhile(_precedes_program, written)):
                words = tuple(Word(text, dynamic="$" in text) for text in texts)
                part, command = self._new_part(chunk.strip(), state)
                fill_part(part, command, words, CommandContext(state.folders, self._files))

    def _script(self, script: Script, state: _State) -> Folders:
        # The possible folders if the list so far succeeded, if it failed, and where it began.
        passed = failed = began = state.folders
        last: Command | None = None
        for index, step in enumerate(script):
            if step.operator == ";":
                passed = failed = began = passed | failed
            start = (failed if step.operator == "||" else passed) or began
            if step.operator == "|":
                start = passed | failed
            self._last = (step.operator, last) if last else None

            piped = step.operator == "|" or (state.piped and not index)
            step_state = replace(state, folders=start, piped=piped)
            on_success, on_failure = self._node(step.node, step_state)
            last = self._last[1] if self._last else None
            following = script[index + 1].operator if index + 1 < len(script) else ";"
            if "|" in (step.operator, following):
                on_success = on_failure = start  # Each stage of a pipeline is a subshell.
            if step.in_background:
                passed = failed = began
            else:
                passed = on_success | (passed if step.operator == "||" else frozenset())
                failed = on_failure | (failed if step.operator in ("&&", "|") else frozenset())
            if step.operator == ";" and following != "|" and not step.in_background:
                state = replace(state, values=state.values | self._constants(step.node, state))
            if len(passed | failed) > _MAX_TRACKED:
                passed = failed = _ANYWHERE
        return passed | failed

    def _constants(self, node: Simple | Block, state: _State) -> dict[str, Word]:
        """Return the variable that this step sets, if it is set only once and to plain text."""
        if isinstance(node, Block) or node.words or node.redirects or len(node.assignments) != 1:
            return {}
        [(name, raw)] = node.assignments
        plain = all(piece.kind == "literal" and not re.search(r"[{~]", piece.text) for piece in raw)
        if plain and builtins.is_plain_variable(name) and self._is_set_once(name):
            return {name: Word("".join(piece.text for piece in raw))}
        return {}

    def _node(self, node: Simple | Block, state: _State) -> tuple[Folders, Folders]:
        if isinstance(node, Simple):
            return self._simple(node, state)
        if node.redirects:
            text = " ".join(r.operator + "".join(p.text for p in r.target) for r in node.redirects)
            self._simple(Simple(text, redirects=node.redirects), state)
        values = [word for raw in node.values for word in self._words(raw, state)]
        after = self._block(node, values, replace(state.deeper(), piped=state.piped))
        return after, after

    def _block(self, block: Block, values: list[Word], state: _State) -> Folders:
        name = block.variable
        if name and not builtins.is_plain_variable(name):
            raise Unclear(f"its loop sets {as_code(name)}")
        if name and 0 < len(values) <= _MAX_TRACKED and self._is_set_once(name):
            ends = state.folders
            for value in values:
                bound = {} if value.dynamic else {name: value}
                round_state = replace(state, folders=ends, values=state.values | bound)
                ends |= self._script(block.body, round_state)
            return ends if ends == state.folders else ends | _ANYWHERE

        ends = self._script(block.body, state)
        if block.kind == "loop" and ends != state.folders:
            return self._script(block.body, replace(state, folders=_ANYWHERE)) | _ANYWHERE
        return {"subshell": state.folders, "group": ends}.get(block.kind, ends | state.folders)

    def _is_set_once(self, name: str) -> bool:
        return self._times_set[name] == 1 and name != "_"

    @cached_property
    def _times_set(self) -> Counter[str]:
        """How often the line sets each variable. Empty if it can set them in ways not seen here."""
        text = re.sub(r"\\\n|[\\'\"]", "", self._line)
        if _SETTERS.search(text):
            return Counter()
        assigned = re.findall(r"\b(\w+)\+?=", text)
        return Counter([*assigned, *re.findall(r"\bfor\s+(?=(\w+))", text)])

    @cached_property
    def _inherited(self) -> dict[str, Word]:
        """The known variables of the environment that the line leaves alone."""
        values = {}
        if self._files.home and not re.search(r"\bHOME\+?=", self._line):
            values["HOME"] = Word(self._files.home)
        if self._files.temp_dir and not re.search(r"(?<![${])TMPDIR", self._line):
            values["TMPDIR"] = Word(self._files.temp_dir)
        return values

    def _words(self, raw: RawWord, state: _State) -> list[Word]:
        folder = next(iter(state.folders)) if len(state.folders) == 1 else None
        here = {"PWD": Word(folder)} if folder and not self._sets_pwd else {}
        values = ChainMap(here, self._inherited, state.values)
        # The size is counted before expanding, since one word can repeat a long value many times.
        names = ("PWD" if piece.kind == "output" else piece.name for piece in raw)
        self._files.count(values[name] for name in names if name and name in values)

        for piece in raw:
            quoted = replace(piece, quoted=True)
            # `$(pwd)`, and `$(cat <<EOF)` of plain text, have known values and need no rule.
            is_text = piece.text[:1] in "$`" and expand([quoted], values)[0].known
            if piece.kind == "output" and not is_text:
                last = self._last
                self._script(piece.script, state.deeper())
                self._last = last
        words = expand(raw, values)
        self._files.count(words)
        return words

    def _new_part(self, text: str, state: _State) -> tuple[Part, Command]:
        if len(self.parts) >= MAX_COMMANDS:
            raise TooComplex
        command = Command(inner=state.inner)
        self.parts.append(Part(text, command))
        return self.parts[-1], command

    def _simple(self, simple: Simple, state: _State) -> tuple[Folders, Folders]:
        part, command = self._new_part(simple.text, state)
        command.after = self._last
        self._last = (";", command)
        words = tuple(word for raw in simple.words for word in self._words(raw, state))
        for name, raw in simple.assignments:
            value = Word("".join(word.text for word in self._words(raw, state)))
            if words or not builtins.is_plain_variable(name):
                note_variable(command, name, value)
        inputs = [self._redirect(part, command, each, state) for each in simple.redirects]

        if not words:
            command.neutral = command.read_only = not command.variables
            return state.folders, state.folders
        count = len(self.parts)
        self._run(part, command, words, next(filter(None, inputs), None), state)
        command.runs = [each.command for each in self.parts[count:] if each.command]
        if command.words[0].text in ("cd", "pushd", "popd") or program_of(words) == "builtin":
            return self._cd(part, command, state)
        runs_in_shell = command.words[0].text in ("eval", "source", ".")
        moves = runs_in_shell and re.search(r"\bcd\b", simple.text)
        after = state.folders | _ANYWHERE if moves else state.folders
        return after, after

    def _run(
        self, part: Part, command: Command, words: Words, stdin: Word | None, state: _State
    ) -> None:
        """Fill in the part, and add parts for the commands and scripts that it runs."""
        context = CommandContext(state.folders, self._files, state.piped)
        wrapped = fill_part(part, command, words, context)
        program = program_of(command.words)
        inner = replace(state.deeper(), inner=True, values={})
        launched = commands_of_find(command.words) if program == "find" else iter(())
        if wrapped and program != "watch":
            launched = iter([wrapped.inner])
            inner = replace(inner, folders=_ANYWHERE) if wrapped.moves else inner
        for each in launched:
            self._files.count(each)
            command.views.append(each)
            child_part, child = self._new_part(" ".join(word.text for word in each), inner)
            self._run(child_part, child, each, stdin, inner)
            if command.launches:  # A pattern for the wrapper has the same limits as for its child.
                sets_variables = child.variables or (wrapped and wrapped.assignments)
                why = "it sets variables" if sets_variables else None
                command.exact_only = child.exact_only or child.opaque or why
                part.writes += child_part.writes

        script = script_of(command.words)
        has_only_options = all(word.text.startswith("-") for word in command.words[1:])
        if script is None and program in SHELLS and has_only_options:
            script = stdin or (Word("", dynamic=True) if state.piped else None)
        if script is not None:
            if script.dynamic:
                _, hidden = self._new_part(part.text, inner)
                hidden.opaque = "it hands a shell text that cannot be known"
            last = self._last
            self.text(script.text, inner)
            self._last = last

    def _redirect(
        self, part: Part, command: Command, redirect: Redirect, state: _State
    ) -> Word | None:
        """Record the redirect's files. For a here-document or here-string, return its text."""
        operator = redirect.operator.lstrip("0123456789")
        words = self._words(redirect.target, state) if redirect.target else []
        if operator in ("<<", "<<<"):
            return words[0] if words else None
        if not words or ("&" in operator[1:] and re.fullmatch(r"\d+-?|-", words[0].text)):
            return None  # It duplicates or closes a file descriptor.

        if any(word.text.startswith(("/dev/tcp/", "/dev/udp/")) for word in words):
            command.opaque = "it opens a network connection"
        named = [Word("./-") if word.text == "-" else word for word in words]
        targets = resolve_targets(named, state.folders, self._files)
        if operator.startswith("<"):
            part.reads += targets
        elif targets:
            part.writes += targets
            part.redirect_writes += targets
            command.redirects.append(words[0].text)
        return None

    def _cd(self, part: Part, command: Command, state: _State) -> tuple[Folders, Folders]:
        name, *rest = command.words
        rest = [word for word in rest if word.text != "--"] or [Word(self._files.home or "-")]
        where = rest[0]
        known = name.text == "cd" and len(rest) == 1 and where.known and where.text[:1] != "-"
        if not known or command.variables or self._names_cdpath:
            part.enters.append(UNKNOWN_TARGET)
            return _ANYWHERE, state.folders | _ANYWHERE

        # Bash takes `..` off the path as it is written, whatever links are in it.
        bases = {"/"} if where.text.startswith("/") else state.folders
        ends = frozenset(
            base and posixpath.normpath(posixpath.join(base, where.text)) for base in bases
        )
        entered = [self._files.target(end) if end else UNKNOWN_TARGET for end in ends]
        part.enters += entered
        if len(command.views) > 1:  # Under a wrapper such as timeout, the shell may not move.
            return ends | state.folders, ends | state.folders
        command.neutral = command.read_only = True
        return ends, frozenset() if all(each.is_folder for each in entered) else state.folders
