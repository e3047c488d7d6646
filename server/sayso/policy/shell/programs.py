"""Describes which files and hosts common programs act on, from their arguments."""

import glob
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from urllib.parse import urlsplit

import regex

from sayso.domain.shapes import as_code
from sayso.policy.footprint import Word, Words
from sayso.policy.shell.options import Arguments, split
from sayso.policy.shell.wrappers import FIND_RUNS, program_of


@dataclass
class Usage:
    """What one command does, as far as its words show."""

    reads: list[Word] = field(default_factory=list)
    writes: list[Word] = field(default_factory=list)
    removes: list[Word] = field(default_factory=list)
    copied_globs: list[tuple[Word, Word]] = field(default_factory=list)  # (glob, destination)
    values: set[Word] = field(default_factory=set)  # Option values, which cannot be options.
    hosts: list[str] = field(default_factory=list)
    descends: list[str] | None = None  # For a recursive read, globs for the names that it reads.
    read_only: bool = False
    filters: bool = False  # In a pipeline, it reads only its standard input.
    only_edits: bool = False
    exact_only: str | None = None


@dataclass(frozen=True)
class _Reader:
    """The options of a program that reads files, as lists separated by spaces."""

    valued: str = ""  # These take a value that is not a file.
    reads: str = ""
    writes: str = ""
    runs: str = ""  # These name a program to run, or a file that lists more files.
    script: str | None = None  # The first operand is a script, unless one of these is given.
    filters: bool = True


_GREP = _Reader(
    "-e -m -A -B -C -d -D --regexp --max-count --include --exclude --exclude-dir --context",
    reads="-f --file --exclude-from",
    script="-e -f --regexp --file",
)
_READERS = {
    **dict.fromkeys(("grep", "egrep", "fgrep"), _GREP),
    **dict.fromkeys(("cat", "tac", "nl", "rev", "strings", "od", "hexdump", "expand"), _Reader()),
    **dict.fromkeys(("md5sum", "sha1sum", "sha256sum", "cksum", "comm", "cmp"), _Reader()),
    **dict.fromkeys(("head", "tail"), _Reader("-n -c --lines --bytes")),
    **dict.fromkeys(("ls", "stat", "realpath", "readlink", "df"), _Reader("-I", filters=False)),
    "rg": _Reader(
        "-e -m -A -B -C -g -t -T -r -M -j --regexp --glob --type --max-count --context",
        reads="-f --file --ignore-file",
        runs="--pre --hostname-bin",
        script="-e -f --regexp --file --files",
    ),
    "wc": _Reader(runs="--files0-from"),
    "du": _Reader("-d", runs="--files0-from", filters=False),
    "sort": _Reader(
        "-k -t -S --key --field-separator",
        writes="-o -T --output --temporary-directory",
        runs="--compress-program --files0-from",
    ),
    "uniq": _Reader("-f -s -w"),
    "xxd": _Reader("-c -g -l -s"),
    "cut": _Reader("-b -c -d -f --delimiter --fields"),
    "paste": _Reader("-d"),
    "column": _Reader("-s -c"),
    "fold": _Reader("-w"),
    "base64": _Reader("-w", reads="-i", writes="-o"),
    "diff": _Reader("-U -x", reads="--from-file --to-file", filters=False),
    "file": _Reader(runs="-C -f --compile --files-from", filters=False),
    "tree": _Reader("-L -I -P", writes="-o", runs="-R", filters=False),
    "jq": _Reader(reads="-f --from-file --slurpfile --rawfile", script="-f --from-file"),
}
_OTHER_READERS = {"less", "more", "bat", "source", ".", "awk", "gawk", "zcat", "scp"}
_PRINTERS = {"echo", "pwd", "whoami", "id", "uname", "which", "type", "basename", "dirname"}
_PRINTERS |= {"seq", "sleep", "nproc", "true", "false", "tr", "printf"}
_MAKERS = {"mkdir": "-m --mode", "touch": "-d -t -r --date --reference", "rmdir": ""}
_WRITERS = {"tee": "", "truncate": "-s --size", "shred": "-n -s", "unlink": ""}
_WRITERS |= dict.fromkeys(("chmod", "chown", "chgrp"), "")
_FIND_WRITES = ("-fprint", "-fprint0", "-fprintf", "-fls")

# A plain sed script only prints, deletes or substitutes. `e` runs a program; `w` and `r` use files.
_BRACKET = r"\[\^?+(?:\[:[a-z]+:\]|[^{0}\]\[\\\n])++\]"
# Versions of sed differ on whether a delimiter in brackets ends the regex, so none may be there.
_REGEX = r"(?:[^{0}\\\n\[]|\\.|" + _BRACKET + ")*+"
_ADDRESS = rf"(?:\+?\d+|\$|/{_REGEX.format('/')}/)"
_SUBSTITUTE = "|".join(
    rf"s{d}{_REGEX.format(d)}{d}(?:[^{d}\\\n]|\\.)*+{d}[gpiI\d]*" for d in map(re.escape, "/|#,@:")
)
_PLAIN_SED = regex.compile(  # `re` misreads possessive groups before Python 3.11.5
    rf"(?:\s*+(?:{_ADDRESS}(?:,{_ADDRESS})?)?!?"
    rf"(?:[aic][ \\].*+\Z|[pdq=]|{_SUBSTITUTE})\s*+(?:;|$))++"
)


def usage_of(words: Words) -> Usage:
    program, rest = program_of(words), words[1:]
    if program in _READERS:
        usage = _reader(program, rest)
    elif program in _PRINTERS:
        may_have_v = any(word.text.startswith("-v") or word.may_be_option for word in rest[:1])
        why = "`printf -v` sets a variable" if program == "printf" and may_have_v else None
        return Usage(read_only=not why, filters=program == "tr", exact_only=why)
    elif program == "date":
        return Usage(read_only=all(w.known and re.match(r"\+|-[uIR]$", w.text) for w in rest))
    elif program in ("cp", "mv", "ln", "install", "rsync"):
        usage = _copier(program, rest)
    elif program in ("curl", "wget"):
        usage = _fetcher(program, rest)
    else:
        usage = _other(program, rest)

    if any(word.may_be_option and word not in usage.values for word in rest):
        usage.read_only = usage.filters = usage.only_edits = False
    return usage


def _reader(program: str, rest: Words) -> Usage:
    table = _READERS[program]
    arguments = split(rest, f"{table.valued} {table.reads} {table.writes}")
    files = arguments.operands
    if table.script is not None and not arguments.has(table.script):
        files = files[1:]
    usage = Usage(reads=files + arguments.values(table.reads))
    usage.writes = arguments.values(table.writes)
    if program in ("uniq", "xxd"):
        usage.reads, usage.writes = files[:1], files[1:]
    if arguments.has(table.runs):
        usage.exact_only = (
            f"this option of {as_code(program)} can run a program or reach other files"
        )

    values = {word for word in arguments.values(table.valued) if not word.splits}
    usage.values = values.difference(arguments.operands)
    usage.descends = _recursive_globs(program, arguments)
    usage.read_only = not usage.writes and not usage.exact_only
    usage.filters = table.filters and usage.read_only and not usage.reads
    if usage.descends is not None and not files:
        usage.filters &= program == "rg"  # Unlike `grep -r`, rg reads its pipe if it has one.
        usage.reads.append(Word("."))
    return usage


def _recursive_globs(program: str, arguments: Arguments) -> list[str] | None:
    if program == "rg":
        hidden = arguments.has("-u -. --hidden --unrestricted -g --glob")
        return ["*" if hidden else "[!.]*"]
    is_grep = _READERS[program] is _GREP
    recursive = arguments.has("-r -R --recursive --dereference-recursive -d --directories")
    if recursive and (is_grep or program == "diff"):
        return [word.text for word in arguments.values("--include")] or ["*"]
    return None


def _copier(program: str, rest: Words) -> Usage:
    arguments = split(rest, "-t -S -m --target-directory --suffix")
    sources, places = arguments.operands, arguments.values("-t --target-directory")
    if not places and len(sources) > 1:
        sources, places = sources[:-1], sources[-1:]
    folders = [place for place in places[-1:] if place.known]  # A second `-t` is an error.
    # Where the last operand is a folder, each source lands in it under its own name.
    inside = [
        Word(f"{place.text}/{posixpath.basename(source.text.rstrip('/'))}", not source.known)
        for place in folders
        for source in sources
        if not source.glob
    ]
    usage = Usage(reads=sources, writes=[*places, *inside], only_edits=program in ("cp", "mv"))
    copies_contents = arguments.has("-T --no-target-directory")
    for source in sources:
        if source.known and (source.text.endswith("/.") or copies_contents):
            globs = [Word("*", glob=f"{glob.escape(source.text)}/{name}") for name in ("*", ".*")]
        else:
            globs = [source] if source.glob else []
        usage.copied_globs += [(each, place) for each in globs for place in folders]
    if program == "mv":
        usage.removes = sources
    elif program == "ln" or arguments.has("-l -s --link --symbolic-link"):
        usage.writes += sources  # A link is another way to write its source.
    if program != "ln":
        usage.descends = ["*"]
    return usage


def _fetcher(program: str, rest: Words) -> Usage:
    if program == "curl":
        writes = "-o -D -c --output --output-dir --dump-header --cookie-jar"
        reads, hides = "-T --upload-file", "-K -x --config --proxy --resolve --connect-to"
        data = "-d -F -H --data --data-binary --data-urlencode --json --form --header"
        valued = f"{data} -X -A -e -u -m -w -b --request --max-time --retry --data-raw --user-agent"
    else:
        writes = "-O -o -a -P --output-document --output-file --directory-prefix"
        reads, hides = "--post-file --body-file", "-i -e --input-file --execute"
        data, valued = "", "-t -T -U --header --post-data --timeout --tries --user-agent"
    arguments = split(rest, f"{valued} {writes} {reads} {hides}")

    usage = Usage(reads=arguments.values(reads), writes=arguments.values(writes))
    for word in arguments.values(data):
        if sent := re.match(r"(?:[\w-]*=?[@<])([^;]+)", word.text):
            usage.reads.append(replace(word, text=sent[1]))
    usage.hosts = [_host_of(word) for word in (*arguments.operands, *arguments.values("--url"))]
    if arguments.has("-O --remote-name") if program == "curl" else not usage.writes:
        urls = (word.text.partition("?")[0] for word in arguments.operands)
        paths = (url.split("://")[-1].partition("/")[2] for url in urls)
        usage.writes += [Word(name) for path in paths if (name := posixpath.basename(path))]
    if arguments.has(hides):
        usage.hosts.append("")
    return usage


def _host_of(word: Word) -> str:
    try:
        parts = urlsplit(word.text if "://" in word.text else f"//{word.text}")
    except ValueError:
        return ""
    unclear = word.splits or re.search(r"[$`{}\\%*?]", parts.netloc)
    return "" if unclear else parts.hostname or ""


def _other(program: str, rest: Words) -> Usage:
    if program == "rm":
        arguments = split(rest)
        whole = arguments.has("-r -R --recursive") or any(word.splits for word in rest)
        files = arguments.operands
        removes = [file for file in files if whole or not file.dynamic]
        return Usage(writes=files, removes=removes, only_edits=True)
    if program in _MAKERS or program in _WRITERS:
        files = split(rest, (_MAKERS | _WRITERS)[program]).operands
        removes = [file for file in files if program == "rmdir" and not file.dynamic]
        return Usage(writes=files, removes=removes, only_edits=program in _MAKERS)
    if program == "dd":
        reads = [replace(word, text=word.text[3:]) for word in rest if word.text[:3] == "if="]
        writes = [replace(word, text=word.text[3:]) for word in rest if word.text[:3] == "of="]
        return Usage(reads, writes)
    if program in ("tar", "zip", "unzip"):
        arguments = split(rest, "-C -d --directory")
        has_x = any(word.text.isalpha() and "x" in word.text for word in rest[:1])  # tar xf
        extracts = has_x or arguments.has("-x --extract --get")
        unpacks = program == "unzip" or (program == "tar" and extracts)
        places = arguments.values("-C -d --directory") if unpacks else []
        return Usage(reads=arguments.operands, writes=places, descends=None if unpacks else ["*"])
    if program == "perl" and (arguments := split(rest, "-e -E -I -M")).has("-i"):
        return Usage(reads=arguments.operands, writes=arguments.operands)
    if program == "command":  # A `command` that runs something has been unwrapped already.
        return Usage(read_only=split(rest, in_order=True).has("-v -V"))
    if program in _OTHER_READERS:
        operands = split(rest, "-F -v").operands
        return Usage(reads=operands[1:] if program.endswith("awk") else operands)
    if program == "sed":
        return _sed(rest)
    return _find(rest) if program == "find" else Usage()


def _sed(rest: Words) -> Usage:
    arguments = split(rest, "-e -f -l --expression --file")
    operands = [word for word in arguments.operands if word.text]  # macOS writes -i ''
    scripts, given = arguments.values("-e --expression"), arguments.values("-f --file")
    if not scripts and not given:
        scripts, operands = operands[:1], operands[1:]
    plain = not given and all(s.known and _PLAIN_SED.fullmatch(s.text) for s in scripts)
    plain &= not any(re.match(r"-[^\Wi]*i.*[/*]|--in[^=]*=.*[/*]", word.text) for word in rest)
    if arguments.has("-i -I --in-place"):
        return Usage(reads=operands + given, writes=operands, only_edits=plain)
    return Usage(reads=operands + given, read_only=plain, filters=plain and not operands)


def _find(rest: Words) -> Usage:
    words = [word for word in rest if word.text not in ("-H", "-L", "-P")]
    end = next((i for i, w in enumerate(words) if w.text.startswith(("-", "(", "!"))), len(words))
    places, texts = words[:end] or [Word(".")], [word.text for word in words[end:]]
    usage = Usage(reads=places)
    usage.writes = [words[end + i + 1] for i, text in enumerate(texts[:-1]) if text in _FIND_WRITES]
    name_tests = ("-name", "-iname", "-path")
    named = [w for before, w in pairwise(rest) if before.text in name_tests and not w.splits]
    counts = Counter(rest)
    usage.values = {word for word, count in Counter(named).items() if count == counts[word]}
    if "-delete" in texts:
        usage.writes += places
        if not any(re.match(r"-i?(name|path|regex)|-[acm](time|min)|-empty", t) for t in texts):
            usage.removes = places

    if action := next((t for t in texts if t in (*FIND_RUNS, *_FIND_WRITES, "-delete")), None):
        usage.exact_only = f"`find {action}` does more than find"
    elif any(w.may_be_option and w not in usage.values for w in rest) or "-files0-from" in texts:
        usage.exact_only = "an argument of `find` cannot be known"
    usage.read_only = not usage.exact_only
    return usage
