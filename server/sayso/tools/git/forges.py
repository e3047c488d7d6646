"""Opens pull requests through the APIs of GitHub, GitLab, Gitea and Forgejo."""

import contextlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from pydantic import TypeAdapter, ValidationError

from sayso.domain.network_causes import describe_network_failure
from sayso.domain.values import JsonObject, shorten
from sayso.sandbox.profile import env_with_safe_path
from sayso.tools.base import InspectContext, ToolFailed
from sayso.tools.git.client import strip_credentials
from sayso.tools.process.env import without_server_secrets
from sayso.tools.process.run import run_process


@dataclass(frozen=True)
class PullRequestSpec:
    """A pull request that is to be opened."""

    title: str
    body: str
    draft: bool
    branch: str
    base: str
    source: str
    """The repository that holds `branch`, as `owner/name`. It may be a fork."""

    @property
    def head(self) -> str:
        return f"{self.source.partition('/')[0]}:{self.branch}"


@dataclass(frozen=True)
class PullRequest:
    """A pull request as a forge reports it. `branches` holds its head and its base."""

    number: object
    url: object
    title: object
    branches: tuple[object, object]
    created_at: str

    def __str__(self) -> str:
        return f"Opened pull request {self.number}: {self.url}"


class Forge(ABC):
    """A client for one repository on a forge. The defaults fit both GitHub and Gitea."""

    name: str
    token_names: tuple[str, ...]
    git_user = "oauth2"
    """The user name that goes with a token when git signs in."""
    draft_prefix = ""
    pulls_path = "pulls"

    def __init__(self, api: str, repository: str, token_env: str | None = None) -> None:
        self.api = api
        self.repository = repository
        self.token_env = token_env
        self._token: str | None = None

    @property
    def url(self) -> str:
        return f"{self.api}/repos/{self.repository}"

    @property
    def label(self) -> str:
        return f"{self.repository} ({strip_credentials(self.api)})"

    @abstractmethod
    def _list_query(self, spec: PullRequestSpec) -> JsonObject:
        """Return the query for recent pull requests, open or closed. It may match others too."""

    def _payload(self, spec: PullRequestSpec) -> JsonObject:
        head = spec.branch if spec.source == self.repository else spec.head
        return {"title": self._title(spec), "body": spec.body, "head": head, "base": spec.base}

    def _parse(self, reply: JsonObject) -> PullRequest:
        head, base = ((reply.get(end) or {}).get("ref") for end in ("head", "base"))
        number, url, title = map(reply.get, ("number", "html_url", "title"))
        return PullRequest(number, url, title, (head, base), reply.get("created_at", ""))

    def _title(self, spec: PullRequestSpec) -> str:
        return self.draft_prefix + spec.title if spec.draft else spec.title

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"}

    async def sign_in(self, context: InspectContext) -> None:
        names = (self.token_env,) if self.token_env else self.token_names
        self._token = next(filter(None, map(context.environment.secret, names)), None)
        if not self._token:
            help = f"the operator must set {' or '.join(names)}"
            raise ToolFailed(f"There is no token for {self.name}.", help)

    async def default_branch(self) -> str:
        return str((await self._request("GET", self.url, dict)).get("default_branch"))

    async def open(self, spec: PullRequestSpec) -> PullRequest:
        url = f"{self.url}/{self.pulls_path}"
        return self._parse(await self._request("POST", url, dict, json=self._payload(spec)))

    async def opened_since(self, spec: PullRequestSpec, since: datetime) -> PullRequest | None:
        """Find the pull request that an interrupted call may have opened."""
        url = f"{self.url}/{self.pulls_path}"
        replies = await self._request("GET", url, list, params=self._list_query(spec))
        title = self._title(spec).strip()
        for pull in map(self._parse, replies):
            is_match = pull.title == title and pull.branches == (spec.branch, spec.base)
            if is_match and datetime.fromisoformat(pull.created_at) >= since:
                return pull
        return None

    async def _request(self, method: str, url: str, kind: type[Any], **options: Any) -> Any:
        try:
            async with httpx2.AsyncClient(timeout=60, follow_redirects=True) as http:
                response = await http.request(method, url, headers=self._headers(), **options)
            # The type is checked because a redirect can turn a POST into a GET, which gives a list.
            expected = TypeAdapter(kind if response.is_success else dict)
            reply = expected.validate_json(response.content)
        except (httpx2.HTTPError, ValueError) as error:
            cause = "it is not the JSON that was expected"
            if not isinstance(error, ValidationError):
                cause = describe_network_failure(error)
            problem = f"{self.name} gave no usable answer: {cause}."
            help = "the pull request may exist; look before trying again"
            raise ToolFailed(problem, help if method == "POST" else None) from None
        if response.is_success:
            return reply

        problem = f"{self.name} refused with status {response.status_code}: {_error_text(reply)}"
        help = "check that the token may write pull requests in this repository"
        raise ToolFailed(problem, help if response.status_code in (401, 403, 404) else None)


def _error_text(reply: JsonObject) -> str:
    """Join the messages in an error response. Each may be a string, a list or an object."""
    fields = [reply.get("message") or reply.get("error"), *(reply.get("errors") or [])]
    errors = [e for field in fields for e in (field if isinstance(field, list) else [field])]
    messages = (e.get("message", e) if isinstance(e, dict) else e for e in errors)
    return shorten("; ".join(map(str, messages)), 1_000)


class GitHub(Forge):
    """A repository on github.com or GitHub Enterprise. The token may also come from `gh`."""

    name = "GitHub"
    token_names = ("GH_TOKEN", "GITHUB_TOKEN")
    git_user = "x-access-token"

    def _headers(self) -> dict[str, str]:
        version = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        return super()._headers() | version

    async def sign_in(self, context: InspectContext) -> None:
        try:
            await super().sign_in(context)
        except ToolFailed as error:
            self._token = await self._token_from_gh(context)
            if not self._token:
                raise ToolFailed(error.problem, f"{error.help}, or run `gh auth login`") from None

    async def _token_from_gh(self, context: InspectContext) -> str | None:
        host = urlsplit(self.api).netloc.removeprefix("api.")
        env = env_with_safe_path(context.environment, str(context.workspace.root))
        output = bytearray()
        with contextlib.suppress(TimeoutError):
            code = await run_process(
                ["gh", "auth", "token", "--hostname", host],
                cwd=context.environment.data_dir,
                env=without_server_secrets(env),
                seconds=20,
                output=output.extend,
                errors=lambda _: None,
            )
            return output.decode().strip() if code == 0 else None
        return None

    def _payload(self, spec: PullRequestSpec) -> JsonObject:
        payload = super()._payload(spec) | {"draft": spec.draft}
        if spec.source != self.repository:
            payload["maintainer_can_modify"] = False  # No card offered them the right to push.
            if spec.source.partition("/")[0] == self.repository.partition("/")[0]:
                payload["head_repo"] = spec.source  # The owner in `head` does not tell them apart.
        return payload

    def _list_query(self, spec: PullRequestSpec) -> JsonObject:
        return {"head": spec.head, "state": "all"}


class Gitea(Forge):
    """A repository on Gitea, which marks a draft by its title."""

    name = "Gitea"
    token_names = ("GITEA_TOKEN", "FORGEJO_TOKEN")
    draft_prefix = "WIP: "

    def _list_query(self, spec: PullRequestSpec) -> JsonObject:
        return {"state": "all", "limit": 50}


class Forgejo(Gitea):
    """A repository on Forgejo, which has Gitea's API."""

    name = "Forgejo"
    token_names = ("FORGEJO_TOKEN", "GITEA_TOKEN")


def _without_quick_actions(body: str) -> str:
    """Writes the slash of a line such as `/merge` as an entity, so that GitLab does not obey it."""
    # GitLab deletes carriage returns before it looks for commands, which could put one together.
    body = re.sub(r"\r\n?", "\n", body)
    # Trimming the body would bring an indented first line to the margin.
    return re.sub(r"(?m)(\A[\s\0]+|^)/(?=\w+([\s\0]|$))", r"\1&#47;", body)


class GitLab(Forge):
    """A repository on GitLab, where a pull request is a merge request."""

    name = "GitLab"
    token_names = ("GITLAB_TOKEN",)
    draft_prefix = "Draft: "
    pulls_path = "merge_requests"

    @property
    def url(self) -> str:
        return self._url_of(self.repository)

    def _url_of(self, repository: str) -> str:
        return f"{self.api}/projects/{quote(repository, safe='')}"

    async def open(self, spec: PullRequestSpec) -> PullRequest:
        """GitLab takes a merge request at its source, which names any other target by number."""
        payload = self._payload(spec)
        if spec.source != self.repository:
            payload["target_project_id"] = (await self._request("GET", self.url, dict)).get("id")
        url = f"{self._url_of(spec.source)}/{self.pulls_path}"
        return self._parse(await self._request("POST", url, dict, json=payload))

    def _payload(self, spec: PullRequestSpec) -> JsonObject:
        text = {"title": self._title(spec), "description": _without_quick_actions(spec.body)}
        return text | {"source_branch": spec.branch, "target_branch": spec.base}

    def _list_query(self, spec: PullRequestSpec) -> JsonObject:
        return {"source_branch": spec.branch, "state": "all"}

    def _parse(self, reply: JsonObject) -> PullRequest:
        number, url, title = map(reply.get, ("iid", "web_url", "title"))
        branches = reply.get("source_branch"), reply.get("target_branch")
        return PullRequest(number, url, title, branches, reply.get("created_at", ""))
