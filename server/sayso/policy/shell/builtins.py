"""Variables and shell built-ins: which change nothing that a rule depends on."""

import re

from sayso.policy.footprint import Word, Words

_HARMLESS = re.compile(
    r"NODE_ENV|CI|CGO_ENABLED|GOOS|GOARCH|GO111MODULE|RUST_BACKTRACE|RUST_LOG|RAILS_ENV|RACK_ENV"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)|(NO|FORCE)_COLOR|CLICOLOR|COLUMNS|TERM"
    r"|LANG|LC_[A-Z]+|TZ|DEBUG|VERBOSE|LOG_LEVEL"
)
# Assigning one of these, even without `export`, changes what later commands are or do.
_STEERING = re.compile(
    r"\w*(PATH|HOME|_DIRS?|ROOT|PROXY|proxy|IGNORE|OPTS|OPTIONS|PAGER|EDITOR|CERT|_FILE|BUNDLE)"
    r"|IFS|ENV|PS\d|PWD|OLDPWD|TMPDIR|SHELL|RANDOM|SRANDOM|SECONDS|OPTIND|HISTCMD|POSIXLY_CORRECT"
    r"|(BASH|LD_|DYLD_|GIT_|NODE_|PYTHON|XDG_|npm_)\w*"
)
_REWIRES = {"alias", "declare", "typeset", "local", "readonly", "let", "hash", "enable", "shopt"}
_REWIRES |= {"mapfile", "readarray", "getopts", "trap", "unset", "export", "read", "set", "wait"}
_ARITHMETIC = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}


def is_harmless(name: str, value: Word) -> bool:
    if name in ("PAGER", "GIT_PAGER"):
        return value == Word("cat")
    return bool(_HARMLESS.fullmatch(name))


def is_plain_variable(name: str) -> bool:
    is_name = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)
    return bool(is_name and (_HARMLESS.fullmatch(name) or not _STEERING.fullmatch(name)))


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
        return bool(rest) and all(
            re.fullmatch(r"[-+][euxo]+|pipefail|errexit|nounset", t) for t in rest
        )
    return name == "read" and all(text == "-r" or is_plain_variable(text) for text in rest)


def rewires_shell(words: Words) -> bool:
    """Whether it can change what the rest of the line means."""
    name, *rest = words
    if name.text in ("export", "unset"):
        return not all(is_plain_variable(word.text.partition("=")[0]) for word in rest)
    return name.text in _REWIRES and not needs_no_rule(words)


def is_plain_test(words: Words) -> bool:
    """`-v`, and arithmetic in [[ ]], run any command that is in an array subscript."""
    bracket, *rest = words
    rest = [word for word in rest if word.text not in ("]", "]]", "!")]
    if any(word.text in ("-v", "-R") for word in rest):
        return False
    if bracket.text == "[[":
        operands = [
            rest[i + d]
            for i in range(1, len(rest) - 1)
            if rest[i].text in _ARITHMETIC
            for d in (-1, 1)
        ]
        return all(re.fullmatch(r"\d+|\$[?#]", word.text) for word in operands)
    operator = rest[-2:-1]
    fixed = len(rest) <= 3 and all(word.known for word in operator)
    return all(word.known for word in rest) or (fixed and not any(w.splits or w.glob for w in rest))
