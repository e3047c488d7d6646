"""Opens pull requests through the APIs of GitHub, GitLab, Gitea and Forgejo."""

import contextlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2
from pydantic import TypeAdapter

from sayso.config.operator import ForgeConfig
from sayso.domain.values import JsonObject, shorten
from sayso.sandbox.profile import env_with_safe_path
from sayso.tools.base import InspectContext, ToolFailed
from sayso.tools.git.client import strip_credentials
from sayso.tools.process.env import without_server_secrets
from sayso.tools.process.run import run_process

_ADDRESS = re.compile(
    r"(?:\w+://(?:[^/]*@)?(?P<url_host>[^/:]+)(?::(?P<port>\d+))?/"
    r"|(?:[^/]*@)?(?P<scp_host>[^/:]+):)(?P<path>.*)"
)
_NAME = re.compile(r"[\w.-]*\w[\w.-]*")
# People with two accounts give the host another name in their SSH config, such as github-work.
_ON_GITHUB = re.compile(r"(ssh\.|www\.)?github(\.com)?(-[\w-]+)?")
_GITHUB_ALIAS = re.compile(r"github(-[\w-]+)?")
_GITHUB_API = "https://api.github.com"
_PUBLIC = (
    ForgeConfig(url="https://gitlab.com", kind="gitlab"),
    ForgeConfig(url="https://codeberg.org", kind="forgejo"),
    ForgeConfig(url="https://gitea.com", kind="gitea"),
)


@dataclass(frozen=True)
class PullRequestSpec:
    """A pull request that is to be opened."""

    title: str
    body: str
    draft: bool
    branch: str
    base: str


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
        branches = {"head": spec.branch, "base": spec.base}
        return {"title": self._title(spec), "body": spec.body, **branches}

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
            problem = f"{self.name} gave no usable answer ({type(error).__name__})."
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
        return super()._payload(spec) | {"draft": spec.draft}

    def _list_query(self, spec: PullRequestSpec) -> JsonObject:
        return {"head": f"{self.repository.split('/')[0]}:{spec.branch}", "state": "all"}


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
        return f"{self.api}/projects/{quote(self.repository, safe='')}"

    def _payload(self, spec: PullRequestSpec) -> JsonObject:
        text = {"title": self._title(spec), "description": _without_quick_actions(spec.body)}
        return text | {"source_branch": spec.branch, "target_branch": spec.base}

    def _list_query(self, spec: PullRequestSpec) -> JsonObject:
        return {"source_branch": spec.branch, "state": "all"}

    def _parse(self, reply: JsonObject) -> PullRequest:
        number, url, title = map(reply.get, ("iid", "web_url", "title"))
        branches = reply.get("source_branch"), reply.get("target_branch")
        return PullRequest(number, url, title, branches, reply.get("created_at", ""))


_KINDS: dict[str, tuple[type[Forge], str]] = {
    "github": (GitHub, "/api/v3"),
    "gitlab": (GitLab, "/api/v4"),
    "gitea": (Gitea, "/api/v1"),
    "forgejo": (Forgejo, "/api/v1"),
}


def is_on_network(address: str) -> bool:
    return bool(_ADDRESS.fullmatch(address)) and not address.startswith("file:")


def _is_served_by(api_url: str | None, host: str) -> bool:
    """Whether a remote's host belongs to the GitHub that `github.api_url` names.

    A remote that is a folder has an empty host.
    """
    if not api_url:
        return bool(_ON_GITHUB.fullmatch(host))
    api = urlsplit(api_url)
    site = (api.hostname or "").removeprefix("api.")
    if host in (site, f"ssh.{site}") or _GITHUB_ALIAS.fullmatch(host):
        return True

    # GitHub Enterprise has repositories of its own. Any other address is a proxy for github.com.
    is_local = site in ("localhost", "127.0.0.1", "::1")
    is_enterprise = site.endswith(".ghe.com") or api.path.rstrip("/").endswith("/api/v3")
    return (is_local or not is_enterprise) and (not host or bool(_ON_GITHUB.fullmatch(host)))


def resolve_forge(address: str, context: InspectContext) -> Forge:
    """Return the forge that hosts a remote's address.

    The forge gets a token, so it must be well known, or listed by the operator.
    """
    found = _ADDRESS.fullmatch(address)
    host = (found["url_host"] or found["scp_host"]).lower() if found else ""
    port = found["port"] if found else None
    path = (found["path"] if found else address).strip("/").removesuffix(".git")

    def matches(entry: ForgeConfig) -> bool:
        url = urlsplit(entry.url)
        same_port = not address.startswith("http") or str(url.port) == str(port)
        return host == entry.ssh_host or (host == url.hostname and same_port)

    forge: Forge | None = None
    configured = context.config.github.api_url or context.environment.get("GITHUB_API_URL")
    if entry := next(filter(matches, (*context.config.forges, *_PUBLIC)), None):
        kind, suffix = _KINDS[entry.kind]
        path = path.removeprefix(f"{urlsplit(entry.url).path.strip('/')}/")
        is_public = kind is GitHub and urlsplit(entry.url).hostname == "github.com"
        api = _GITHUB_API if is_public else entry.url.rstrip("/") + suffix
        forge = kind(api, path, entry.token_env)
    elif _is_served_by(configured, host):
        repository = path if host else "/".join(path.split("/")[-2:])
        forge = GitHub((configured or _GITHUB_API).rstrip("/"), repository)

    names = forge.repository.split("/") if forge else []
    has_full_name = len(names) == 2 or (len(names) > 2 and isinstance(forge, GitLab))
    if forge is None or not has_full_name or not all(map(_NAME.fullmatch, names)):
        github = f"the GitHub at {strip_credentials(configured)}" if configured else "GitHub"
        shown = strip_credentials(address)
        problem = f"{shown} is not a repository on {github}, or another known forge."
        raise ToolFailed(problem, "the operator can list its forge under `forges` in sayso.yaml")
    return forge
