"""Walks a command line, keeping track of the folder, and gives a part for each command in it."""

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
    Files,
    Folders,
    Site,
    describe,
    note_variable,
    resolve_targets,
)
from sayso.policy.shell.expansion import expand
from sayso.policy.shell.syntax import MOST_DEPTH, TooDeep, parse
from sayso.policy.shell.tree import Block, RawWord, Redirect, Script, Simple, Unclear
from sayso.policy.shell.wrappers import ASSIGNMENT, SHELLS, commands_of_find, program_of, script_of

MOST_CHARS = 20_000
MOST_COMMANDS = 200
_MOST_ROUNDS = 12
_ANYWHERE: Folders = frozenset({None})
_SETTERS = re.compile(
    r"\b(read|printf|mapfile|readarray|getopts|eval|source|unset|declare|typeset|export|let|IFS)\b"
    r"|(^|[\s;&|(])\.\s+\S*[./]"
)
_TOO_BIG = (
    f"The command is too large to check: over {MOST_CHARS:,} characters, {MOST_COMMANDS} commands "
    f"or {MOST_DEPTH} levels, or too many pipes, expanded words or paths."
)


def analyse_command_line(line: str, folder: str, files: Files) -> Footprint:
    """Never raises. What is not understood is marked, so that it cannot be allowed by a pattern."""
    walk = _Walk(line, files)
    try:
        if len(line) > MOST_CHARS:
            raise TooDeep
        walk.text(line, _State(frozenset({folder})))
    except (TooDeep, RecursionError):
        return Footprint(
            (*walk.parts, Part(line, Command(opaque="it is too large"))), ask_reasons=(_TOO_BIG,)
        )
    return Footprint(tuple(walk.parts or [Part(line, Command())]))


@dataclass(frozen=True)
class _State:
    folders: Folders
    values: dict[str, Word] = field(default_factory=dict)
    inner: bool = False
    piped: bool = False
    depth: int = 0

    def deeper(self) -> "_State":
        if self.depth >= MOST_DEPTH:
            raise TooDeep
        return replace(self, depth=self.depth + 1, piped=False)


def _precedes_program(text: str) -> bool:
    return text in ("then", "do", "else", "if", "!") or bool(ASSIGNMENT.match(text))


class _Walk:
    def __init__(self, line: str, files: Files) -> None:
        self._line = line
        self._files = Budget(files)
        self._sets_pwd = "PWD=" in line
        self._names_cdpath = "CDPATH" in line
        self.parts: list[Part] = []
        self._last: tuple[str, Command] | None = None

    def text(self, line: str, state: _State) -> Folders:
        try:
            return self._script(parse(line), state)
        except TooDeep:
            raise
        except (Unclear, LookupError, ValueError, StopIteration) as error:
            depths = accumulate((char in "({") - (char in ")}") for char in line)
            if max(depths, default=0) > MOST_DEPTH:
                raise TooDeep from None
            why = str(error) if isinstance(error, Unclear) else "it does not parse"
            self._add(line, state).opaque = why
            self._roughly(line, state)
            return state.folders | _ANYWHERE

    def _roughly(self, line: str, state: _State) -> None:
        """Look for commands with no regard to quotes, so that a plain one is still denied."""
        state = replace(state, inner=True)
        for name in re.findall(r">[>|]?[ \t]*[\"']?([^\s;&|<>()\"']+)", line)[: MOST_COMMANDS // 4]:
            word = Word(re.sub(r"^~", lambda _: self._files.home or "~", name), "$" in name)
            self._new(f"> {name}", state)[0].writes += resolve_targets(
                [word], state.folders, self._files
            )
        for stretch in re.split(r"[;&|\n`(){}]", re.sub(r"\\\n|[\\'\"]", "", line)):
            written = stretch.replace("~", self._files.home or "~").split()
            if texts := list(dropwhile(_precedes_program, written)):
                words = tuple(Word(text, dynamic="$" in text) for text in texts)
                describe(
                    *self._new(stretch.strip(), state), words, Site(state.folders, self._files)
                )

    def _script(self, script: Script, state: _State) -> Folders:
        """Returns where the shell may be afterwards."""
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
            on_success, on_failure = self._node(
                step.node, replace(state, folders=start, piped=piped)
            )
            last = self._last[1] if self._last else None
            following = script[index + 1].operator if index + 1 < len(script) else ";"
            if "|" in (step.operator, following):
                on_success = on_failure = start  # each stage is a subshell
            if step.in_background:
                passed = failed = began
            else:
                passed = on_success | (passed if step.operator == "||" else frozenset())
                failed = on_failure | (failed if step.operator in ("&&", "|") else frozenset())
            if step.operator == ";" and following != "|" and not step.in_background:
                state = replace(state, values=state.values | self._constants(step.node, state))
            if len(passed | failed) > _MOST_ROUNDS:
                passed = failed = _ANYWHERE
        return passed | failed

    def _constants(self, node: Simple | Block, state: _State) -> dict[str, Word]:
        """A variable that is set once, to plain text, by a command that is sure to run."""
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
        if name and 0 < len(values) <= _MOST_ROUNDS and self._is_set_once(name):
            ends = state.folders
            for value in values:
                bound = {} if value.dynamic else {name: value}
                ends |= self._script(
                    block.body, replace(state, folders=ends, values=state.values | bound)
                )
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
        # Counted before it is built, since one word can repeat a long value many times.
        names = ("PWD" if piece.kind == "output" else piece.name for piece in raw)
        self._files.count(values[name] for name in names if name and name in values)

        for piece in raw:
            is_text = (
                piece.text[:1] in "$`" and expand([replace(piece, quoted=True)], values)[0].known
            )
            if piece.kind == "output" and not is_text:
                last = self._last
                self._script(piece.script, state.deeper())
                self._last = last
        words = expand(raw, values)
        self._files.count(words)
        return words

    def _new(self, text: str, state: _State) -> tuple[Part, Command]:
        if len(self.parts) >= MOST_COMMANDS:
            raise TooDeep
        command = Command(inner=state.inner)
        self.parts.append(Part(text, command))
        return self.parts[-1], command

    def _add(self, text: str, state: _State) -> Command:
        return self._new(text, state)[1]

    def _simple(self, simple: Simple, state: _State) -> tuple[Folders, Folders]:
        part, command = self._new(simple.text, state)
        command.after, self._last = self._last, (";", command)
        words = tuple(word for raw in simple.words for word in self._words(raw, state))
        for name, raw in simple.assignments:
            value = Word("".join(word.text for word in self._words(raw, state)))
            if words or not builtins.is_plain_variable(name):
                note_variable(command, name, value)
        given = [self._redirect(part, command, each, state) for each in simple.redirects]

        if not words:
            command.neutral = command.read_only = not command.variables
            return state.folders, state.folders
        count = len(self.parts)
        self._run(part, command, words, next(filter(None, given), None), state)
        command.runs = [each.command for each in self.parts[count:] if each.command]
        if command.words[0].text in ("cd", "pushd", "popd") or program_of(words) == "builtin":
            return self._cd(part, command, state)
        moves = command.words[0].text in ("eval", "source", ".") and re.search(
            r"\bcd\b", simple.text
        )
        after = state.folders | _ANYWHERE if moves else state.folders
        return after, after

    def _run(
        self, part: Part, command: Command, words: Words, given: Word | None, state: _State
    ) -> None:
        wrapped = describe(part, command, words, Site(state.folders, self._files, state.piped))
        program, inner = program_of(command.words), replace(state.deeper(), inner=True, values={})
        launched = commands_of_find(command.words) if program == "find" else iter(())
        if wrapped and program != "watch":
            launched = iter([wrapped.inner])
            inner = replace(inner, folders=_ANYWHERE) if wrapped.moves else inner
        for each in launched:
            self._files.count(each)
            command.views.append(each)
            its_part, its = self._new(" ".join(word.text for word in each), inner)
            self._run(its_part, its, each, given, inner)
            if command.launches:  # what limits a pattern for that command limits one for this
                sets = (
                    "it sets variables"
                    if its.variables or (wrapped and wrapped.assignments)
                    else None
                )
                command.exact_only = its.exact_only or its.opaque or sets
                part.writes += its_part.writes

        script = script_of(command.words)
        if (
            script is None
            and program in SHELLS
            and all(w.text[:1] == "-" for w in command.words[1:])
        ):
            script = given or (Word("", dynamic=True) if state.piped else None)
        if script is not None:
            if script.dynamic:
                self._add(part.text, inner).opaque = "it hands a shell text that cannot be known"
            last = self._last
            self.text(script.text, inner)
            self._last = last

    def _redirect(
        self, part: Part, command: Command, redirect: Redirect, state: _State
    ) -> Word | None:
        """Returns the text that it feeds to the command, if it does."""
        operator = redirect.operator.lstrip("0123456789")
        words = self._words(redirect.target, state) if redirect.target else []
        if operator in ("<<", "<<<"):
            return words[0] if words else None
        if not words or ("&" in operator[1:] and re.fullmatch(r"\d+-?|-", words[0].text)):
            return None  # it joins or closes descriptors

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
        if len(command.views) > 1:  # under a wrapper such as timeout, the shell itself may not move
            return ends | state.folders, ends | state.folders
        command.neutral = command.read_only = True
        return ends, frozenset() if all(each.is_folder for each in entered) else state.folders
