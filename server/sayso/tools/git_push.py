"""The `git_push` tool."""

import asyncio
import contextlib
import json
from typing import Self

from pydantic import Field, model_validator

from sayso.domain.modes import Effect
from sayso.domain.shapes import NonBlankText, Shape, quoted, validation_error
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy, Preview
from sayso.policy import footprint
from sayso.policy.footprint import Footprint, words_of
from sayso.tools.base import BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.git.client import Git
from sayso.tools.git.push import PushPlan, reconcile_push
from sayso.tools.git.remotes import require_remote
from sayso.tools.git.tags import read_tag


class PushArguments(Shape):
    remote: NonBlankText | None = Field(
        default=None, max_length=255, description="A remote's name."
    )
    branch: NonBlankText | None = Field(
        default=None, max_length=255, description="The current one if unset."
    )
    tag: NonBlankText | None = Field(
        default=None, max_length=255, description="A tag to push, in place of a branch."
    )
    force: bool = Field(default=False, description="Force, with a lease.")

    @model_validator(mode="after")
    def _tag_goes_alone(self) -> Self:
        if self.tag and self.branch:
            raise validation_error("a push takes a branch or a tag", "make a call for each")
        if self.tag and self.force:
            raise validation_error("a tag that others may have is never moved", "use a new name")
        return self


async def plan_push(arguments: PushArguments, context: InspectContext) -> PushPlan:
    """Resolve the branch or tag, its commit and the remote, without contacting the remote."""
    await asyncio.to_thread(context.workspace.check_repository)
    git = Git.at(context.workspace.resolve("."), context.environment)
    result = await git.run("remote")
    if result.code:
        raise ToolFailed(f"git cannot use the project: {result.errors}")
    remotes = result.output.split()

    branch = arguments.branch or await git.try_read("branch", "--show-current")
    if arguments.tag:
        if not (id := await git.read_ref(f"refs/tags/{arguments.tag}")):
            raise ToolFailed(f"There is no tag {quoted(arguments.tag)}.", "make it with `git tag`")
        tag = await read_tag(git, arguments.tag, id)
        remote = await _choose_remote(git, arguments.remote, branch, remotes)
        return PushPlan(git, remote, arguments.tag, tag.commit, None, force=False, tag=tag)

    if not branch:
        raise ToolFailed("No branch is checked out.", "create one, or name a branch")
    if not (commit := await git.read_ref(f"refs/heads/{branch}")):
        is_tag = await git.read_ref(f"refs/tags/{branch}")
        problem = f"There is no local branch {quoted(branch)} with a commit on it."
        raise ToolFailed(problem, "it is a tag, so pass it as `tag`" if is_tag else None)
    remote = await _choose_remote(git, arguments.remote, branch, remotes)
    seen = await git.read_ref(f"refs/remotes/{remote}/{branch}")
    return PushPlan(git, remote, branch, commit, seen, arguments.force)


async def _choose_remote(
    git: Git, wanted: str | None, branch: str | None, remotes: list[str]
) -> str:
    if not remotes:
        raise ToolFailed("The repository has no remote.", "add one with `git remote add`")
    return require_remote(wanted or await _default_remote(git, branch, remotes), remotes)


async def _default_remote(git: Git, branch: str | None, remotes: list[str]) -> str:
    for key in (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"):
        if (remote := await git.try_read("config", "--get", key)) and remote in remotes:
            return remote
    return remotes[0] if len(remotes) == 1 else "origin"


def push_footprint(arguments: PushArguments, plan: PushPlan | None) -> Footprint:
    """Describe a push to the rules. The plan has the remote and ref that it would really use."""
    remote = plan.remote if plan else arguments.remote
    name = plan.name if plan else arguments.tag or arguments.branch
    kind = "tag" if arguments.tag else "branch"
    resolved = {"remote": remote, kind: name, "force": json.dumps(arguments.force)}
    return Footprint(
        equivalent_commands=_as_commands(remote or "origin", name, arguments),
        implied_arguments=tuple((key, value) for key, value in resolved.items() if value),
        sends_data=True,
    )


def _as_commands(
    remote: str, name: str | None, arguments: PushArguments
) -> tuple[footprint.Words, ...]:
    """Return the ways to write this push as a command, so that rules for bash match it too."""
    options = [["--force"], ["--force-with-lease"]] if arguments.force else [[]]
    places = [[], [remote], *([[remote, name]] if name else [])]
    if arguments.tag:  # A rule against pushing all tags is meant for one of them too.
        places += [["--tags"], [remote, "--tags"]]
    return tuple(words_of("git", "push", *option, *place) for option in options for place in places)


class GitPush(BuiltIn[PushArguments]):
    """Pushes one branch or tag to a named remote, with the operator's credentials."""

    name = "git_push"
    description = (
        "Push a branch or a tag with the user's credentials. Use it in place of `git push`, after "
        "you have committed. Sets a missing upstream."
    )
    shape = PushArguments
    policy = Policy.ASK
    effect = Effect.REMOTE
    needs_project = True
    declares_intent = True

    async def footprint(self, arguments: PushArguments, context: InspectContext) -> Footprint:
        plan = None
        with contextlib.suppress(ToolFailed):  # The preview reports the failure.
            plan = await plan_push(arguments, context)
        return push_footprint(arguments, plan)

    async def preview(self, arguments: PushArguments, context: Context) -> Preview:
        plan = await plan_push(arguments, context)
        async with plan.prepare(context) as push:
            return await push.preview(await push.unsent(context), context)

    async def run(self, arguments: PushArguments, context: Context) -> Result:
        plan = await plan_push(arguments, context)
        async with plan.prepare(context) as push:
            context.confirm(Preview({}, pins=push.pins))  # None of these can change from here on.
            await context.intend(push.intent)
            return Result(await push.send(context))

    async def reconcile(
        self, arguments: PushArguments, intent: JsonObject, context: Context
    ) -> Result | None:
        return await reconcile_push(intent, context)
