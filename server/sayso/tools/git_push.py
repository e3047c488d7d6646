"""The `git_push` tool."""

import asyncio
import contextlib
import json

from pydantic import Field

from sayso.domain.errors import suggest
from sayso.domain.modes import Effect
from sayso.domain.shapes import NonBlankText, Shape, quoted
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy, Preview
from sayso.policy import footprint
from sayso.policy.footprint import Footprint, words_of
from sayso.tools.base import BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.git.client import Git
from sayso.tools.git.push import PushPlan, reconcile_push


class PushArguments(Shape):
    remote: NonBlankText | None = Field(
        default=None, max_length=255, description="A remote's name."
    )
    branch: NonBlankText | None = Field(
        default=None, max_length=255, description="The current one if unset."
    )
    force: bool = Field(default=False, description="Force, with a lease.")


async def plan_push(arguments: PushArguments, context: InspectContext) -> PushPlan:
    """Resolve the branch, its commit and the remote, without contacting the remote."""
    await asyncio.to_thread(context.workspace.check_repository)
    git = Git.at(context.workspace.resolve("."), context.environment)
    result = await git.run("remote")
    if result.code:
        raise ToolFailed(f"git cannot use the project: {result.errors}")

    branch = arguments.branch or await git.try_read("branch", "--show-current")
    if not branch:
        raise ToolFailed("No branch is checked out.", "create one, or name a branch")
    commit = await git.try_read("show-ref", "--verify", "--hash", f"refs/heads/{branch}")
    if not commit:
        raise ToolFailed(f"There is no local branch {quoted(branch)} with a commit on it.")

    remotes = result.output.split()
    if not remotes:
        raise ToolFailed("The repository has no remote.", "add one with `git remote add`")
    remote = arguments.remote or await _default_remote(git, branch, remotes)
    # Only a remote's name is accepted. An address would let the model send the code anywhere.
    if remote not in remotes:
        raise ToolFailed(f"There is no remote {quoted(remote)}.", suggest(remote, remotes))

    seen = await git.try_read("show-ref", "--verify", "--hash", f"refs/remotes/{remote}/{branch}")
    return PushPlan(git, remote, branch, commit, seen, arguments.force)


async def _default_remote(git: Git, branch: str, remotes: list[str]) -> str:
    for key in (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"):
        if (remote := await git.try_read("config", "--get", key)) and remote in remotes:
            return remote
    return remotes[0] if len(remotes) == 1 else "origin"


async def push_footprint(arguments: PushArguments, context: InspectContext) -> Footprint:
    """Describes a push to the rules, with the remote and branch that it would really use."""
    remote, branch = arguments.remote, arguments.branch
    with contextlib.suppress(ToolFailed):  # The preview reports the failure.
        push = await plan_push(arguments, context)
        remote, branch = push.remote, push.branch
    resolved = {"remote": remote, "branch": branch, "force": json.dumps(arguments.force)}
    return Footprint(
        equivalent_commands=_as_commands(remote or "origin", branch, arguments.force),
        implied_arguments=tuple((name, value) for name, value in resolved.items() if value),
        sends_data=True,
    )


def _as_commands(remote: str, branch: str | None, force: bool) -> tuple[footprint.Words, ...]:
    """Return the ways to write this push as a command, so that rules for bash match it too."""
    options = [["--force"], ["--force-with-lease"]] if force else [[]]
    places = [[], [remote], *([[remote, branch]] if branch else [])]
    return tuple(words_of("git", "push", *option, *place) for option in options for place in places)


class GitPush(BuiltIn[PushArguments]):
    """Pushes one branch to a named remote, with the operator's credentials."""

    name = "git_push"
    description = "Push a branch's commits with the user's credentials. Sets a missing upstream."
    shape = PushArguments
    policy = Policy.ASK
    effect = Effect.REMOTE
    needs_project = True
    declares_intent = True

    async def footprint(self, arguments: PushArguments, context: InspectContext) -> Footprint:
        return await push_footprint(arguments, context)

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
