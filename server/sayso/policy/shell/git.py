"""Describes git commands: which only read, what they write, and which can run a program."""

import re
from dataclasses import dataclass, replace

from sayso.domain.shapes import as_code
from sayso.policy.footprint import Word, Words
from sayso.policy.shell.options import Arguments, split
from sayso.policy.shell.programs import Usage

_GLOBAL_VALUED = "-C -c --git-dir --work-tree --namespace --config-env"
_HARMLESS_GLOBALS = {"-C", "-c", "-P", "--no-pager", "--no-optional-locks", "--version"}
_HARMLESS_SETTING = re.compile(
    r"(color|advice|user|init)\.[\w.]+(=.*)?|core\.(quotepath|autocrlf)(=.*)?|core\.pager=(cat)?"
    r"|(pull\.rebase|push\.(default|autosetupremote)|commit\.gpgsign)(=.*)?",
    re.I | re.S,
)
_READ_ONLY = {"status", "diff", "log", "show", "blame", "grep", "rev-parse", "rev-list", "describe"}
_READ_ONLY |= {"ls-files", "ls-tree", "shortlog", "cat-file", "merge-base", "show-ref", "version"}
_LISTING = (
    "-a -r -v -l -n --all --remotes --verbose --list --show-current --merged --no-merged --contains"
)
_RUNS = "--upload-pack --receive-pack --exec --extcmd --open-files-in-pager --ext-diff --template"
_RUNS_IN = {"rebase": "-x", "grep": "-O", "clone": "-u -c --config", "ls-remote": "-u"}
_ALWAYS_RUNS = re.compile(
    r"filter-branch|difftool|mergetool|bisect run|submodule foreach|for-each-repo|hook run"
)
_TEXT = "-m -S -G -n --message --grep --author --format --pretty --since --until"


@dataclass(frozen=True)
class GitCommand:
    """A git command, split from its global options."""

    plain: Words  # The command without those options.
    folders: list[Word]  # The values of `-C`.
    usage: Usage


def read_git(words: Words) -> GitCommand:
    globals_ = split(words[1:], _GLOBAL_VALUED, in_order=True)
    rest = tuple(globals_.operands)
    usage = _subcommand_usage(rest) if rest else Usage(read_only=True)

    harmless = all(option in _HARMLESS_GLOBALS for option, _ in globals_.options)
    harmless &= all(s.known and _HARMLESS_SETTING.fullmatch(s.text) for s in globals_.values("-c"))
    if not harmless:
        usage.exact_only = "this option of git can name a program to run"
    if (rest and not rest[0].known) or any(word.splits for word in globals_.values("-C")):
        usage.exact_only = "git's subcommand cannot be known"
    usage.read_only &= not usage.exact_only
    return GitCommand((words[0], *rest), globals_.values("-C"), usage)


def _subcommand_usage(rest: Words) -> Usage:
    name, arguments = rest[0].text, split(rest[1:], f"{_TEXT} -F --file --output")
    usage = Usage(reads=arguments.values("-F --file --contents"))
    usage.writes = arguments.values("--output")
    texts = [word.text for word in arguments.operands]
    if name in _READ_ONLY:
        paths = arguments.operands[1:] if name == "grep" else arguments.operands
        usage.reads += [replace(word, text=word.text.rpartition(":")[2] or ".") for word in paths]
    else:
        _add_writes(usage, name, rest[1:])

    runs = split(rest[1:], "-m --message").has(f"{_RUNS} {_RUNS_IN.get(name, '')}")
    sets_program = name == "config" and _sets_program(arguments)
    if runs or sets_program or _ALWAYS_RUNS.match(" ".join([name, *texts])):
        usage.exact_only = f"this form of {as_code('git ' + name)} can name a program to run"
    elif any(text.startswith("ext::") for text in texts):
        usage.exact_only = "an `ext::` address names a program to run"

    unknown = any(word.may_be_option for word in rest)
    only_reads = name in _READ_ONLY or _only_lists(name, arguments)
    usage.read_only = only_reads and not usage.writes and not unknown
    return usage


def _add_writes(usage: Usage, name: str, words: Words) -> None:
    arguments = split(words, "-s -o -b -B --source --output --branch --depth")
    operands = arguments.operands
    if arguments.has("--cached --staged") and not arguments.has("-W --worktree"):
        return  # Only the index changes.
    match name:
        case "rm":
            usage.removes += [word for word in operands if not word.dynamic]
            usage.writes += operands
        case "mv":
            usage.removes, usage.writes = operands[:-1], operands
        case "restore" | "init":
            usage.writes += operands
        case "checkout" if Word("--") in words:
            usage.writes += words[words.index(Word("--")) + 1 :]
        case "clone" | "worktree":
            usage.writes += operands[1:2]
        case "archive" | "format-patch":
            usage.writes += arguments.values("-o")


def _sets_program(arguments: Arguments) -> bool:
    operands = [word for word in arguments.operands if word.text not in ("set", "get", "list")]
    if arguments.has("-e --edit") or any(word.may_be_option for word in operands[:1]):
        return True
    if len(operands) > 1 and arguments.has("-f --file --global --system"):
        return True
    return len(operands) > 1 and not _HARMLESS_SETTING.fullmatch(operands[0].text)


def _only_lists(name: str, arguments: Arguments) -> bool:
    texts = [word.text for word in arguments.operands]
    only_listing = all(option in _LISTING.split() for option, _ in arguments.options)
    if name in ("branch", "tag"):
        filters = arguments.has("--list --contains --merged --no-merged")
        return only_listing and (not texts or filters or (name == "tag" and arguments.has("-l")))
    if name == "config":
        options = {option for option, _ in arguments.options}
        return bool(options) and options <= {"--get", "--get-all", "--list", "-l"}
    if name == "reflog":
        return texts in ([], ["show"])
    if name == "remote":
        return only_listing and texts[:1] in ([], ["get-url"])
    return name in ("stash", "worktree") and texts[:1] in (["list"], ["show"])
