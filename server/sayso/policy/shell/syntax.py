"""Turns tree-sitter's parse into Sayso's own tree, or raises Unclear.

A parse without errors can still differ from what bash does. So only known nodes are accepted,
the text between them must be blank, and the text of each word and here-document is checked again.
"""

import contextlib
import re
from collections.abc import Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from sayso.domain.shapes import as_code
from sayso.policy.shell import quoting
from sayso.policy.shell.heredocs import MARK, Extracted, extract_heredocs
from sayso.policy.shell.tree import (
    Block,
    Piece,
    RawWord,
    Redirect,
    Script,
    Simple,
    Step,
    TooComplex,
    Unclear,
)

MAX_DEPTH = 16
_MAX_PIPES = 1_000  # A syntax error after a pipeline takes time quadratic in its length.
_CHUNK_BYTES = 256

_BASH = Language(tree_sitter_bash.language())
_OPERATORS = {"&&", "||", "|", "|&", ";", "&"}
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!"}
_KEYWORDS |= {"(", ")", "{", "}", "$(", "`", "<(", ">(", ";;", "case", "in", "esac"}
_BLOCKS = {"if_statement", "elif_clause", "else_clause", "negated_command"}
_COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignments"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_LITERALS = {"word", "number", "brace_expression", "variable_name", "test_operator", "regex"}
_LITERALS |= {"extglob_pattern", "$", "==", "=", "!=", "!", "=~"}
_RESERVED = {*_KEYWORDS, "for", "select", "function", "coproc", "[[", "]]"}
_BRACKETS = {"(", ")", "$(", "`", "<(", ">(", ";;", "}", "fi", "done", "esac"}
_BETWEEN_WORDS = re.compile(r"(?:\\\n)*[ \t](?:[ \t]|\\\n)*")
_BLANK = re.compile(r"(?:[ \t\n]|\\\n)*")
_WIDE_AFTER_BRACE = re.compile(rb"(\{[0-9.]*)([\x80-\xff]+)")


def parse(line: str) -> Script:
    """Parse a line, with its here-documents extracted first where that is safe."""
    if (extracted := extract_heredocs(line)).texts:
        reader = _Reader(extracted)
        with contextlib.suppress(Unclear):
            script = reader.read()
            if not reader.unused:
                return script
    return _Reader(Extracted(line)).read()


def _safe_to_scan(source: bytes) -> bytes:
    """Replace non-ASCII bytes after a brace, which can crash tree-sitter-bash 0.25 in isdigit.

    The length stays the same, and each node's text is taken from the real source.
    """
    return _WIDE_AFTER_BRACE.sub(lambda found: found[1] + b"x" * len(found[2]), source)


def _syntax_tree(source: bytes) -> Node:
    """Parse with tree-sitter, or raise `Unclear`.

    After an error, tree-sitter may scan the rest of the line again for every character in it. So
    it is given the source in chunks, and past a limit only blanks.
    """
    reads_left = 1_000 + len(source) // 4

    def read(offset: int, _: Point) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        chunk = source[offset : offset + _CHUNK_BYTES]
        # An empty chunk could end the input within a character, which crashes tree-sitter.
        return chunk if reads_left > 0 else b" " * len(chunk)

    root = Parser(_BASH).parse(read).root_node
    if root.has_error or reads_left <= 0:
        raise Unclear("it does not parse")
    return root


class _Reader:
    def __init__(self, extracted: Extracted) -> None:
        self._extracted = extracted
        self._source = extracted.line.encode()
        self._depth = 0
        self.unused = dict(extracted.texts)

    def read(self) -> Script:
        if self._source.count(b"<<") > MAX_DEPTH or self._source.count(b"|") > _MAX_PIPES:
            raise TooComplex
        root = _syntax_tree(_safe_to_scan(self._source))
        children, end = root.children, len(self._source)
        self.check_blank(0, children[0].start_byte if children else end)
        self.check_blank(children[-1].end_byte if children else 0, end)
        return self.script(children)

    def text(self, node: Node) -> str:
        return self.span(node.start_byte, node.end_byte)

    def span(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def check_blank(self, start: int, end: int) -> str:
        if not _BLANK.fullmatch(gap := self.span(start, end)):
            raise Unclear("it holds an unusual character between words")
        return gap

    def script(self, nodes: list[Node]) -> Script:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooComplex
        steps: Script = []
        self._extend(steps, nodes, ";")
        self._depth -= 1
        return steps

    def _extend(self, steps: Script, nodes: list[Node], operator: str) -> None:
        """Append steps, with lists and pipelines flattened: tree-sitter nests them unlike bash."""
        for before, node in pairwise(nodes):
            gap = self.check_blank(before.end_byte, node.start_byte).replace("\\\n", "")
            after_keyword = not gap and before.type in _RESERVED - _BRACKETS
            if after_keyword and self.text(node)[:1] not in "();&|":
                raise Unclear("it is not clear where one word ends")
            statements = before.is_named and node.is_named and node.type != "comment"
            if statements and "\n" not in gap and not node.type.endswith(("_clause", "_group")):
                raise Unclear("it is not clear where one command ends")

        for node in nodes:
            if node.type == "comment":
                self._comment(node)
            elif node.type == "&" and steps:
                steps[-1].in_background = True
            elif node.type in _OPERATORS:
                operator = "|" if node.type == "|&" else node.type
            elif node.type not in _KEYWORDS:
                self._statement(steps, node, operator)
                operator = ";"

    def _comment(self, node: Node) -> None:
        before = b""  # The two bytes before the `#`, without line continuations.
        at = node.start_byte
        while at and len(before) < 2:
            if self._source.endswith(b"\\\n", 0, at):
                at -= 2
            else:
                at -= 1
                before = self._source[at : at + 1] + before
        if before and (before[-1:] not in b" \t\n;" or before[-2:-1] == b"\\"):
            raise Unclear("it holds a # that may not start a comment")

    def _statement(self, steps: Script, node: Node, operator: str) -> None:
        if node.type in ("list", "pipeline"):
            self._extend(steps, node.children, operator)
        elif node.type == "redirected_statement":
            self._redirected(steps, node, operator)
        elif node.type in _COMMANDS or node.type == "variable_assignment":
            simple = Simple(self._as_written(node))
            steps.append(Step(operator, simple))
            self._command(steps, simple, node)
        else:
            steps.append(Step(operator, self._compound(node)))

    def _redirected(self, steps: Script, node: Node, operator: str) -> None:
        first, *rest = node.children
        if first.type in _REDIRECTS:  # There is no command, as in `> file`.
            steps.append(Step(operator, Simple(self._as_written(node))))
        else:
            self._statement(steps, first, operator)
            self._show_redirects(steps[-1].node, rest)
        owner = steps[-1].node
        # tree-sitter drops a lone dash that comes before a here-document.
        gap = self.span(first.end_byte, rest[0].start_byte) if rest else ""
        has_dash = re.fullmatch(r"[ \t]+-[ \t]*", gap)
        if has_dash:
            self._arguments(owner, [[Piece("-", False)]])
        self._check_separate(rest if has_dash else node.children)
        for child in node.children if first.type in _REDIRECTS else rest:
            self._redirect(steps, owner, child)

    def _compound(self, node: Node) -> Simple | Block:
        children = node.children
        match node.type:
            case "subshell":
                return Block("subshell", self.script(children))
            case "compound_statement" | "do_group" if children[0].type != "((":
                return Block("group", self.script(children))
            case "while_statement":
                return Block("loop", self.script(children))
            case "for_statement" if children[0].type == "for":
                header = [child for child in children[:-1] if child.type != ";"]
                self._check_separate(header, lines=True)
                values = [self.word(value) for value in node.children_by_field_name("value")]
                return Block("loop", self.script(children[-1:]), self.text(children[1]), values)
            case "case_statement":
                return self._case(node)
            case "test_command" if children[0].type in ("[", "[["):
                leaves = list(self._test_words(node))
                self._check_separate(leaves)
                words = [self._test_word(leaf, children[0].type) for leaf in leaves]
                return Simple(self.text(node), words=words)
            case kind if kind in _BLOCKS:
                return Block("maybe", self.script(children))
            case kind:
                raise Unclear(f"it holds a {kind.replace('_', ' ')}")

    def _case(self, node: Node) -> Block:
        for parent in (node, *(item for item in node.children if item.type == "case_item")):
            for before, after in pairwise(parent.children):
                self.check_blank(before.end_byte, after.start_byte)
        self._check_separate(node.children[:3])
        body: Script = []
        values = [self.word(node.children[1])]
        for item in node.named_children[1:]:
            if item.type == "comment":
                continue
            end = next(i for i, child in enumerate(item.children) if child.type == ")")
            if re.search(r"[$`<>]", self.span(item.start_byte, item.children[end].start_byte)):
                raise Unclear("a pattern of its case holds an expansion")
            body.append(Step(";", Block("maybe", self.script(item.children[end:]))))
        return Block("maybe", body, values=values)

    def _test_words(self, node: Node) -> Iterator[Node]:
        waiting = [node]
        while waiting:
            node = waiting.pop()
            if node.type in ("test_command", "unary_expression", "binary_expression"):
                waiting += reversed(node.children)
            else:
                yield node

    def _test_word(self, node: Node, bracket: str) -> RawWord:
        joins = bracket == "[[" and node.type in ("&&", "||")
        if joins or node.type in ("[", "]", "[[", "]]"):
            return [Piece(node.type, True)]
        return self.word(node)

    def _check_separate(self, nodes: list[Node], *, lines: bool = False) -> None:
        """Check that bash sees separate words too: not joined, and not on a new line."""
        for before, node in pairwise(nodes):
            gap = self.span(before.end_byte, node.start_byte)
            if not gap and node.type in _REDIRECTS and not self.text(node)[0].isdigit():
                if self.text(before).isdigit() or re.fullmatch(r"\{\w+}", self.text(before)):
                    raise Unclear("it holds an unusual redirect")
            elif not _BETWEEN_WORDS.fullmatch(gap.replace(";", " ") if lines else gap):
                raise Unclear("it is not clear where one word ends")

    def _command(self, steps: Script, simple: Simple, node: Node) -> None:
        children = [node] if node.type == "variable_assignment" else node.children
        self._check_separate(children)
        for child in children:
            if child.type in _REDIRECTS:
                self._redirect(steps, simple, child)
            elif child.type == "variable_assignment":
                name, value = self._assignment(child)
                if simple.words:  # It is an argument of `export` or the like.
                    simple.words.append([Piece(f"{name}=", True), *value])
                else:
                    simple.assignments.append((name, value))
            elif child.type == "command_name":
                if self.text(child) in _RESERVED or re.match(r"\w+(\[.*)?\+?=", self.text(child)):
                    raise Unclear(f"it uses {as_code(self.text(child))} in an unusual way")
                simple.words.append(self.word(child.children[0]))
            elif not child.is_named and not simple.words:
                simple.words.append([Piece(child.type, False)])
            else:
                simple.words.append(self.word(child))

    def _assignment(self, node: Node) -> tuple[str, RawWord]:
        name, sign, *value = node.children
        if not re.fullmatch(r"[A-Za-z_]\w*", self.text(name), re.ASCII) or sign.type != "=":
            raise Unclear("it holds an unusual assignment")
        if value and value[0].start_byte != sign.end_byte:
            raise Unclear("it is not clear where one word ends")
        return self.text(name), self.word(value[0]) if value else []

    def _redirect(self, steps: Script, owner: Simple | Block, node: Node) -> None:
        if node.type not in _REDIRECTS:
            raise Unclear("it holds an unusual redirect")
        children = [child for child in node.children if child.type != "file_descriptor"]
        operator = self.span(node.start_byte, children[0].end_byte)
        if not re.fullmatch(r"\d*[<>&|-]+", operator):
            raise Unclear("it holds an unusual redirect")
        if node.type == "heredoc_redirect":
            self._heredoc(steps, owner, children)
            return

        operands = children[1:]
        if operands and "\n" in self.check_blank(children[0].end_byte, operands[0].start_byte):
            raise Unclear("it is not clear where one word ends")
        self._check_separate(operands)
        words = [self.word(operand) for operand in operands]
        if operator.lstrip("0123456789") == "<" and self.text(operands[0]) in self.unused:
            operator, words[0] = "<<", [self.unused.pop(self.text(operands[0]))]
        owner.redirects.append(Redirect(operator, [] if operator.endswith("-") else words.pop(0)))
        # tree-sitter makes the words after a redirect its children, but they are arguments.
        self._arguments(owner, words)

    def _as_written(self, node: Node) -> str:
        return self._extracted.as_written(self.text(node))

    def _show_redirects(self, owner: Simple | Block, nodes: list[Node]) -> None:
        """Add to a command's text the redirects that tree-sitter puts outside its node."""
        if isinstance(owner, Simple):
            shown = (node for node in nodes if node.type in _REDIRECTS - {"heredoc_redirect"})
            owner.text = " ".join([owner.text, *map(self._as_written, shown)])

    def _arguments(self, owner: Simple | Block, words: list[RawWord]) -> None:
        if words:
            if not isinstance(owner, Simple) or not owner.words:
                raise Unclear("it holds words after a redirect")
            owner.words += words

    def _heredoc(self, steps: Script, owner: Simple | Block, children: list[Node]) -> None:
        opener, start, *middle, end = children
        middle = [child for child in middle if child.type != "heredoc_body"]
        line_end = (middle[-1] if middle else start).end_byte
        rest = self._source[line_end:].decode(errors="replace")
        text, count = quoting.heredoc(self.text(start), rest, 0, strip_tabs=opener.type == "<<-")
        length = len(rest[:count].encode())
        if "\n" in self.span(opener.end_byte, line_end) or line_end + length != end.end_byte:
            raise Unclear("it is not clear where its here-document ends")
        owner.redirects.append(Redirect("<<", [text]))
        self._show_redirects(owner, middle)

        for index, child in enumerate(middle):
            if child.type in ("pipeline", "&&", "||"):
                self._extend(steps, middle[index:], ";")
                break
            if child.type in _REDIRECTS:
                self._redirect(steps, owner, child)
            else:
                self._arguments(owner, [self.word(child)])

    def word(self, node: Node, *, quoted: bool = False) -> RawWord:
        text = self.text(node)
        match node.type:
            case kind if kind in _LITERALS:
                return quoting.unquoted(text)
            case "raw_string" if "'" not in text[1:-1]:
                return [Piece(text[1:-1], True)]
            case "ansi_c_string":
                return [quoting.ansi_quoted(text)]
            case "string":
                return self._string(node)
            case "concatenation" if "".join(map(self.text, node.children)) == text:
                if any(child.type == "$" for child in node.children[:-1]):
                    raise Unclear("it holds an unusual expansion")
                return [piece for child in node.children for piece in self.word(child)]
            case "simple_expansion" | "expansion" | "arithmetic_expansion":
                piece = quoting.expansion(text.lstrip(), quoted)
                return [*self._leading_blanks(text, quoted), piece]
            case "command_substitution" | "process_substitution":
                inner = text.lstrip()
                odd_ticks = inner[0] == "`" and re.search(rf"[\\`#]|<<|{MARK}", inner[1:-1])
                if odd_ticks or inner.startswith(("$((", "$`")):
                    raise Unclear("it holds an unusual substitution")
                script = self.script(node.children)
                piece = Piece(inner, quoted, "output", script=script)
                return [*self._leading_blanks(text, quoted), piece]
            case kind:
                raise Unclear(f"it holds a {kind.replace('_', ' ')}")

    def _leading_blanks(self, text: str, quoted: bool) -> RawWord:
        """Return the blanks before an expansion, which tree-sitter counts as part of it."""
        blanks = text[: len(text) - len(text.lstrip())]
        if blanks and not quoted:
            raise Unclear("it is not clear where one word ends")
        return [Piece(blanks, True)] if blanks else []

    def _string(self, node: Node) -> RawWord:
        if not self.text(node).startswith('"'):
            raise Unclear("it is not clear where one word ends")
        pieces: RawWord = []
        at = node.start_byte + 1
        for child in node.named_children:
            if child.type != "string_content":
                before = self.span(at, child.start_byte)
                pieces.append(quoting.double_quoted(before, before_expansion=True))
                pieces += self.word(child, quoted=True)
                at = child.end_byte
        return [*pieces, quoting.double_quoted(self.span(at, node.end_byte - 1))]
