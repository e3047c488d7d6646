"""Tells which variables and shell built-ins can change the meaning of a command line."""

import re

from sayso.policy.footprint import Word, Words

_HARMLESS = re.compile(
    r"NODE_ENV|CI|CGO_ENABLED|GOOS|GOARCH|GO111MODULE|RUST_BACKTRACE|RUST_LOG|RAILS_ENV|RACK_ENV"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)|(NO|FORCE)_COLOR|CLICOLOR|COLUMNS|TERM"
    r"|LANG|LC_[A-Z]+|TZ|DEBUG|VERBOSE|LOG_LEVEL"
)
# Assigning one of these, even without `export`, changes what later commands are or do.
_AFFECTS_COMMANDS = re.compile(
    r"\w*(PATH|HOME|_DIRS?|ROOT|PROXY|proxy|IGNORE|OPTS|OPTIONS|PAGER|EDITOR|CERT|_FILE|BUNDLE)"
    r"|IFS|ENV|PS\d|PWD|OLDPWD|TMPDIR|SHELL|RANDOM|SRANDOM|SECONDS|OPTIND|HISTCMD|POSIXLY_CORRECT"
    r"|(BASH|LD_|DYLD_|GIT_|NODE_|PYTHON|XDG_|npm_)\w*"
)
_STATEFUL_BUILTINS = {
    "alias",
    "declare",
    "typeset",
    "local",
    "readonly",
    "let",
    "hash",
    "enable",
    "shopt",
}
_STATEFUL_BUILTINS |= {
    "mapfile",
    "readarray",
    "getopts",
    "trap",
    "unset",
    "export",
    "read",
    "set",
    "wait",
}
_ARITHMETIC = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}


def is_harmless(name: str, value: Word) -> bool:
    """Whether a command can have this `NAME=value` prefix without a rule naming it."""
    if name in ("PAGER", "GIT_PAGER"):
        return value == Word("cat")
    return bool(_HARMLESS.fullmatch(name))


def is_plain_variable(name: str) -> bool:
    """Whether assigning this variable leaves later commands unchanged."""
    is_name = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    return bool(is_name and (_HARMLESS.fullmatch(name) or not _AFFECTS_COMMANDS.fullmatch(name)))


def needs_no_rule(words: Words) -> bool:
    name, *rest = [word.text for word in words]
    if name in ("true", "false", ":", "exit"):
        return True
    if name == "export":
        pairs = [text.partition("=") for text in rest]
        return bool(pairs) and all(is_harmless(key, Word(value)) for key, _, value in pairs)
    if name == "wait" and rest == ["$!"]:
        return True
    if not all(word.known for word in words):
        return False
    if name in ("break", "continue", "wait"):
        return all(map(str.isdigit, rest))
    if name == "set":
        safe = r"[-+][euxo]+|pipefail|errexit|nounset"
        return bool(rest) and all(re.fullmatch(safe, text) for text in rest)
    return name == "read" and all(text == "-r" or is_plain_variable(text) for text in rest)


def changes_shell_state(words: Words) -> bool:
    """Whether it can change what the rest of the line means."""
    name, *rest = words
    if name.text in ("export", "unset"):
        return not all(is_plain_variable(word.text.partition("=")[0]) for word in rest)
    return name.text in _STATEFUL_BUILTINS and not needs_no_rule(words)


def is_plain_test(words: Words) -> bool:
    """Whether a test is safe. `-v`, and arithmetic in `[[ ]]`, run commands in subscripts."""
    bracket, *rest = words
    rest = [word for word in rest if word.text not in ("]", "]]", "!")]
    if any(word.text in ("-v", "-R") for word in rest):
        return False
    if bracket.text == "[[":
        operators = (i for i in range(1, len(rest) - 1) if rest[i].text in _ARITHMETIC)
        operands = [word for i in operators for word in (rest[i - 1], rest[i + 1])]
        return all(re.fullmatch(r"\d+|\$[?#]", word.text) for word in operands)
    operator = rest[-2:-1]
    fixed = len(rest) <= 3 and all(word.known for word in operator)
    return all(word.known for word in rest) or (fixed and not any(w.splits or w.glob for w in rest))
