"""Which paths count as build output, and so are not saved before a command."""

import os
import subprocess
from pathlib import Path

import pytest

from sayso.checkpoints.ignores import Patterns
from sayso.config.checkpoints import BUILD_OUTPUT, CACHES, MARKERS
from sayso.domain.errors import ConfigError
from support.checkpoints import Project, listed


def files(*names):
    return dict.fromkeys(names, "x")


async def test_only_ignored_build_output_is_left_out(project):
    ignore = "node_modules/\n/dist/*\n!/dist/.gitkeep\n*.log\n.env\ndata/\nvenv/\n/target/**\n"
    project.commit({".gitignore": ignore, **files("dist/.gitkeep", "src/build/main.py")})
    project.write(files("kept.log"))
    project.sh("git add -f kept.log")
    saved = files(".env", "data/a.csv", "src/build/.env", "build/notes.txt", "venv/mine")
    output = files("web/node_modules/a/b.js", "dist/app/a.js", "dist/b.js", "x.log", "target/a")
    project.write(saved | output | {".venv/.gitignore": "*", ".venv/pyvenv.cfg": ""})
    tracked = {".gitignore", "dist/.gitkeep", "src/build/main.py", "kept.log"}
    assert await project.saved_files() == tracked | saved.keys()


async def test_without_a_repository_only_what_is_plainly_marked_is_left_out(project):
    saved = {".gitignore": "build/\n*.log\n", **files("build/a", "x.log")}
    project.write(saved | files("node_modules/a", "a/__pycache__/b", "env/pyvenv.cfg", "env/c"))
    assert await project.saved_files() == saved.keys()


@pytest.mark.parametrize(
    "command",
    [
        "echo dist/ > .git/info/exclude",
        "mkdir -p ~/.config/git; echo dist/ > ~/.config/git/ignore",
        "echo dist/ > ~/mine; git config --global core.excludesFile '~/mine'",
        "echo /app/dist > .gitignore",
    ],
)
async def test_rules_from_outside_the_project_apply(project, command):
    project.commit(files("app/a"))
    project.sh(command)
    project.write(files("app/dist/a", "app/build/b"))
    checkpoint = await project.checkpoints.save(project.path("app"), "call")
    assert checkpoint.state_of(project.path("app/dist/a")) is None
    assert checkpoint.state_of(project.path("app/build/b")).digest


async def test_a_nested_repository_goes_by_its_own_rules(project):
    project.commit({".gitignore": "dist/\ninner/\n"})
    project.write({"inner/.gitignore": "build/\n", **files("inner/dist/a", "inner/build/b")})
    project.sh("git init -q inner")
    assert await project.saved_files() == {".gitignore", "inner/.gitignore", "inner/dist/a"}


async def test_a_saved_path_stays_saved(project):
    project.commit({".gitignore": "data/\n"})
    project.write(files("data/a", "build/b", "x.log"))
    await project.changes_of("touch data/CACHEDIR.TAG; printf 'build/\\n*.log\\n' >> .gitignore")
    checkpoint = await project.another_process().save(project.root, "call")
    project.sh("rm data/a build/b x.log; touch data/new")
    deleted = dict.fromkeys(["data/a", "build/b", "x.log"], "deleted")
    assert listed(project, (await checkpoint.compare()).changes) == deleted | {
        "data/new": "created"
    }
    assert not any(checkpoint.is_build_output(project.path(name)) for name in deleted)


async def test_new_output_is_no_change_and_vanished_output_is_named(project):
    project.commit({".gitignore": "dist/\n"})
    project.write(files("dist/a", "web/dist/b"))
    checkpoint = await project.save()
    project.sh("rm -r dist web; mkdir -p node_modules/a dist; echo node_modules >> .gitignore")
    comparison = await checkpoint.compare()
    assert listed(project, comparison.changes) == {".gitignore": "modified", "web": "deleted"}
    assert comparison.vanished == [project.path("web/dist")]


@pytest.mark.parametrize("command", ["git add -f web/dist", ": > .gitignore", "rm -rf .git"])
async def test_output_that_git_stops_ignoring_is_saved_but_not_called_new(project, command):
    project.commit({".gitignore": "dist/\n"})
    project.write(files("web/dist/a"))
    project.sh("sleep 0.1")
    assert (await project.changes_of(command)).keys() <= {".gitignore"}
    assert await project.changes_of("rm web/dist/a") == {"web/dist/a": "deleted"}


async def test_the_operator_can_skip_and_keep_more(project):
    project.commit({".gitignore": "out/\nlogs/\n", **files("tracked/a")})
    project.write(files("out/a", "logs/b"))
    assert await project.saved_files() == {".gitignore", "tracked/a", "out/a"}
    project.configure("checkpoints: {skip: [./out, tracked/], keep: [logs/]}")
    assert await project.saved_files() == {".gitignore", "tracked/a", "logs/b"}


def test_a_pattern_outside_the_project_is_refused(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/sayso.yaml").write_text("checkpoints:\n  skip: [../out]\n")
    with pytest.raises(ConfigError, match="is not a pattern of paths in a project"):
        Project(tmp_path)


async def test_questions_about_a_path_are_answered_as_of_before_the_command(project):
    project.commit({".gitignore": ".env\n*.db\ndist/\n", **files("a.py")})
    project.write(files(".env", "seed.db", "notes", "dist/a", "__pycache__/a.pyc"))
    project.sh("git add -f seed.db")
    await project.save("call")
    project.sh("echo notes > .gitignore; rm -rf .git")
    checkpoint = await project.another_process().reopen(project.root, "call")
    await checkpoint.compare()

    def where(question):
        names = [".env", "seed.db", "new.db", "notes", "a.py", "dist/a", "__pycache__/a.pyc"]
        return [name for name in names if question(project.path(name))]

    assert where(checkpoint.is_ignored) == [".env", "new.db", "dist/a"]
    assert where(checkpoint.is_tracked) == ["seed.db", "a.py"]
    assert where(checkpoint.is_build_output) == ["dist/a", "__pycache__/a.pyc"]


RULES = [
    *("*.c", "/a.c", "a/", "a/*", "a/**", "**/b", "a/**/c.c", "**", "**/", "a**c", "/*/", "a/**/"),
    *("?.c", "[a-b].c", "[!a].c", "[]a]", "[[:alpha:]].c", "[z-a].c", "[a", "a\\", "\\#x", "#x"),
    *("a.c  ", "s\\ ", "\\!x", "!", "/", "é", "*\n!*/\n!*.c", "a/\n!a/b", "a/*\n!a/b", "a/b/"),
    *("\ufeffa.c\r\nb\r\n", "*.c\n!a.c\na.*", "(x|y)+", "[[:nothing:]]", "a/***/c.c", "\\*"),
]
PATHS = ["a.c", "b.c", "z.c", "a/a.c", "a/b/c.c", "a/b/d", "a/c.c", "x/a/b", "b", "#x", "!x", "s "]
PATHS += ["é", "]", "[a", "(x|y)+", "*"]


async def test_ignore_rules_mean_what_they_mean_to_git(project):
    paths = [f"{index}/{path}" for index in range(len(RULES)) for path in PATHS]
    project.write(files(*paths) | {f"{i}/.gitignore": text for i, text in enumerate(RULES)})
    project.sh("git init -q")
    argv = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
    ignored = os.fsdecode(subprocess.check_output(argv, cwd=project.root, env=project.variables))
    checkpoint = await project.save()
    ours = {path for path in paths if checkpoint.is_ignored(project.path(path))}
    differing = ours ^ set(ignored.split("\0")).intersection(paths)
    assert [(RULES[int(path.partition("/")[0])], path) for path in differing] == []


def test_a_rule_that_would_take_for_ever_ignores_nothing():
    assert Patterns("*a" * 40 + "*[b]").match("a" * 250, False) is None


def test_the_manual_lists_all_build_output():
    manual = (Path(__file__).parents[1] / "docs/undo.md").read_text()
    assert [name for name in (*CACHES, *BUILD_OUTPUT, *MARKERS) if f"`{name}`" not in manual] == []
