"""The pull request APIs of GitHub, GitLab, and Gitea or Forgejo."""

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

_ADDRESS = re.compile(r"(?:\w+://(?:[^/]*@)?([^/:]+)(?::(\d+))?/|(?:[^/]*@)?([^/:]+):)(.*)")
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
    title: str
    body: str
    draft: bool
    branch: str
    base: str


@dataclass(frozen=True)
class Pull:
    number: object
    url: object
    title: object
    branches: tuple[object, object]
    created_at: str

    def __str__(self) -> str:
        return f"Opened pull request {self.number}: {self.url}"


class Forge(ABC):
    name: str
    token_names: tuple[str, ...]

    def __init__(self, api: str, repository: str, token_env: str | None = None) -> None:
        self.api = api
        self.repository = repository
        self.token_env = token_env
        self._token: str | None = None

    @property
    def url(self) -> str:
        return f"{self.api}/repos/{self.repository}"

    @abstractmethod
    async def open(self, proposal: PullRequestSpec) -> Pull: ...

    @abstractmethod
    async def latest(self, proposal: PullRequestSpec) -> list[Pull]:
        """Open or not, and perhaps of other branches too."""

    def title_of(self, proposal: PullRequestSpec) -> str:
        return proposal.title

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

    async def opened_since(self, proposal: PullRequestSpec, since: datetime) -> Pull | None:
        wanted = self.title_of(proposal).strip(), (proposal.branch, proposal.base)
        for pull in await self.latest(proposal):
            if (pull.title, pull.branches) == wanted and datetime.fromisoformat(
                pull.created_at
            ) >= since:
                return pull
        return None

    async def _request(self, method: str, url: str, kind: type[Any], **options: Any) -> Any:
        try:
            async with httpx2.AsyncClient(timeout=60, follow_redirects=True) as http:
                response = await http.request(method, url, headers=self._headers(), **options)
            # A redirect can turn a POST into a GET, whose answer is a list.
            reply = TypeAdapter(kind if response.is_success else dict).validate_json(
                response.content
            )
        except (httpx2.HTTPError, ValueError) as error:
            help = (
                "the pull request may exist; look before trying again" if method == "POST" else None
            )
            problem = f"{self.name} gave no usable answer ({type(error).__name__})."
            raise ToolFailed(problem, help) from None
        if response.is_success:
            return reply

        words = [reply.get("message") or reply.get("error"), *(reply.get("errors") or [])]
        flat = [each for word in words for each in (word if isinstance(word, list) else [word])]
        said = "; ".join(str(e.get("message", e) if isinstance(e, dict) else e) for e in flat)
        no_access = response.status_code in (401, 403, 404)
        help = (
            "check that the token may write pull requests in this repository" if no_access else None
        )
        problem = f"{self.name} refused with status {response.status_code}: {shorten(said, 1_000)}"
        raise ToolFailed(problem, help)


def _pull(reply: JsonObject) -> Pull:
    """GitHub and Gitea describe one alike."""
    head, base = ((reply.get(end) or {}).get("ref") for end in ("head", "base"))
    number, url, title = map(reply.get, ("number", "html_url", "title"))
    return Pull(number, url, title, (head, base), reply.get("created_at", ""))


class GitHub(Forge):
    name = "GitHub"
    token_names = ("GH_TOKEN", "GITHUB_TOKEN")

    def _headers(self) -> dict[str, str]:
        version = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        return super()._headers() | version

    async def sign_in(self, context: InspectContext) -> None:
        try:
            await super().sign_in(context)
        except ToolFailed as missing:
            printed, host = bytearray(), urlsplit(self.api).netloc.removeprefix("api.")
            with contextlib.suppress(TimeoutError):
                code = await run_process(
                    ["gh", "auth", "token", "--hostname", host],
                    cwd=context.environment.data_dir,
                    env=without_server_secrets(
                        env_with_safe_path(context.environment, str(context.workspace.root))
                    ),
                    seconds=20,
                    output=printed.extend,
                    errors=lambda _: None,
                )
                self._token = printed.decode().strip() if code == 0 else None
            if not self._token:
                raise ToolFailed(
                    missing.problem, f"{missing.help}, or run `gh auth login`"
                ) from None

    async def open(self, proposal: PullRequestSpec) -> Pull:
        wanted = {"title": proposal.title, "body": proposal.body, "draft": proposal.draft}
        wanted |= {"head": proposal.branch, "base": proposal.base}
        return _pull(await self._request("POST", f"{self.url}/pulls", dict, json=wanted))

    async def latest(self, proposal: PullRequestSpec) -> list[Pull]:
        asked = {"head": f"{self.repository.split('/')[0]}:{proposal.branch}", "state": "all"}
        return [*map(_pull, await self._request("GET", f"{self.url}/pulls", list, params=asked))]


class Gitea(Forge):
    name = "Gitea"
    token_names = ("GITEA_TOKEN", "FORGEJO_TOKEN")

    def title_of(self, proposal: PullRequestSpec) -> str:
        return f"WIP: {proposal.title}" if proposal.draft else proposal.title

    async def open(self, proposal: PullRequestSpec) -> Pull:
        wanted = {"title": self.title_of(proposal), "body": proposal.body}
        wanted |= {"head": proposal.branch, "base": proposal.base}
        return _pull(await self._request("POST", f"{self.url}/pulls", dict, json=wanted))

    async def latest(self, proposal: PullRequestSpec) -> list[Pull]:
        asked = {"state": "all", "limit": 50}
        return [*map(_pull, await self._request("GET", f"{self.url}/pulls", list, params=asked))]


class Forgejo(Gitea):
    name = "Forgejo"
    token_names = ("FORGEJO_TOKEN", "GITEA_TOKEN")


def _without_quick_actions(body: str) -> str:
    """Writes the slash of a line such as `/merge` as an entity, so that GitLab does not obey it."""
    # GitLab deletes carriage returns before it looks for commands, which could put one together.
    body = re.sub(r"\r\n?", "\n", body)
    # Trimming the body would bring an indented first line to the margin.
    return re.sub(r"(?m)(\A[\s\0]+|^)/(?=\w+([\s\0]|$))", r"\1&#47;", body)


class GitLab(Forge):
    name = "GitLab"
    token_names = ("GITLAB_TOKEN",)

    @property
    def url(self) -> str:
        return f"{self.api}/projects/{quote(self.repository, safe='')}"

    def title_of(self, proposal: PullRequestSpec) -> str:
        return f"Draft: {proposal.title}" if proposal.draft else proposal.title

    async def open(self, proposal: PullRequestSpec) -> Pull:
        body = _without_quick_actions(proposal.body)
        wanted = {"title": self.title_of(proposal), "description": body}
        wanted |= {"source_branch": proposal.branch, "target_branch": proposal.base}
        return self._pull(
            await self._request("POST", f"{self.url}/merge_requests", dict, json=wanted)
        )

    async def latest(self, proposal: PullRequestSpec) -> list[Pull]:
        asked = {"source_branch": proposal.branch, "state": "all"}
        found = await self._request("GET", f"{self.url}/merge_requests", list, params=asked)
        return [*map(self._pull, found)]

    def _pull(self, reply: JsonObject) -> Pull:
        number, url, title = map(reply.get, ("iid", "web_url", "title"))
        branches = reply.get("source_branch"), reply.get("target_branch")
        return Pull(number, url, title, branches, reply.get("created_at", ""))


_KINDS: dict[str, tuple[type[GitHub | GitLab | Gitea], str]] = {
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
    """A token goes only to a forge that is well known, or that the operator has listed."""
    found = _ADDRESS.fullmatch(address)
    host, port = ((found[1] or found[3]).lower(), found[2]) if found else ("", None)
    path = (found[4] if found else address).strip("/").removesuffix(".git")

    def is_here(entry: ForgeConfig) -> bool:
        url = urlsplit(entry.url)
        same_port = not address.startswith("http") or str(url.port) == str(port)
        return host == entry.ssh_host or (host == url.hostname and same_port)

    forge: Forge | None = None
    configured = context.config.github.api_url or context.environment.get("GITHUB_API_URL")
    if entry := next(filter(is_here, (*context.config.forges, *_PUBLIC)), None):
        kind, suffix = _KINDS[entry.kind]
        path = path.removeprefix(f"{urlsplit(entry.url).path.strip('/')}/")
        is_public = kind is GitHub and urlsplit(entry.url).hostname == "github.com"
        api = _GITHUB_API if is_public else entry.url.rstrip("/") + suffix
        forge = kind(api, path, entry.token_env)
    elif _is_served_by(configured, host):
        repository = path if host else "/".join(path.split("/")[-2:])
        forge = GitHub((configured or _GITHUB_API).rstrip("/"), repository)

    names = forge.repository.split("/") if forge else []
    is_whole = len(names) == 2 or (len(names) > 2 and isinstance(forge, GitLab))
    if forge is None or not is_whole or not all(map(_NAME.fullmatch, names)):
        github = f"the GitHub at {strip_credentials(configured)}" if configured else "GitHub"
        shown = strip_credentials(address)
        problem = f"{shown} is not a repository on {github}, or another known forge."
        raise ToolFailed(problem, "the operator can list its forge under `forges` in sayso.yaml")
    return forge
