"""The `open_pr` tool."""

import contextlib
from dataclasses import replace
from datetime import datetime, timedelta

from pydantic import Field

from sayso.domain.modes import Effect
from sayso.domain.shapes import NonBlankText, Shape, Text
from sayso.domain.values import JsonObject, now
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.footprint import Footprint, words_of
from sayso.tools.base import BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.git.forges import PullRequestSpec
from sayso.tools.git.pull_plan import PullPlan
from sayso.tools.git.push import PushPlan, reconcile_push
from sayso.tools.git.secret_scan import find_secret
from sayso.tools.git_push import GitPush, PushArguments, plan_push, push_footprint

_DEFAULT_BASE = "The repository's default branch."
_CLOCK_SKEW = timedelta(minutes=2)


class PullArguments(Shape):
    title: NonBlankText = Field(max_length=256)
    body: Text = Field(default="", max_length=65_536)
    base: NonBlankText | None = Field(
        default=None, description="The repository's default if unset."
    )
    branch: NonBlankText | None = Field(
        default=None, max_length=255, description="The current one if unset."
    )
    draft: bool = False
    remote: NonBlankText | None = Field(
        default=None, max_length=255, description="The remote to push to."
    )
    base_remote: NonBlankText | None = Field(
        default=None, max_length=255, description="For a fork: the remote to open it in."
    )


async def _plan_push(arguments: PullArguments, context: InspectContext) -> PushPlan:
    plan = await plan_push(PushArguments(remote=arguments.remote, branch=arguments.branch), context)
    # A branch that starts from the upstream tracks it, but belongs in the fork.
    tracks_upstream = not arguments.remote and plan.remote == arguments.base_remote
    if tracks_upstream and "origin" in (await plan.git.read("remote")).split():
        return await plan_push(PushArguments(remote="origin", branch=arguments.branch), context)
    return plan


async def _plan(arguments: PullArguments, context: InspectContext) -> PullPlan:
    return await PullPlan.of(await _plan_push(arguments, context), arguments.base_remote, context)


class OpenPullRequest(BuiltIn[PullArguments]):
    """Opens a pull request, after pushing its branch if the remote lacks any of it."""

    name = "open_pr"
    description = (
        "Open a pull request on GitHub, GitLab, Gitea or Forgejo. Pushes the branch if needed, and "
        "commits nothing. Say in the body what changed, why, and how you checked it."
    )
    shape = PullArguments
    policy = Policy.ASK
    effect = Effect.REMOTE
    needs_project = True
    declares_intent = True

    async def footprint(self, arguments: PullArguments, context: InspectContext) -> Footprint:
        base = ["--base", arguments.base] if arguments.base else []
        command = words_of("gh", "pr", "create", "--title", arguments.title, *base)
        plan, needs_push = None, False
        with contextlib.suppress(ToolFailed):  # The preview reports the failure.
            plan = await _plan_push(arguments, context)
            needs_push = (await PullPlan.of(plan, arguments.base_remote, context)).push.is_needed
        push = push_footprint(PushArguments(remote=arguments.remote, branch=arguments.branch), plan)
        if arguments.base_remote:
            implied = (*push.implied_arguments, ("base_remote", arguments.base_remote))
            push = replace(push, implied_arguments=implied)
        if not needs_push:
            return replace(push, equivalent_commands=(command,))
        commands = (command, *push.equivalent_commands)
        roles = ((GitPush.name, GitPush.policy),)
        return replace(push, equivalent_commands=commands, acts_as=roles)

    async def preview(self, arguments: PullArguments, context: Context) -> Preview:
        plan = await _plan(arguments, context)
        base = arguments.base or await plan.cached_default_branch()
        start = await plan.base_commit(base)
        lists = {}
        async with plan.push.prepare(context) as push:
            unsent = await push.unsent(context)
            shown = await plan.commits_to_show(push, unsent, start) if start else None
            preview = await push.preview(unsent, context, shown)
            if start and shown:
                proposed = replace(shown, excluded=(start,))
                lists["Commits in the pull request"] = await proposed.subjects()

        base = base or _DEFAULT_BASE
        facts = {**plan.repositories, **preview.facts, "Base": base}
        facts |= {"Title": arguments.title, "Body": arguments.body or "Empty."}
        if plan.push.is_needed:
            facts["Push"] = "The branch is pushed first."
        warnings = list(preview.warnings)
        if plan.is_from_fork and not shown:
            warnings.append(
                f"Only what is pushed now is shown, since the base has not been fetched from "
                f"{plan.base_remote}. The pull request may hold earlier commits too."
            )
        if secret := find_secret(f"{arguments.title}\n{arguments.body}"):
            warnings.append(f"The title or body may hold {secret}.")
        pins = preview.pins | plan.repositories | {"Base": base}
        lists |= preview.lists
        return replace(preview, facts=facts, pins=pins, lists=lists, warnings=warnings)

    async def run(self, arguments: PullArguments, context: Context) -> Result:
        plan = await _plan(arguments, context)
        forge, branch = plan.target, plan.push.name
        async with plan.push.prepare(context) as push:
            context.confirm(Preview({}, pins=push.pins | plan.repositories))
            await forge.sign_in(context)
            # This request comes first, so that a bad token is found before anything is pushed.
            default = await forge.default_branch()
            approved = (context.approved_pins or {}).get("Base", _DEFAULT_BASE)
            base = arguments.base or (default if approved == _DEFAULT_BASE else approved)
            if base == branch and not plan.is_from_fork:
                problem = f"`{base}` is both the branch and the base, so nothing was pushed."
                raise ToolFailed(problem, "commit the work on a branch of its own")
            if not plan.push.is_needed:
                live = await push.remote.list_live_branches()
                if live.get(plan.push.ref) != plan.push.commit:
                    problem = f"`{branch}` has moved on {plan.push.remote}, so nothing was opened."
                    raise ToolFailed(problem, "fetch, and look at what it holds now")

            intent = {"base": base, "repository": forge.label, "at": now().isoformat()}
            await context.intend(intent | {"push": push.intent})
            pushed = f"{await push.send(context)}\n" if plan.push.is_needed else ""

        try:
            pull = await forge.open(_spec(arguments, plan, base))
        except ToolFailed as error:
            return Result(f"{pushed}{error}", is_error=True)
        return Result(f"{pushed}{pull}")

    async def reconcile(
        self, arguments: PullArguments, intent: JsonObject, context: Context
    ) -> Result | None:
        resolved = {name: intent["push"][name] for name in ("remote", "branch")}
        plan = await _plan(arguments.model_copy(update=resolved), context)
        forge = plan.target
        if forge.label != intent["repository"]:
            return None
        await forge.sign_in(context)
        since = datetime.fromisoformat(intent["at"]) - _CLOCK_SKEW
        if pull := await forge.opened_since(_spec(arguments, plan, intent["base"]), since):
            return Result(str(pull))
        pushed = await reconcile_push(intent["push"], context)
        return pushed and Result(f"No pull request was opened. {pushed.text}", is_error=True)


def _spec(arguments: PullArguments, plan: PullPlan, base: str) -> PullRequestSpec:
    return PullRequestSpec(
        arguments.title,
        arguments.body,
        arguments.draft,
        plan.push.name,
        base,
        plan.source.repository,
    )
