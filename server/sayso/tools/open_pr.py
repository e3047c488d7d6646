"""open_pr."""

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
from sayso.tools.git.client import strip_credentials
from sayso.tools.git.commits import Commits
from sayso.tools.git.forges import Forge, PullRequestSpec, is_on_network, resolve_forge
from sayso.tools.git.push import OpenPush, Push, outcome_of, require_grants
from sayso.tools.git.secret_scan import find_secret
from sayso.tools.git_push import GitPush, PushArguments, plan_push, push_touches

_DEFAULT = "The repository's default branch."
_CLOCKS_DIFFER_BY = timedelta(minutes=2)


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


async def _find(arguments: PullArguments, context: InspectContext) -> tuple[Push, Forge]:
    push = await plan_push(PushArguments(branch=arguments.branch), context)
    pushed_to = await push.git.ask("remote", "get-url", "--push", "--", push.remote) or ""
    if is_on_network(pushed_to):
        require_grants([pushed_to], [], context)
        with contextlib.suppress(ToolFailed):  # it may be rewritten to a mirror or an SSH alias
            return push, resolve_forge(pushed_to, context)
    address = await push.git.ask("config", f"remote.{push.remote}.url") or ""
    return push, _granted_forge(address, context)


def _granted_forge(address: str, context: InspectContext) -> Forge:
    """The server's token is used on this repository, which may not be the one that is pushed to."""
    forge = resolve_forge(address, context)
    if not (context.grants.is_admin or is_on_network(address)):
        raise ToolFailed(f"The remote {address} is a folder, not a repository on a forge.")
    require_grants([address], [], context)
    return forge


def _needs_push(push: Push) -> bool:
    return push.commit != push.last_seen


def _place(forge: Forge) -> str:
    return f"{forge.repository} ({strip_credentials(forge.api)})"


async def _likely_base(push: OpenPush) -> str | None:
    """The remote's default branch, as the clone found it."""
    prefix = f"refs/remotes/{push.push.remote}/"
    head = await push.push.git.ask("symbolic-ref", "--quiet", f"{prefix}HEAD")
    return head.removeprefix(prefix) if head and head.startswith(prefix) else None


class OpenPullRequest(BuiltIn[PullArguments]):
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
        try:
            needs_push = _needs_push((await _find(arguments, context))[0])
        except ToolFailed:  # then it cannot run either, and says why
            needs_push = False
        push = await push_touches(PushArguments(branch=arguments.branch), context)
        if not needs_push:
            return replace(push, equivalent_commands=(command,))
        roles = ((GitPush.name, GitPush.policy),)
        return replace(
            push, equivalent_commands=(command, *push.equivalent_commands), acts_as=roles
        )

    async def preview(self, arguments: PullArguments, context: Context) -> Preview:
        planned, forge = await _find(arguments, context)
        async with planned.opened(context) as push:
            unsent = await push.unsent(context)
            base = arguments.base or await _likely_base(push)
            believed = push.remote.believed
            start = believed.get(base) if base else believed.get("main") or believed.get("master")
            # The diff must leave out nothing that is pushed.
            is_wider = start and await Commits(unsent.git, start, unsent.known).count() == 0
            proposed = Commits(unsent.git, planned.commit, (start,)) if start and is_wider else None
            preview = await push.preview(unsent, context, proposed)
            if proposed:
                lists = {"Commits in the pull request": await proposed.listed(), **preview.lists}
                preview = replace(preview, lists=lists)

        facts = {"Repository": _place(forge), **preview.facts, "Base": base or _DEFAULT}
        facts |= {"Title": arguments.title, "Body": arguments.body or "Empty."}
        if _needs_push(planned):
            facts["Push"] = "The branch is pushed first."
        pins = preview.pins | {"Repository": _place(forge), "Base": base or _DEFAULT}
        secret = find_secret(f"{arguments.title}\n{arguments.body}")
        warnings = preview.warnings + [f"The title or body may hold {secret}."] * bool(secret)
        return replace(preview, facts=facts, pins=pins, warnings=warnings)

    async def run(self, arguments: PullArguments, context: Context) -> Result:
        planned, forge = await _find(arguments, context)
        async with planned.opened(context) as push:
            context.confirm(Preview({}, pins=push.pins | {"Repository": _place(forge)}))
            await forge.sign_in(context)
            # Asking first means that a bad token is found before anything is pushed.
            default, shown = await forge.default_branch(), (context.approved_pins or {}).get("Base")
            base = arguments.base or (default if shown in (None, _DEFAULT) else str(shown))
            if base == planned.branch:
                problem = f"`{base}` is both the branch and the base, so nothing was pushed."
                raise ToolFailed(problem, "commit the work on a branch of its own")
            if (
                not _needs_push(planned)
                and (await push.remote.look()).get(planned.ref) != planned.commit
            ):
                problem = (
                    f"`{planned.branch}` has moved on {planned.remote}, so nothing was opened."
                )
                raise ToolFailed(problem, "fetch, and look at what it holds now")

            intent = {"base": base, "repository": _place(forge), "at": now().isoformat()}
            await context.intend(intent | {"push": push.intent})
            pushed = f"{await push.send(context)}\n" if _needs_push(planned) else ""

        try:
            pull = await forge.open(_proposal(arguments, planned.branch, base))
        except ToolFailed as error:
            return Result(f"{pushed}{error}", is_error=True)
        return Result(f"{pushed}{pull}")

    async def reconcile(
        self, arguments: PullArguments, intent: JsonObject, context: Context
    ) -> Result | None:
        branch = intent["push"]["branch"]
        _, forge = await _find(arguments.model_copy(update={"branch": branch}), context)
        if _place(forge) != intent["repository"]:
            return None
        await forge.sign_in(context)
        since = datetime.fromisoformat(intent["at"]) - _CLOCKS_DIFFER_BY
        if pull := await forge.opened_since(_proposal(arguments, branch, intent["base"]), since):
            return Result(str(pull))
        pushed = await outcome_of(intent["push"], context)
        return pushed and Result(f"No pull request was opened. {pushed[1]}", is_error=True)


def _proposal(arguments: PullArguments, branch: str, base: str) -> PullRequestSpec:
    return PullRequestSpec(arguments.title, arguments.body, arguments.draft, branch, base)
