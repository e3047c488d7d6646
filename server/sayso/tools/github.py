"""open_pr, on GitHub's REST API."""

import contextlib
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx2
from pydantic import Field

from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape, Text, Words
from sayso.domain.values import JsonObject, shorten
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.parts import Touches, words_of
from sayso.tools.base import BuiltIn, Context, Result, Sight, ToolFailed
from sayso.tools.git import GitPush, Push, PushArguments, push_commands
from sayso.tools.process import run_process
from sayso.tools.repository import without_logins
from sayso.tools.shell import without_own_secrets

_PUBLIC_API = "https://api.github.com"
_OWNER_AND_NAME = re.compile(r"[:/](\w[\w.-]*/[\w.-]*?\w[\w.-]*?)(?:\.git)?/?$")
_ON_GITHUB = re.compile(r"^(\w+://)?([^/@]*@)?(ssh\.|www\.)?github(\.com)?(-[\w-]+)?[:/]")


class PullArguments(Shape):
    title: Words = Field(max_length=256)
    body: Text = Field(default="", max_length=65_536)
    base: Words | None = Field(default=None, description="The repository's default if unset.")
    branch: Words | None = Field(
        default=None, max_length=255, description="The current one if unset."
    )
    draft: bool = False


@dataclass(frozen=True)
class _Target:
    push: Push
    api: str
    repository: str

    @property
    def needs_push(self) -> bool:
        return self.push.commit != self.push.last_seen

    async def preview(self, base: str | None) -> Preview:
        facts = {"Repository": f"{self.repository} ({without_logins(self.api)})"}
        facts |= await self.push.facts()
        facts["Base"] = base or "The repository's default branch."
        if self.needs_push:
            facts["Push"] = "The branch is pushed first."
        return Preview(facts)

    @classmethod
    async def find(cls, arguments: PullArguments, context: Sight) -> "_Target":
        push = await Push.plan(PushArguments(branch=arguments.branch), context)
        address = await push.git.ask("config", "--get", f"remote.{push.remote}.url") or ""
        api = context.config.github.api_url or context.environment.get("GITHUB_API_URL")
        name = _OWNER_AND_NAME.search(address)
        if not name or not (api or _ON_GITHUB.match(address)):
            problem = f"`{push.remote}` ({without_logins(address)}) is not a repository on GitHub."
            raise ToolFailed(problem, "for GitHub Enterprise, set github.api_url in sayso.yaml")
        return cls(push, (api or _PUBLIC_API).rstrip("/"), name[1])


class OpenPullRequest(BuiltIn[PullArguments]):
    name = "open_pr"
    description = "Open a pull request on GitHub. Pushes the branch if needed, and commits nothing."
    shape = PullArguments
    policy = Policy.ASK
    effect = Effect.REMOTE
    needs_project = True

    async def touches(self, arguments: PullArguments, context: Sight) -> Touches:
        base = ["--base", arguments.base] if arguments.base else []
        command = words_of("gh", "pr", "create", "--title", arguments.title, *base)
        try:
            needs_push = (await _Target.find(arguments, context)).needs_push
        except ToolFailed:  # then it cannot run either, and says why
            needs_push = False
        if not needs_push:
            return Touches(stands_for=(command,))
        pushes = await push_commands(PushArguments(branch=arguments.branch), context)
        return Touches(stands_for=(command, *pushes), acts_as=((GitPush.name, GitPush.policy),))

    async def preview(self, arguments: PullArguments, context: Context) -> Preview:
        return await (await _Target.find(arguments, context)).preview(arguments.base)

    async def run(self, arguments: PullArguments, context: Context) -> Result:
        target = await _Target.find(arguments, context)
        context.confirm(await target.preview(arguments.base))
        headers = {
            "Authorization": f"Bearer {await _token(target.api, context)}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        url = f"{target.api}/repos/{target.repository}"
        async with httpx2.AsyncClient(headers=headers, timeout=60, follow_redirects=True) as http:
            # Asking first means that a bad token is found before anything is pushed.
            repository = await _request(http, "GET", url)
            base = arguments.base or repository.get("default_branch")
            if base == target.push.branch:
                problem = f"`{base}` is both the branch and the base, so nothing was pushed."
                raise ToolFailed(problem, "commit the work on a branch of its own")

            pushed = f"{await target.push.send(context)}\n" if target.needs_push else ""
            wanted = arguments.model_dump(include={"title", "body", "draft"})
            wanted |= {"head": target.push.branch, "base": base}
            try:
                pull = await _request(http, "POST", f"{url}/pulls", wanted)
            except ToolFailed as error:
                return Result(f"{pushed}{error}", is_error=True)
        return Result(f"{pushed}Opened pull request {pull.get('number')}: {pull.get('html_url')}")


async def _token(api: str, context: Context) -> str:
    environment = context.environment
    if token := environment.secret("GH_TOKEN") or environment.secret("GITHUB_TOKEN"):
        return token

    printed = bytearray()
    with contextlib.suppress(TimeoutError):
        code = await run_process(
            ["gh", "auth", "token", "--hostname", urlsplit(api).netloc.removeprefix("api.")],
            cwd=environment.data_dir,
            env=without_own_secrets(environment.variables),
            seconds=20,
            output=printed.extend,
            errors=lambda _: None,
        )
        if code == 0 and printed.strip():
            return printed.decode().strip()
    help = "the operator must set GH_TOKEN or GITHUB_TOKEN, or run `gh auth login`"
    raise ToolFailed("There is no token for GitHub.", help)


async def _request(
    http: httpx2.AsyncClient, method: str, url: str, body: JsonObject | None = None
) -> JsonObject:
    try:
        response = await http.request(method, url, json=body)
        reply = dict(response.json())
    except (httpx2.HTTPError, ValueError, TypeError) as error:
        help = "the pull request may exist; look before trying again" if body else None
        raise ToolFailed(f"GitHub gave no usable answer ({type(error).__name__}).", help) from None
    if response.is_success:
        return reply

    details = [e.get("message", e) if isinstance(e, dict) else e for e in reply.get("errors") or []]
    said = shorten("; ".join(map(str, [reply.get("message"), *details])), 1_000)
    no_access = response.status_code in (401, 403, 404)
    help = "check that the token may write pull requests in this repository" if no_access else None
    raise ToolFailed(f"GitHub refused with status {response.status_code}: {said}", help)
