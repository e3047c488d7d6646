"""Tracks which projects are trusted. Trust applies to one exact content of a project's files."""

import asyncio
import contextlib
import filecmp
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from sqlmodel import Session

from sayso.config.environment import Environment
from sayso.config.hooks import Hook
from sayso.config.mcp import McpServer
from sayso.config.operator import OperatorConfig
from sayso.config.permissions import PermissionFile
from sayso.config.scopes import ProjectScope
from sayso.config.watched import WatchedFile
from sayso.domain.errors import Conflict, Invalid
from sayso.domain.modes import Mode
from sayso.domain.shapes import quoted
from sayso.domain.statuses import Decision
from sayso.domain.verdicts import Policy
from sayso.model.routes import without_model_variables
from sayso.policy.tool_names import ToolNames
from sayso.projects.last_good import LastGoodLimits
from sayso.projects.settings import SETTINGS_FILES, ProjectSettings, read_project_settings
from sayso.projects.trust_differences import TrustDifference, differences_from, outline_of
from sayso.store.append_only import add_audit_entry
from sayso.store.database import Database
from sayso.store.queries import require
from sayso.store.tables import Project
from sayso.store.worktree_tables import Worktree
from sayso.tools.mcp.connection import State
from sayso.tools.mcp.servers import McpServers, ServerReport
from sayso.tools.process.env import without_server_secrets

_COMMIT_SCRIPT = "Commit that file, and start a worktree from a base that has it."


class FileReport(BaseModel):
    """The rules, warnings and errors of one settings file."""

    path: str
    allow: list[str]
    ask: list[str]
    deny: list[str]
    mode: Mode | None
    additional_directories: list[str]
    allow_read_only_commands: bool
    warnings: list[str]
    errors: list[str]


class TrustReport(BaseModel):
    """What a project's files ask for, for a user to read before trusting them."""

    trusted: bool
    needs_trust: bool = Field(description="Whether the files ask for anything that trust gives.")
    digest: str
    files: list[FileReport]
    mcp_servers: dict[str, Any]
    hooks: dict[str, Any]
    named_files: list[str] = Field(description="Named by hooks and servers, and in the digest.")
    changed: bool = Field(description="Whether the files were trusted, and have changed since.")
    differences: list[TrustDifference] = Field(
        description="What has changed. It is empty if an earlier version of Sayso took the trust."
    )


def requires_trust(settings: ProjectSettings) -> bool:
    """Whether the files ask for anything beyond deny and ask rules, which always apply."""
    has_allow_rule = any(r.policy is Policy.AUTO for file in settings.files for r in file.rules)
    has_option = any(file.mode or file.additional or file.switches for file in settings.files)
    return bool(settings.servers or settings.hooks) or has_allow_rule or has_option


def _file_report(file: PermissionFile) -> FileReport:
    rule_warnings = [f"`{rule.text}`: {rule.warning}" for rule in file.rules if rule.warning]
    return FileReport(
        path=file.source,
        allow=[rule.text for rule in file.rules if rule.policy is Policy.AUTO],
        ask=[rule.text for rule in file.rules if rule.policy is Policy.ASK],
        deny=[rule.text for rule in file.rules if rule.policy is Policy.DENY],
        mode=file.mode,
        additional_directories=file.additional,
        allow_read_only_commands=file.switches.get("allowReadOnlyCommands", False),
        warnings=[*file.warnings, *rule_warnings],
        errors=[str(error) for error in file.errors],
    )


def _differing_script(settings: ProjectSettings, root: str, worktree: str) -> str | None:
    """Name a file that hooks could run, and that a worktree has in another version, or lacks."""
    for path in settings.hook_paths:
        name = os.path.relpath(path, root)
        copy = f"{worktree}/{name}"
        if os.path.isfile(path) or os.path.isfile(copy):
            same, _, _ = filecmp.cmpfiles(root, worktree, [name], shallow=False)
            if not same:
                return name
    return None


class ProjectTrust:
    """Caches each project's settings, and runs its MCP servers for as long as it is trusted."""

    def __init__(
        self,
        database: Database,
        environment: Environment,
        config: WatchedFile[OperatorConfig],
        reserved: Callable[[], Collection[str]],
        tool_names: ToolNames,
    ) -> None:
        """`reserved` returns the operator's MCP server names, which a project cannot use."""
        self._database = database
        self._environment = environment
        self._config = config
        self._tool_names = tool_names
        self._reserved = reserved
        self._last_good = LastGoodLimits(environment.data_dir / "last-good", tool_names)
        self._settings: dict[str, ProjectSettings] = {}
        self._settings_config = config.current
        """The sayso.yaml under which `_settings` were read. It decides their variables."""
        self._trusted: dict[str, str | None] = {}
        self._servers: dict[str, McpServers] = {}
        self._stack: contextlib.AsyncExitStack | None = None

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as self._stack:
            yield

    def settings_of(self, root: str) -> ProjectSettings:
        config = self._config.current
        if config is not self._settings_config:
            self._settings, self._settings_config = {}, config
        settings = self._settings.get(root)
        if settings is None or not settings.is_current():
            environment = without_model_variables(self._environment, config)
            variables = without_server_secrets(environment.variables)
            settings = read_project_settings(
                Path(root), variables, self._last_good, self._tool_names
            )
            self._settings[root] = settings
        return settings

    async def scope_of(
        self, project: Project, worktree: Worktree | None = None, *, as_if_trusted: bool = False
    ) -> ProjectScope:
        """Return the project's rules, protected files and hooks, according to its trust."""
        settings = await asyncio.to_thread(self.settings_of, project.path)
        self._trusted[project.id] = project.trusted_digest
        trusted = as_if_trusted or project.trusted_digest == settings.digest
        own = (os.path.join(project.path, name) for name in SETTINGS_FILES)
        paths = [path for path in (*settings.named, *own) if os.path.isfile(path)]
        root = worktree.path if worktree else project.path
        if worktree:
            paths += [root + path.removeprefix(project.path) for path in paths]
        protected = frozenset([*paths, *map(os.path.realpath, paths)])
        hooks: list[Hook] = []
        if trusted and not any(file.all_disabled for file in settings.hook_files):
            hooks = [hook for file in settings.hook_files for hook in file.hooks]
        elif project.trusted_digest and not trusted:
            hooks = [hook for file in settings.hook_files for hook in file.suspended()]
        warnings: tuple[str, ...] = ()
        if (
            worktree
            and hooks
            and (name := await asyncio.to_thread(_differing_script, settings, project.path, root))
        ):
            why = f"the worktree's {quoted(name)} is not the one that was trusted"
            hooks = [hook for file in settings.hook_files for hook in file.suspended(why)]
            warnings = (f"The project's hooks do not run here, since {why}. {_COMMIT_SCRIPT}",)
        main_checkout = project.path if worktree else None
        files = tuple(settings.files)
        return ProjectScope(root, files, trusted, protected, tuple(hooks), main_checkout, warnings)

    async def servers_of(self, project: Project) -> McpServers:
        def configured() -> dict[str, McpServer]:
            """Polled every second, so that an edit stops a server before it can restart with it."""
            if self._trusted.get(project.id) is None:
                return {}
            settings = self.settings_of(project.path)
            servers = settings.servers if self._trusted[project.id] == settings.digest else {}
            return {name: each for name, each in servers.items() if name not in self._reserved()}

        if (servers := self._servers.get(project.id)) is None:
            servers = McpServers(configured, self._database, self._environment, f"{project.id}/")
            if self._stack and configured():
                self._servers[project.id] = servers
                await self._stack.enter_async_context(servers.running())
        return servers

    async def start_servers(self, project: Project) -> McpServers:
        """Start a trusted project's MCP servers, without waiting for a conversation to do so."""
        self._trusted[project.id] = project.trusted_digest
        return await self.servers_of(project)

    def started_servers(self, project: Project) -> McpServers | None:
        return self._servers.get(project.id)

    async def server_reports(self, project: Project) -> list[ServerReport]:
        """Report on each MCP server in the project's files. This starts none of them."""
        settings = await asyncio.to_thread(self.settings_of, project.path)
        started = self.started_servers(project)
        running = {report.name: report for report in await started.reports()} if started else {}
        reports = []
        for name, server in settings.servers.items():
            if name in self._reserved():
                warning = "It is left out, because a server of the operator's has the same name."
                reports.append(ServerReport.idle(name, State.DISABLED, warning))
            elif server.launch is None:
                reports.append(ServerReport.idle(name, State.DISABLED))
            elif project.trusted_digest != settings.digest:
                reports.append(ServerReport.idle(name, State.NOT_TRUSTED))
            else:
                reports.append(running.get(name) or ServerReport.idle(name, State.NOT_STARTED))
        return reports

    def refresh_trusted(self, projects: Iterable[Project]) -> None:
        """Take the stored digests, since another process may have revoked a project's trust."""
        self._trusted = {project.id: project.trusted_digest for project in projects}

    def forget(self, project_id: str) -> None:
        self._trusted.pop(project_id, None)

    async def report(self, project: Project) -> TrustReport:
        settings = await asyncio.to_thread(self.settings_of, project.path)
        changed = project.trusted_digest not in (None, settings.digest)
        outline = project.trusted_outline if changed else None
        return TrustReport(
            trusted=project.trusted_digest == settings.digest,
            needs_trust=requires_trust(settings),
            digest=settings.digest,
            files=[_file_report(file) for file in settings.files],
            mcp_servers=settings.written_servers,
            hooks=settings.hooks,
            named_files=[os.path.relpath(path, project.path) for path in settings.named],
            changed=changed,
            differences=differences_from(outline, settings, project.path) if outline else [],
        )

    async def change(self, id: str, trusted: bool, digest: str | None, actor: str) -> Project:
        """Grant or revoke trust. Granting fails if the files no longer match `digest`."""
        if trusted and not digest:
            raise Invalid("Trust needs the `digest` of the files that you saw.", "get it first")

        def change(session: Session) -> Project:
            project = require(session, Project, id, lock=True)
            project.trusted_digest = project.trusted_outline = None
            if trusted:
                settings = self.settings_of(project.path)
                if digest != settings.digest:
                    problem = "The project's files have changed since you read them."
                    raise Conflict(problem, "look at them again", code="files_changed")
                project.trusted_digest = digest
                project.trusted_outline = outline_of(settings, project.path)
            add_audit_entry(
                session,
                project_id=id,
                arguments={"trusted": trusted, "digest": digest, "path": project.path},
                decision=Decision.TRUST_CHANGED,
                reason=f"The project's files are {'now' if trusted else 'no longer'} trusted.",
                actor=actor,
            )
            return project

        project = await self._database.write(change)
        self._trusted[id] = project.trusted_digest
        return project
