"""git's global options, its read-only subcommands, and the options with which it runs programs."""

import re
from dataclasses import dataclass, replace

from sayso.domain.shapes import as_code
from sayso.policy.footprint import Word, Words
from sayso.policy.shell.options import Arguments, split
from sayso.policy.shell.programs import Use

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
_RUNS_IN = {
    "rebase": "-x",
    "grep": "-O",
    "clone": "-u -c --config",
    "ls-remote": "-u",
}
_ALWAYS_RUNS = re.compile(
    r"filter-branch|difftool|mergetool|bisect run|submodule foreach|for-each-repo|hook run"
)
_TEXT = "-m -S -G -n --message --grep --author --format --pretty --since --until"


@dataclass(frozen=True)
class GitCommand:
    plain: Words
    """Without the global options."""
    folders: list[Word]
    use: Use


def read_git(words: Words) -> GitCommand:
    globals_ = split(words[1:], _GLOBAL_VALUED, in_order=True)
    rest = tuple(globals_.operands)
    use = _use(rest) if rest else Use(read_only=True)

    settings = globals_.values("-c")
    if any(option not in _HARMLESS_GLOBALS for option, _ in globals_.options) or not all(
        setting.known and _HARMLESS_SETTING.fullmatch(setting.text) for setting in settings
    ):
        use.exact_only = "this option of git can name a program to run"
    if (rest and not rest[0].known) or any(word.splits for word in globals_.values("-C")):
        use.exact_only = "git's subcommand cannot be known"
    use.read_only &= not use.exact_only
    return GitCommand((words[0], *rest), globals_.values("-C"), use)


def _use(rest: Words) -> Use:
    name, arguments = rest[0].text, split(rest[1:], f"{_TEXT} -F --file --output")
    use = Use(writes=arguments.values("--output"), reads=arguments.values("-F --file --contents"))
    texts = [word.text for word in arguments.operands]
    if name in _READ_ONLY:
        paths = arguments.operands[1:] if name == "grep" else arguments.operands
        use.reads += [replace(word, text=word.text.rpartition(":")[2] or ".") for word in paths]
    else:
        _add_writes(use, name, rest[1:])

    runs = split(rest[1:], "-m --message").has(f"{_RUNS} {_RUNS_IN.get(name, '')}")
    sets_program = name == "config" and _sets_program(arguments)
    if runs or sets_program or _ALWAYS_RUNS.match(" ".join([name, *texts])):
        use.exact_only = f"this form of {as_code('git ' + name)} can name a program to run"
    elif any(text.startswith("ext::") for text in texts):
        use.exact_only = "an `ext::` address names a program to run"

    unknown = any(word.may_be_option for word in rest)
    use.read_only = (
        not use.writes and not unknown and (name in _READ_ONLY or _lists(name, arguments))
    )
    return use


def _add_writes(use: Use, name: str, words: Words) -> None:
    arguments = split(words, "-s -o -b -B --source --output --branch --depth")
    operands = arguments.operands
    if arguments.has("--cached --staged") and not arguments.has("-W --worktree"):
        return  # only the index changes
    match name:
        case "rm":
            use.removes += [word for word in operands if not word.dynamic]
            use.writes += operands
        case "mv":
            use.removes, use.writes = operands[:-1], operands
        case "restore" | "init":
            use.writes += operands
        case "checkout" if Word("--") in words:
            use.writes += words[words.index(Word("--")) + 1 :]
        case "clone" | "worktree":
            use.writes += operands[1:2]
        case "archive" | "format-patch":
            use.writes += arguments.values("-o")


def _sets_program(arguments: Arguments) -> bool:
    operands = [word for word in arguments.operands if word.text not in ("set", "get", "list")]
    if arguments.has("-e --edit") or any(word.may_be_option for word in operands[:1]):
        return True
    if len(operands) > 1 and arguments.has("-f --file --global --system"):
        return True
    return len(operands) > 1 and not _HARMLESS_SETTING.fullmatch(operands[0].text)


def _lists(name: str, arguments: Arguments) -> bool:
    texts = [word.text for word in arguments.operands]
    only_listing = all(option in _LISTING.split() for option, _ in arguments.options)
    if name in ("branch", "tag"):
        filters = "--list --contains --merged --no-merged" + " -l" * (name == "tag")
        return only_listing and (not texts or arguments.has(filters))
    if name == "config":
        options = {option for option, _ in arguments.options}
        return bool(options) and options <= {"--get", "--get-all", "--list", "-l"}
    if name == "reflog":
        return texts in ([], ["show"])
    if name == "remote":
        return only_listing and texts[:1] in ([], ["get-url"])
    return name in ("stash", "worktree") and texts[:1] in (["list"], ["show"])
