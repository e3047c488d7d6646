"""Previews a push, sends it, and finds out after a crash whether it arrived."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from sayso.domain.errors import Forbidden
from sayso.domain.git_addresses import local_folder_of
from sayso.domain.paths import is_under
from sayso.domain.values import JsonObject, fingerprint, pluralize, storable
from sayso.domain.verdicts import Preview
from sayso.policy.path_patterns import expand_home
from sayso.sandbox.git_config import write_settings
from sayso.sandbox.repositories import read_small_file
from sayso.sandbox.sandbox import Sandbox
from sayso.tools.base import Context, InspectContext, Result, ToolFailed
from sayso.tools.git.access import check_push, for_connecting
from sayso.tools.git.client import Git, strip_credentials
from sayso.tools.git.commits import Commits
from sayso.tools.git.isolated_repo import ConfigEntry
from sayso.tools.git.remotes import LIVE_REFS, REMOTE_ALIAS, TRACKING_REFS, Remote
from sayso.tools.git.secret_scan import find_secret
from sayso.tools.git.submodules import check_submodules
from sayso.tools.git.tags import Tag, read_tag

_TRACKING = f"--glob={TRACKING_REFS}/*"
_LIVE = f"--glob={LIVE_REFS}/*"
_INTENT_FIELDS = ("remote", "commit", "last_seen", "force")


@dataclass(frozen=True)
class PushPlan:
    """A planned push of one local branch or tag, under the same name, to one remote."""

    git: Git
    remote: str
    name: str
    commit: str
    last_seen: str | None
    """Where the remote's branch stood at the last fetch or push."""
    force: bool
    tag: Tag | None = None

    @property
    def kind(self) -> str:
        return "tag" if self.tag else "branch"

    @property
    def ref(self) -> str:
        return f"refs/tags/{self.name}" if self.tag else f"refs/heads/{self.name}"

    @property
    def object_id(self) -> str:
        """What the remote's ref will point at."""
        return self.tag.id if self.tag else self.commit

    @property
    def is_needed(self) -> bool:
        return self.commit != self.last_seen

    @contextlib.asynccontextmanager
    async def prepare(self, context: Context) -> AsyncIterator["PreparedPush"]:
        """Set up the isolated repository, and check every address that the push would use."""
        async with Remote.open(self.git, self.remote, context.environment.work_dir) as remote:
            for address in remote.addresses:
                refuse_if_writable(address, remote, context, "git push")
            lfs_address = await _lfs_address(self, remote)
            addresses = filter(None, (*remote.addresses, lfs_address))
            require_grants(addresses, remote.repo.settings, context)
            remote.git = for_connecting(
                remote.git, context.grants, context.config, context.environment
            )
            yield PreparedPush(self, remote, lfs_address)


def require_grants(
    addresses: Iterable[str], settings: Iterable[ConfigEntry], context: InspectContext
) -> None:
    """Fail the call unless the conversation's owner has a grant for each address."""
    try:
        check_push(addresses, settings, context.workspace.root, context.grants, context.environment)
    except Forbidden as refusal:
        raise ToolFailed(refusal.problem, refusal.help) from None


def refuse_if_writable(address: str, remote: Remote, context: InspectContext, command: str) -> None:
    """Refuse a folder that commands can write, since git would obey what is in it on the host."""
    if (local := local_folder_of(address)) is None:
        return
    workspace = context.workspace
    folders = (workspace.root, *workspace.additional, context.environment.sandbox_dir)
    writable = [*map(str, folders), str(remote.repo.common_dir)]
    if isinstance(context.sandbox, Sandbox):
        writable += context.sandbox.profile.writable
    path = os.path.join(remote.git.folder, expand_home(local, workspace.home))
    spellings = (os.path.realpath(path), os.path.realpath(f"{path}.git"), os.path.normpath(path))
    if re.match("~[^/]", local) or any(is_under(each, "/proc", *writable) for each in spellings):
        problem = f"The remote {address} is a folder that commands can write, hooks and all."
        raise ToolFailed(problem, f"it needs no credentials, so run `{command}` with bash")


async def _lfs_address(push: PushPlan, remote: Remote) -> str | None:
    """Return where Git LFS objects go: "" for the remote itself, or None if there are none."""
    store = remote.repo.common_dir / "lfs/objects"
    if store.resolve() != store or not any(store.glob("*/*/*")):
        return None
    keys = ("lfs.pushurl", "lfs.url", *(f"remote.{push.remote}.lfs{k}" for k in ("pushurl", "url")))
    for key in keys:
        if values := remote.config_values(key):
            return values[-1]
    query = ("config", "--no-includes", "--blob", f"{push.commit}:.lfsconfig", "--get", "lfs.url")
    return await remote.git.try_read(*query) or ""


@dataclass(frozen=True)
class PreparedPush:
    """A push whose addresses have been checked, and which can be previewed or sent."""

    plan: PushPlan
    remote: Remote
    lfs_address: str | None

    @property
    def pins(self) -> dict[str, str]:
        """The pins that are cheap enough to check again just before the push."""
        plan = self.plan
        return {
            "Remote address": self.remote.display_address,
            "Large files' address": strip_credentials(self.lfs_address or "the remote's"),
            plan.kind.title(): f"{plan.name} ({plan.tag.id})" if plan.tag else plan.name,
            "Commit": plan.commit,
            "Forced over": (plan.last_seen or "a new branch") if plan.force else "nothing",
        }

    def _commits_beyond(self, *excluded: str) -> Commits:
        return Commits(self.remote.git, self.plan.commit, excluded)

    async def unsent(self, context: Context) -> Commits:
        """Return the commits that the remote lacks.

        Sayso does not contact the remote before the push is allowed, so the card relies on the
        tracking refs. A command can forge those, so they are checked once the push is allowed.
        """
        by_tracking = self._commits_beyond(_TRACKING)
        if (context.approved_pins or {}).get("Remote address") != self.remote.display_address:
            return by_tracking

        by_live = self._commits_beyond(_LIVE)
        by_both = self._commits_beyond(_TRACKING, _LIVE)
        live = await self.remote.list_live_branches()
        if await by_live.count() > await by_both.count():
            await self.remote.fetch_moved(live, self.plan.name)
            if await by_live.count() > await by_both.count():
                return by_live
        return by_tracking

    async def preview(
        self, unsent: Commits, context: Context, wider: Commits | None = None
    ) -> Preview:
        """Build the card. Its diff is that of `wider`, a range that includes `unsent`, if given."""
        plan, remote = self.plan, self.remote
        [tip, *_] = await self._commits_beyond(f"{plan.commit}^@").subjects()
        facts = {
            "Remote": f"{plan.remote} ({remote.display_address})",
            plan.kind.title(): plan.name,
            "Commit": f"{plan.commit} {tip.partition(' ')[2]}",
        }
        commits = await unsent.subjects()
        submodules = await check_submodules(unsent, remote, context.workspace)
        summary = await (wider or unsent).patches()
        warnings = submodules.warnings + summary.warnings
        if plan.tag and plan.tag.text:
            facts["Annotation"] = storable(plan.tag.text)
            if secret := find_secret(plan.tag.text):
                warnings.append(f"The tag's message may hold {secret}.")

        dropped = []
        if plan.force and plan.last_seen:
            facts["Forced"] = f"Replaces {plan.last_seen} on the remote."
            lost = Commits(remote.git, plan.last_seen, (plan.commit,))
            if dropped := await lost.subjects():
                count = pluralize(await lost.count(), "commit")
                warnings.insert(0, f"It drops {count} from the branch.")
        facts |= self._caveats(submodules.unchecked)

        lists = {
            "Commits to push": commits or ["None: the remote has them all."],
            "Dropped from the remote": dropped,
            "Files": summary.files,
        }
        sent = f"{pluralize(await unsent.count(), 'commit')} ({fingerprint(str(commits))})"
        pins = self.pins | {"What is sent": sent}
        return Preview(facts, summary.diff or None, pins=pins, lists=lists, warnings=warnings)

    def _caveats(self, unchecked_submodules: list[str]) -> dict[str, str]:
        """Return the card's facts on how this push may differ from what its reader expects."""
        facts = {}
        if upstream := self._other_upstream():
            target = f"{self.plan.remote}/{self.plan.name}"
            facts["Upstream"] = f"Stays {upstream}. The push goes to {target}, not there."
        if paths := ", ".join(unchecked_submodules):
            facts["Submodules"] = f"Not checked out here, so perhaps not pushed: {paths}."
        if self._has_pre_push_hook():
            facts["Hook"] = "The repository's pre-push hook will not run."
        if self.lfs_address is not None:
            destination = strip_credentials(self.lfs_address) or "the remote"
            facts["Large files"] = f"Uploaded to {destination}."
        if keys := ", ".join(self.remote.ignored_keys):
            facts["Not used"] = f"The repository's own {keys}."
        return facts

    def _set_upstream(self) -> None:
        plan, repo = self.plan, self.remote.repo
        section = f"branch.{plan.name}"
        settings = {f"{section}.remote": [plan.remote], f"{section}.merge": [plan.ref]}
        config, scratch = str(repo.common_dir / "config"), repo.folder / "upstream"
        with contextlib.suppress(OSError, ValueError):  # The push itself has succeeded.
            write_settings(config, settings, scratch, plan.git.variables)

    def _other_upstream(self) -> str | None:
        """Return the branch's upstream, if it has one that is not where this push goes."""
        plan = self.plan
        if plan.tag:
            return None
        merged = self.remote.config_values(f"branch.{plan.name}.merge")
        remote = ["origin", *self.remote.config_values(f"branch.{plan.name}.remote")][-1]
        if not merged or (remote, merged[0]) == (plan.remote, plan.ref):
            return None
        branch = merged[0].removeprefix("refs/heads/")
        return f"the local {branch}" if remote == "." else f"{strip_credentials(remote)}/{branch}"

    def _has_pre_push_hook(self) -> bool:
        git = self.plan.git
        paths = [p for p in self.remote.config_values("core.hookspath") if p != "/dev/null"]
        home = git.variables.get("HOME", "~")
        folder = expand_home(paths[-1], home) if paths else self.remote.repo.common_dir / "hooks"
        return bool(read_small_file(str(git.folder / folder / "pre-push")))

    @property
    def intent(self) -> JsonObject:
        """The plan and its address, stored for `reconcile_push`."""
        fields = {name: getattr(self.plan, name) for name in _INTENT_FIELDS}
        fields[self.plan.kind] = self.plan.name
        return fields | {"object": self.plan.object_id, "address": self.remote.display_address}

    async def send(self, context: Context) -> str:
        """Push, and return the text for the model."""
        plan, remote = self.plan, self.remote
        unsent = self._commits_beyond(_TRACKING)
        submodules = await check_submodules(unsent, remote, context.workspace)
        if self.lfs_address is not None:
            await self._upload_lfs_objects(self.lfs_address, context)

        args = ["push", "--no-follow-tags", "--recurse-submodules=no", "--no-verify"]
        if plan.force:
            args.append(f"--force-with-lease={plan.ref}:{plan.last_seen or ''}")
        args += ["--", REMOTE_ALIAS, f"{plan.object_id}:{plan.ref}"]
        output = await remote.connect("The push", *args, show=context.print)
        return "\n".join([await self._record_success(), *submodules.warnings, output])

    async def _upload_lfs_objects(self, address: str, context: Context) -> None:
        """Do the work of Git LFS's pre-push hook, since hooks do not run here."""
        args = ["lfs", "push", "--", REMOTE_ALIAS, self.plan.ref]
        if address:
            refuse_if_writable(address, self.remote, context, "git push")
            args = ["-c", f"lfs.url={address}", *args]
        self.remote.link_lfs_objects()
        await self.remote.git.read("update-ref", self.plan.ref, self.plan.commit)
        await self.remote.connect("Uploading large files", *args, show=context.print)

    async def check_arrival(self) -> Result | None:
        """Ask the remote whether the push arrived. Return None if there is no way to tell."""
        plan, remote = self.plan, self.remote
        listings = [await remote.refs_at(each, tags=bool(plan.tag)) for each in remote.addresses]
        tips = {refs.get(plan.ref) for refs in listings}
        if len(tips) > 1:
            return None
        if (tip := tips.pop()) == plan.object_id:
            return Result(await self._record_success())
        if tip and tip != plan.last_seen and not plan.tag:  # Someone may have pushed on top of it.
            await remote.fetch_moved({plan.ref: tip}, plan.name)
            if await self._commits_beyond(tip).count() == 0:
                return Result(await self._record_success())
            if plan.force:
                return None
        state = f"has {plan.name} at {tip[:12]}" if tip else f"has no {plan.kind} {plan.name}"
        return Result(f"The push did not arrive: {plan.remote} {state}.", is_error=True)

    async def _record_success(self) -> str:
        """Update the project's tracking ref, set a missing upstream, and describe the push."""
        plan, repo = self.plan, self.remote.repo
        if plan.tag:
            return f"Pushed the tag {plan.name} ({plan.commit[:12]}) to {plan.remote}."
        tracking = f"refs/remotes/{plan.remote}/{plan.name}"
        hooks = {s.key.rpartition(".")[0] for s in repo.settings if s.key.startswith("hook.")}
        files = [repo.common_dir / name for name in (tracking, f"logs/{tracking}", "config")]
        # A link would redirect the write, and `-c` cannot turn off a hook with `=` in its name.
        if all(file.resolve() == file for file in files) and not any("=" in hook for hook in hooks):
            off = [arg for hook in hooks - {"hook"} for arg in ("-c", f"{hook}.enabled=false")]
            await plan.git.run(*off, "update-ref", "--no-deref", tracking, plan.commit)
            if not self.remote.config_values(f"branch.{plan.name}.merge"):
                await asyncio.to_thread(self._set_upstream)
        pushed = f"Pushed {plan.name} ({plan.commit[:12]}) to {plan.remote}."
        if upstream := self._other_upstream():
            return f"{pushed} Its upstream is still {upstream}, which was not pushed to."
        return pushed


async def reconcile_push(intent: JsonObject, context: Context) -> Result | None:
    """Find out whether an interrupted push arrived, asking only the address that was allowed."""
    await asyncio.to_thread(context.workspace.check_repository)
    git = Git.at(context.workspace.resolve("."), context.environment)
    tag = await read_tag(git, intent["tag"], intent["object"]) if "tag" in intent else None
    fields = {name: intent[name] for name in _INTENT_FIELDS}
    plan = PushPlan(git, name=intent["tag" if tag else "branch"], tag=tag, **fields)
    async with plan.prepare(context) as push:
        is_same_address = push.remote.display_address == intent["address"]
        return await push.check_arrival() if is_same_address else None
