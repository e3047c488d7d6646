"""Loads a conversation's `PermissionContext` from its settings, its project and saved rules."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlmodel import Session

from sayso.checkpoints.checkpoints import Checkpoints
from sayso.checkpoints.git.view import WorktreeView
from sayso.config.permissions import PermissionFile
from sayso.config.scopes import ProjectScope, Scopes, parse_permissions
from sayso.domain.actors import Actor
from sayso.domain.client_tools import check_declarations
from sayso.domain.errors import Invalid
from sayso.domain.grants import UNRESTRICTED
from sayso.domain.modes import KEEP_TOOL_DEFAULTS, find_mode
from sayso.domain.settings import Settings, tool_name_help
from sayso.domain.shapes import quoted
from sayso.domain.verdicts import Policy
from sayso.extensions.installed import Extensions
from sayso.model.routes import without_model_variables
from sayso.permissions.context import PermissionContext
from sayso.permissions.fetch_guard import (
    COMPOSED_URL_REASON,
    address_pattern,
    gather_evidence,
    is_in_unchanged_file,
)
from sayso.permissions.known_servers import KnownServers
from sayso.permissions.owner_access import OwnerAccess, load_owner_access
from sayso.permissions.provenance import hosts_read
from sayso.permissions.search_guard import why_query_asks
from sayso.policy.rules import is_misspelt
from sayso.policy.ruleset import CONVERSATION_SETTINGS, Rules
from sayso.policy.strictness import apply_tightening, find_loosening
from sayso.projects.trust import ProjectTrust, requires_trust
from sayso.projects.worker_scope import WorkerScope, no_worker_error
from sayso.runs.authorization import check_loosening
from sayso.sandbox.profile import Profile
from sayso.sandbox.sandbox import Backends, NoSandbox, Sandbox
from sayso.store.checkouts import Checkout
from sayso.store.database import Database
from sayso.store.queries import require
from sayso.store.tables import Conversation, Project, Run
from sayso.store.visibility import grants_of
from sayso.tools.base import Tool
from sayso.tools.client import ClientTool
from sayso.tools.fs.workspace import Workspace
from sayso.tools.masking.finder import SecretFinder
from sayso.tools.registry import Toolbox

_UNTRUSTED = (
    "This project's settings files are not trusted, so only their deny and ask rules apply. An "
    "administrator can review and trust them under Projects, or with `sayso trust {root}`."
)


_LEFT_PROJECT = "You are no longer a member of this project, so its tools are gone."
_NO_SANDBOX = "only an administrator's commands run without one, and {why}"


class PermissionLoader:
    """Builds permission contexts, and validates the settings that go into them."""

    def __init__(
        self,
        database: Database,
        scopes: Scopes,
        trust: ProjectTrust,
        toolbox: Toolbox,
        worker_scope: WorkerScope,
        extensions: Extensions,
    ) -> None:
        self._extensions = extensions
        self.worker_scope = worker_scope
        self.database = database
        self.scopes = scopes
        self._trust = trust
        self._toolbox = toolbox
        self.secret_finder = SecretFinder()
        self.checkpoints = Checkpoints(scopes.environment, scopes.config)
        self.backends = Backends(scopes.environment)

    def _sandbox(
        self, checkout: Checkout, rules: Rules, conversation_id: str, access: OwnerAccess
    ) -> Sandbox | NoSandbox:
        config = self.scopes.config.current.sandbox
        backend = self.backends.choose(config)
        if not isinstance(backend, NoSandbox):
            view = WorktreeView.of(self.scopes.environment, checkout.path)
            profile = Profile(
                checkout.path,
                config,
                rules,
                self.scopes.environment,
                conversation_id,
                extension_folders=self._extensions.current.folders,
                hidden_projects=access.hidden_projects,
                other_projects=access.other_projects,
                is_admin=access.is_admin,
                main_checkout=rules.places.main_checkout,
                git_view=view if backend.mounts_git_views else None,
            )
            return Sandbox(backend, profile)
        if access.is_admin:
            return backend
        return NoSandbox(_NO_SANDBOX.format(why=backend.why), backend.help, is_required=True)

    def why_contained_asks(self) -> str | None:
        """Say why every command on this machine would ask even in the contained mode, if so."""
        config = self.scopes.config.current.sandbox
        backend = self.backends.choose(config)
        if isinstance(backend, NoSandbox):
            return f"commands are not sandboxed, since {backend.why}"
        if not backend.guards_project(config):
            return f"{backend.name} cannot keep git's hooks read-only"
        return "the sandbox's network is open" if config.network.mode == "open" else None

    def find_cached(self, name: str) -> Tool[Any] | None:
        """Find a tool without reading any project's files, which this process may not have."""
        return replace(self._toolbox, in_project=True, grants=UNRESTRICTED).find_cached(name)

    async def known_servers(self, project: Project | None, who: Actor) -> KnownServers:
        """Return the MCP servers that a rule could name, without starting any."""
        grants = await self.database.read(lambda session: grants_of(session, who))
        if project is None:
            return KnownServers.of(self._toolbox.servers, grants)
        settings = await asyncio.to_thread(self._trust.settings_of, project.path)
        started = filter(None, [self._trust.started_servers(project)])
        return KnownServers.of([*self._toolbox.servers, *started], grants, list(settings.servers))

    def check_settings_change(
        self,
        session: Session,
        project: Project | None,
        before: Settings,
        after: Settings,
        who: Actor,
    ) -> None:
        """Raise if the change loosens the settings, and `who` may not do that."""
        if how := find_loosening(before, after, self.scopes.config.current.tool_policies):
            check_loosening(session, project, who, how)

    def check(self, settings: Settings) -> None:
        """Refuse settings that could not be acted on as they are written."""
        check_declarations(settings.client_tools)
        for name in settings.tool_policies:
            if help := tool_name_help(name, self._toolbox.built_in):
                raise Invalid(f"settings.tool_policies: {quoted(name)} is not a tool", help)
        if (mode := find_mode(settings.mode)) and (why := self.scopes.why_unavailable(mode)):
            problem = f"settings.mode: the {mode} mode is not available"
            raise Invalid(problem, why, code="mode_unavailable")
        names = self.scopes.tool_names
        for rule in parse_permissions(settings.permissions, CONVERSATION_SETTINGS, names):
            if rule.policy is not Policy.AUTO and not rule.tools and is_misspelt(rule, names):
                raise Invalid(f"{quoted(rule.text)}: {rule.warning}", code="bad_rule")

    async def for_run(self, run: Run) -> PermissionContext:
        """Load the permissions of a run that has started."""
        return await self.for_conversation(
            run.conversation_id, Settings.model_validate(run.settings)
        )

    async def for_conversation(
        self, id: str, settings: Settings | None = None
    ) -> PermissionContext:
        """Load what the next run would get, or a run's `settings` with any later tightening."""
        row, access = await self.database.read(lambda session: load_owner_access(session, id))
        latest = Settings.model_validate(row.settings)
        permissions = await self._load(id, settings or latest, access)
        if root_id := row.root_id:  # Nobody can change a job's settings, so its root's count.
            root = await self.database.read(lambda s: require(s, Conversation, root_id))
            latest = Settings.model_validate(root.settings)
        if latest != permissions.settings:
            permissions = await self._apply_tightening(permissions, latest, id, access)

        permissions = replace(
            permissions,
            lane=row.lane,
            stored_settings=row.settings,
            why_address_asks=partial(self._why_address_asks, id, permissions.folder),
            why_query_asks=partial(self._why_query_asks, id),
        )
        if not permissions.guards_untrusted_content:
            return permissions
        hosts = await self.database.read(lambda session: hosts_read(session, id))
        return replace(permissions, fetched_hosts=hosts)

    async def _apply_tightening(
        self,
        permissions: PermissionContext,
        latest: Settings,
        conversation_id: str,
        access: OwnerAccess,
    ) -> PermissionContext:
        settings = apply_tightening(permissions.settings, latest, permissions.rules.configured_mode)
        if settings == permissions.settings:
            return permissions
        stricter = await self._load(conversation_id, settings, access)
        if permissions.rules.mode in KEEP_TOOL_DEFAULTS:
            # The other modes let read-only commands run, and that must wait for the next run.
            return replace(stricter, rules=replace(stricter.rules, mode_only_tightens=True))
        return stricter

    async def _why_address_asks(
        self, conversation_id: str, workspace: Workspace | None, url: str
    ) -> str | None:
        pattern = address_pattern(url)
        evidence = await self.database.read(lambda s: gather_evidence(s, conversation_id, pattern))
        is_safe = evidence.is_safe
        if workspace and not is_safe:
            is_safe = await asyncio.to_thread(is_in_unchanged_file, evidence, pattern, workspace)
        return None if is_safe else COMPOSED_URL_REASON

    async def _why_query_asks(self, conversation_id: str, query: str) -> str | None:
        return await self.database.read(lambda s: why_query_asks(s, conversation_id, query))

    async def for_project(
        self,
        project: Project | None,
        settings: Settings,
        *,
        conversation_id: str | None = None,
        as_if_trusted: bool = False,
        proposed: PermissionFile | None = None,
        who: Actor,
    ) -> PermissionContext:
        """Load the permissions that `who` would have in a conversation that need not exist."""
        access = await self.database.read(
            lambda s: OwnerAccess.of(s, who, project, conversation_id)
        )
        return await self._load(conversation_id, settings, access, proposed, as_if_trusted)

    async def _load(
        self,
        conversation_id: str | None,
        settings: Settings,
        access: OwnerAccess,
        proposed: PermissionFile | None = None,
        as_if_trusted: bool = False,
    ) -> PermissionContext:
        scopes = self.scopes
        project, checkout = access.project, access.checkout
        if not self.worker_scope.allows(project.path if project else None):
            raise no_worker_error(project is not None)
        scope = None
        if project:
            scope = await self._trust.scope_of(
                project, access.worktree, as_if_trusted=as_if_trusted
            )
        rules = scopes.rules(
            settings,
            scope,
            access.saved_rules,
            proposed,
            may_only_tighten=access.may_only_tighten,
            project_is_contained=bool(project and project.contained),
        )
        if access.tool_limits:
            rules = rules.within(limit.parse(scopes.tool_names) for limit in access.tool_limits)
        operator = scopes.hooks.current
        extensions = self._extensions.current
        hooks = (*(scope.hooks if scope else ()), *extensions.hooks, *operator.hooks)
        permissions = PermissionContext(
            settings=settings,
            rules=rules,
            toolbox=replace(
                self._toolbox,
                config=scopes.config.current,
                grants=access.grants,
                client_tools=tuple(map(ClientTool, settings.client_tools)),
            ),
            folder=None,
            config=scopes.config.current,
            environment=without_model_variables(scopes.environment, scopes.config.current),
            secret_finder=self.secret_finder,
            checkpoints=self.checkpoints,
            grants=access.grants,
            is_admin=access.is_admin,
            hooks=() if operator.all_disabled else hooks,
            extensions=extensions,
            conversation_id=conversation_id,
            warnings=extensions.warnings + ((_LEFT_PROJECT,) if access.has_left_project else ()),
        )
        if project is None or checkout is None or scope is None:
            return permissions

        servers = (*self._toolbox.servers, await self._trust.servers_of(project))
        warnings, one_time_notices = self._project_notices(project, scope)
        return replace(
            permissions,
            toolbox=replace(permissions.toolbox, servers=servers, in_project=True),
            folder=Workspace.at(
                Path(checkout.path),
                scopes.environment,
                rules.places.additional,
                hidden_projects=access.hidden_projects,
                main_checkout=rules.places.main_checkout,
            ),
            checkout=checkout,
            sandbox=self._sandbox(checkout, rules, conversation_id or "command-line", access),
            warnings=extensions.warnings + warnings,
            one_time_notices=one_time_notices,
        )

    def _project_notices(
        self, project: Project, scope: ProjectScope
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the warnings for every run, and the notices for the first run alone."""
        problems = (file.errors[0].problem for file in scope.files if file.errors)
        warnings = tuple(f"{p}. Until that is mended, reads and changes ask." for p in problems)
        warnings += scope.warnings
        if scope.trusted or not requires_trust(self._trust.settings_of(project.path)):
            return warnings, ()
        untrusted = _UNTRUSTED.format(root=project.path)
        was_trusted = project.trusted_digest is not None
        return ((*warnings, untrusted), ()) if was_trusted else (warnings, (untrusted,))
