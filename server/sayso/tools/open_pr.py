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
from sayso.tools.git.commits import Commits
from sayso.tools.git.forges import Forge, PullRequestSpec, is_on_network, resolve_forge
from sayso.tools.git.push import PreparedPush, PushPlan, reconcile_push, require_grants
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


async def _resolve(branch: str | None, context: InspectContext) -> tuple[PushPlan, Forge]:
    """Plan the push, and find the forge from the remote's push address, or else its own address."""
    plan = await plan_push(PushArguments(branch=branch), context)
    push_address = await plan.git.try_read("remote", "get-url", "--push", "--", plan.remote) or ""
    if is_on_network(push_address):
        require_grants([push_address], [], context)
        with contextlib.suppress(ToolFailed):  # It may be rewritten to a mirror or an SSH alias.
            return plan, resolve_forge(push_address, context)

    address = await plan.git.try_read("config", f"remote.{plan.remote}.url") or ""
    forge = resolve_forge(address, context)
    if not (context.grants.is_admin or is_on_network(address)):
        raise ToolFailed(f"The remote {address} is a folder, not a repository on a forge.")
    # The server's token is used on this repository, which may not be the one that is pushed to.
    require_grants([address], [], context)
    return plan, forge


async def _cached_default_branch(plan: PushPlan) -> str | None:
    """Return the remote's default branch as of the clone, without contacting the remote."""
    prefix = f"refs/remotes/{plan.remote}/"
    head = await plan.git.try_read("symbolic-ref", "--quiet", f"{prefix}HEAD")
    return head.removeprefix(prefix) if head and head.startswith(prefix) else None


async def _proposed_commits(
    push: PreparedPush, unsent: Commits, base: str | None
) -> Commits | None:
    """Return the pull request's commits, unless their diff would omit something that is pushed."""
    tracking = push.remote.tracking
    start = tracking.get(base) if base else tracking.get("main") or tracking.get("master")
    if start and await replace(unsent, tip=start).count() == 0:
        return replace(unsent, excluded=(start,))
    return None


class OpenPullRequest(BuiltIn[PullArguments]):
    """Opens a pull request, after pushing its branch if the remote lacks any of it."""

    name = "open_pr"
    description = (
        "Open a pull request on GitHub, GitLab, Gitea or Forgejo. Pushes the branch if needed, and "
        "commits nothing."
    )
    shape = PullArguments
    policy = Policy.ASK
    effect = Effect.REMOTE
    needs_project = True
    declares_intent = True

    async def footprint(self, arguments: PullArguments, context: InspectContext) -> Footprint:
        base = ["--base", arguments.base] if arguments.base else []
        command = words_of("gh", "pr", "create", "--title", arguments.title, *base)
        needs_push = False
        with contextlib.suppress(ToolFailed):  # The preview reports the failure.
            plan, _ = await _resolve(arguments.branch, context)
            needs_push = plan.is_needed
        push = await push_footprint(PushArguments(branch=arguments.branch), context)
        if not needs_push:
            return replace(push, equivalent_commands=(command,))
        commands = (command, *push.equivalent_commands)
        roles = ((GitPush.name, GitPush.policy),)
        return replace(push, equivalent_commands=commands, acts_as=roles)

    async def preview(self, arguments: PullArguments, context: Context) -> Preview:
        plan, forge = await _resolve(arguments.branch, context)
        async with plan.prepare(context) as push:
            unsent = await push.unsent(context)
            base = arguments.base or await _cached_default_branch(plan)
            proposed = await _proposed_commits(push, unsent, base)
            preview = await push.preview(unsent, context, proposed)
            lists = {"Commits in the pull request": await proposed.subjects()} if proposed else {}

        base = base or _DEFAULT_BASE
        facts = {"Repository": forge.label, **preview.facts, "Base": base}
        facts |= {"Title": arguments.title, "Body": arguments.body or "Empty."}
        if plan.is_needed:
            facts["Push"] = "The branch is pushed first."
        warnings = list(preview.warnings)
        if secret := find_secret(f"{arguments.title}\n{arguments.body}"):
            warnings.append(f"The title or body may hold {secret}.")
        pins = preview.pins | {"Repository": forge.label, "Base": base}
        lists |= preview.lists
        return replace(preview, facts=facts, pins=pins, lists=lists, warnings=warnings)

    async def run(self, arguments: PullArguments, context: Context) -> Result:
        plan, forge = await _resolve(arguments.branch, context)
        async with plan.prepare(context) as push:
            context.confirm(Preview({}, pins=push.pins | {"Repository": forge.label}))
            await forge.sign_in(context)
            # This request comes first, so that a bad token is found before anything is pushed.
            default = await forge.default_branch()
            approved = (context.approved_pins or {}).get("Base", _DEFAULT_BASE)
            base = arguments.base or (default if approved == _DEFAULT_BASE else approved)
            if base == plan.branch:
                problem = f"`{base}` is both the branch and the base, so nothing was pushed."
                raise ToolFailed(problem, "commit the work on a branch of its own")
            if not plan.is_needed:
                live = await push.remote.list_live_branches()
                if live.get(plan.ref) != plan.commit:
                    problem = f"`{plan.branch}` has moved on {plan.remote}, so nothing was opened."
                    raise ToolFailed(problem, "fetch, and look at what it holds now")

            intent = {"base": base, "repository": forge.label, "at": now().isoformat()}
            await context.intend(intent | {"push": push.intent})
            pushed = f"{await push.send(context)}\n" if plan.is_needed else ""

        try:
            pull = await forge.open(_spec(arguments, plan.branch, base))
        except ToolFailed as error:
            return Result(f"{pushed}{error}", is_error=True)
        return Result(f"{pushed}{pull}")

    async def reconcile(
        self, arguments: PullArguments, intent: JsonObject, context: Context
    ) -> Result | None:
        branch = intent["push"]["branch"]
        _, forge = await _resolve(branch, context)
        if forge.label != intent["repository"]:
            return None
        await forge.sign_in(context)
        since = datetime.fromisoformat(intent["at"]) - _CLOCK_SKEW
        if pull := await forge.opened_since(_spec(arguments, branch, intent["base"]), since):
            return Result(str(pull))
        pushed = await reconcile_push(intent["push"], context)
        return pushed and Result(f"No pull request was opened. {pushed.text}", is_error=True)


def _spec(arguments: PullArguments, branch: str, base: str) -> PullRequestSpec:
    return PullRequestSpec(arguments.title, arguments.body, arguments.draft, branch, base)
