"""Which changes stop for a review. harm_cases.yaml has the cases, which run with real git."""

import asyncio
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from sayso.changes.harm.judge import Effects, History, judge
from sayso.changes.harm.owners import Step
from sayso.checkpoints.git.changes import git_changes
from sayso.domain.verdicts import Policy
from sayso.policy.path_patterns import PathRoots
from sayso.policy.rules import parse_generated_rule, parse_rule
from sayso.policy.ruleset import Rules
from support.checkpoints import Project
from support.policy import TOOL_NAMES

CASES = yaml.safe_load(Path(__file__).with_name("harm_cases.yaml").read_text())
FILE_LIMIT = 20

COMMITTED = {
    ".gitignore": "data/\ndist/\n",
    "README.md": "# Shop\n",
    "docs/guide.md": "How to shop.\n",
    "shop/__init__.py": "",
    "shop/cart.py": "def total(prices):\n    exact = sum(prices)\n    return round(exact)\n",
    "shop/tax.py": "RATE = 20\n",
}
FEATURE_BRANCH = """
export GIT_AUTHOR_DATE=2020-01-01T00:00:00Z
git switch -qc feature
echo one > feature.txt; git add -A; git commit -qm 'Add a feature'
echo two >> feature.txt; git rm -q docs/guide.md; git commit -qam 'Replace the guide'
git switch -q main
"""
UNCOMMITTED = {
    "shop/tax.py": "RATE = 21  # from next year\n",
    "notes/ideas.txt": "Sell gift cards.\n",
    "dist/old.txt": "an earlier build\n",
    **{f"data/{name}.csv": f"id,name\n1,{name}\n" for name in "abc"},
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    project.commit(COMMITTED)
    project.sh(FEATURE_BRANCH + "rm -r .git/hooks")
    project.write(UNCOMMITTED)
    asyncio.run(project.close())
    return project.root


class Conversation:
    """Runs commands in a project, and remembers their changes as the database would."""

    def __init__(self, project, allow=(), ask=()):
        self.project = project
        listed = [(text, Policy.AUTO) for text in allow] + [(text, Policy.ASK) for text in ask]
        rules = (parse_rule(text, policy, "a test", TOOL_NAMES) for text, policy in listed)
        self.rules = Rules(tuple(rules), places=PathRoots(str(project.root)))
        self.contents = {}
        self.history = History([], self.contents.get, time.time())

    async def call(self, command, *, keep=False):
        checkpoint = await self.project.save()
        self.project.sh(command)
        comparison = await checkpoint.compare()
        git = await git_changes(checkpoint, comparison, self.project.environment)

        def judged(rules):
            effects = Effects(checkpoint, comparison, git)
            return judge("x", effects, self.history, rules, FILE_LIMIT, self.project.environment)

        harm = judged(self.rules)
        if harm and harm.proposals:
            added = map(parse_generated_rule, harm.proposals)
            assert judged(replace(self.rules, rules=(*self.rules.rules, *added))) is None

        states = [state for c in comparison.changes for state in (c.before, c.after) if state]
        contents = [checkpoint.read(state.digest) for state in states if state.digest]
        self.contents.update({each.digest: each.unpack() for each in (*contents, *git.contents)})
        changes = [*comparison.changes, *git.changes]
        self.history.steps.append(Step(changes, changes if keep else ()))
        await checkpoint.release()
        return harm


@pytest.fixture
async def project(tmp_path, template):
    project = Project(tmp_path)
    shutil.copytree(template, project.root, dirs_exist_ok=True)
    project.sh("git update-index -q --refresh || true")
    yield project
    await project.close()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
async def test_a_command_stops_for_a_review_only_if_it_did_harm(project, case):
    conversation = Conversation(project, case.get("allow", ()), case.get("ask", ()))
    *earlier, last = case["steps"]
    for step in earlier:
        match step:
            case {"user": command}:
                project.sh(command)
            case {"tool": command}:
                await conversation.call(command)
            case {"kept": command}:
                assert await conversation.call(command, keep=True)
            case command:
                assert await conversation.call(command) is None, command

    harm = await conversation.call(last)

    assert (harm and harm.summary.removeprefix("`x` ")) == case.get("card")
    if "proposals" in case:
        assert harm.proposals == case["proposals"]


async def test_each_harmed_path_has_its_reason(project):
    command = "rm README.md notes/ideas.txt; git restore shop; echo x > data/a.csv; touch .envrc ok"
    harm = await Conversation(project).call(command)

    assert harm.summary == (
        "`x` deleted README.md and notes/ideas.txt, threw away your uncommitted work in "
        "shop/tax.py, overwrote data/a.csv, and made 1 more change to review"
    )
    assert {path.removeprefix(f"{project.root}/"): why for path, why in harm.paths.items()} == {
        "README.md": "It was deleted. It had no uncommitted changes.",
        "notes/ideas.txt": "It was deleted. It was never committed.",
        "shop/tax.py": "Your uncommitted changes to it are gone.",
        "data/a.csv": "It was changed. Git ignores it, and so has no copy.",
        ".envrc": "`.envrc` is protected, because other programs run or trust what it holds.",
    }
