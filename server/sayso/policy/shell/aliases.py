"""Lists other ways to write a command, so that a deny or ask rule for one holds for them all."""

import re

from sayso.policy.footprint import Word, Words, words_of
from sayso.policy.shell.options import split
from sayso.policy.shell.wrappers import program_of

_PYTHON = re.compile(r"(python|pypy)[\d.]*|py")
_VERSIONED = re.compile(r"(python|pip)(?:(\d)(?:\.\d+)?)?")
# Each of these is installed both as a module and as a program of the same name.
_MODULES = {"pip", "pipx", "uv", "poetry", "twine", "pytest", "tox", "nox", "alembic", "flask"}
_MODULES |= {"ruff", "mypy", "black", "flake8", "uvicorn", "gunicorn", "celery"}
_SYNONYMS = (
    ("npm install", "npm i", "npm add"),
    ("npm uninstall", "npm un", "npm remove", "npm rm", "npm r"),
    ("npm run", "npm run-script"),
    ("npm test", "npm t", "npm run test"),
    ("npm start", "npm run start"),
    ("npx", "npm exec", "npm x"),
    ("pnpm install", "pnpm i"),
    ("pnpm remove", "pnpm rm", "pnpm uninstall", "pnpm un"),
    ("bun install", "bun i"),
    ("bunx", "bun x"),
    ("uvx", "uv tool run"),
    ("docker compose", "docker-compose"),
    ("docker rmi", "docker image rm", "docker image remove"),
    *((f"docker {verb}", f"docker image {verb}") for verb in ("push", "pull", "build")),
    *((f"docker {verb}", f"docker container {verb}") for verb in ("run", "exec", "rm", "kill")),
    *((f"apt {verb}", f"apt-get {verb}") for verb in ("install", "remove", "purge", "upgrade")),
)
_GROUP_OF = {tuple(each.split()): group for group in _SYNONYMS for each in group}
# These run a package's script by its bare name, unless the name is a subcommand of theirs.
_SCRIPT_RUNNERS = ("yarn", "pnpm")
_SUBCOMMANDS = {"add", "audit", "config", "create", "dlx", "exec", "i", "info", "init", "install"}
_SUBCOMMANDS |= {"link", "list", "ls", "outdated", "pack", "publish", "remove", "rm", "run", "up"}
_SUBCOMMANDS |= {"update", "upgrade", "version", "why", "workspace", "workspaces"}


def other_spellings(words: Words) -> list[Words]:
    """Return equivalent commands, such as `pip install` for `python3 -m pip install`."""
    module = module_command(words)
    found = [module] if module else []
    for each in (words, *found):
        found += [*_other_versions(each), *_synonyms(each), *_script_forms(each)]
    return found


def module_command(words: Words) -> Words:
    """Return the module and arguments of `python -m`, or nothing for any other command."""
    if not _PYTHON.fullmatch(program_of(words)):
        return ()
    rest = iter(words[1:])
    for word in rest:
        if module := re.fullmatch(r"-[bBdEiIOPqsSuvx]*m(.*)", word.text):
            return (Word(module[1]), *rest) if module[1] else tuple(rest)
        if word.text in ("-W", "-X"):
            next(rest, None)
        elif not word.text.startswith("-") or word.text in ("-", "-c"):
            break
    return ()


def without_python(pattern: list[str]) -> list[str]:
    """Shortens the pattern `python -m pip` to `pip`, which matches both spellings."""
    module = [word.text for word in module_command(words_of(*pattern))]
    return module if module and module[0] in _MODULES else pattern


def _other_versions(words: Words) -> list[Words]:
    program = program_of(words)
    if not (versioned := _VERSIONED.fullmatch(program)):
        return []
    name, major = versioned[1], versioned[2] or "3"
    return [(Word(other), *words[1:]) for other in (name, name + major) if other != program]


def _split_options(words: Words) -> tuple[Words, Words]:
    """The options before the subcommand, and the words from the subcommand on."""
    rest = tuple(split(words[1:], "-C -w --prefix --cwd --filter --dir", in_order=True).operands)
    return words[1 : len(words) - len(rest)], rest


def _synonyms(words: Words) -> list[Words]:
    options, rest = _split_options(words)
    start = (program_of(words), *(word.text for word in rest[:2]))
    found = []
    for length in range(1, len(start) + 1):
        written = " ".join(start[:length])
        others = (each for each in _GROUP_OF.get(start[:length], ()) if each != written)
        found += [(*words_of(*each.split()), *options, *rest[length - 1 :]) for each in others]
    return found


def _script_forms(words: Words) -> list[Words]:
    if program_of(words) not in _SCRIPT_RUNNERS:
        return []
    options, rest = _split_options(words)
    if rest and rest[0].text not in _SUBCOMMANDS:
        return [(words[0], *options, Word("run"), *rest)]
    if len(rest) > 1 and rest[0].text == "run":
        return [(words[0], *options, *rest[1:])]
    return []
