"""One push: what it would send, sending it, and what came of it."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from sayso.domain.errors import Forbidden
from sayso.domain.git_addresses import local_folder_of
from sayso.domain.values import JsonObject, fingerprint, pluralize
from sayso.domain.verdicts import Preview
from sayso.policy.path_patterns import expand_home
from sayso.sandbox.profile import is_under
from sayso.sandbox.repositories import read_small_file
from sayso.sandbox.sandbox import Sandbox
from sayso.tools.base import Context, InspectContext, ToolFailed
from sayso.tools.git.access import check_push, connection_options
from sayso.tools.git.client import Git, strip_credentials
from sayso.tools.git.commits import Commits
from sayso.tools.git.isolated_repo import Setting
from sayso.tools.git.remotes import BELIEVED, FOUND, NAME, Remote
from sayso.tools.git.submodules import check_submodules

_NOT_BELIEVED, _NOT_FOUND = f"--glob={BELIEVED}/*", f"--glob={FOUND}/*"


@dataclass(frozen=True)
class Push:
    """One local branch, going to the branch of the same name on one remote."""

    git: Git
    remote: str
    branch: str
    commit: str
    last_seen: str | None
    """Where the remote's branch stood at the last fetch or push."""
    force: bool

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    @contextlib.asynccontextmanager
    async def opened(self, context: Context) -> AsyncIterator["OpenPush"]:
        async with Remote.opened(self.git, self.remote, context.environment.work_dir) as remote:
            for address in remote.addresses:
                _refuse_if_writable(address, remote, context)
            large_files = await _large_files_address(self, remote)
            addresses = filter(None, (*remote.addresses, large_files))
            require_grants(addresses, remote.settings, context)
            remote.options = connection_options(context.grants)
            yield OpenPush(self, remote, large_files)


def require_grants(
    addresses: Iterable[str], settings: Iterable[Setting], context: InspectContext
) -> None:
    """Fails the call unless the conversation's owner may use the server's access to each one."""
    try:
        check_push(addresses, settings, context.workspace.root, context.grants, context.environment)
    except Forbidden as refusal:
        raise ToolFailed(refusal.problem, refusal.help) from None


def _refuse_if_writable(address: str, remote: Remote, context: Context) -> None:
    """A push to a folder runs that folder's hooks on this machine."""
    if (local := local_folder_of(address)) is None:
        return
    workspace, sandbox = context.workspace, context.sandbox
    places = [*map(str, (workspace.root, *workspace.additional, context.environment.sandbox_dir))]
    places.append(str(remote.common))
    places += sandbox.profile.writable if isinstance(sandbox, Sandbox) else []
    path = os.path.join(remote.git.folder, expand_home(local, workspace.home))
    spellings = (os.path.realpath(path), os.path.realpath(f"{path}.git"), os.path.normpath(path))
    if re.match("~[^/]", local) or any(is_under(each, "/proc", *places) for each in spellings):
        problem = f"The remote {address} is a folder that commands can write, hooks and all."
        raise ToolFailed(problem, "it needs no credentials, so run `git push` with bash")


async def _large_files_address(push: Push, remote: Remote) -> str | None:
    """Where Git LFS objects go, if there are any. Empty means to the remote itself."""
    store = remote.common / "lfs/objects"
    if store.resolve() != store or not any(store.glob("*/*/*")):
        return None
    keys = ("lfs.pushurl", "lfs.url", *(f"remote.{push.remote}.lfs{k}" for k in ("pushurl", "url")))
    for key in keys:
        if values := remote.all(key):
            return values[-1]
    asked = ("config", "--no-includes", "--blob", f"{push.commit}:.lfsconfig", "--get", "lfs.url")
    return await remote.git.ask(*asked) or ""


@dataclass(frozen=True)
class OpenPush:
    push: Push
    remote: Remote
    large_files: str | None

    @property
    def pins(self) -> dict[str, str]:
        """Those that cost nothing to work out."""
        push = self.push
        return {
            "Remote address": self.remote.shown,
            "Large files' address": strip_credentials(self.large_files or "the remote's"),
            "Branch": push.branch,
            "Commit": push.commit,
            "Forced over": (push.last_seen or "a new branch") if push.force else "nothing",
        }

    async def unsent(self, context: Context) -> Commits:
        """The card goes by what the project remembers of the remote, since asking the remote is
        itself an act. But a command can forge that memory, so once allowed, it is checked."""
        git, commit = self.remote.git, self.push.commit
        believed, approved_pins = (
            Commits(git, commit, (_NOT_BELIEVED,)),
            context.approved_pins or {},
        )
        if approved_pins.get("Remote address") != self.remote.shown:
            return believed

        real = Commits(git, commit, (_NOT_FOUND,))
        both = Commits(git, commit, (_NOT_BELIEVED, _NOT_FOUND))
        found = await self.remote.look()
        if await real.count() > await both.count():
            await self.remote.fetch_moved(found, self.push.branch)
            if await real.count() > await both.count():
                return real
        return believed

    async def preview(
        self, unsent: Commits, context: Context, shown: Commits | None = None
    ) -> Preview:
        """`shown` is a wider range of commits, whose diff stands in for that of the unsent."""
        push, remote = self.push, self.remote
        [tip, *_] = await Commits(remote.git, push.commit, (f"{push.commit}^@",)).listed()
        facts = {
            "Remote": f"{push.remote} ({remote.shown})",
            "Branch": push.branch,
            "Commit": f"{push.commit} {tip.partition(' ')[2]}",
        }
        commits, dropped = await unsent.listed(), []
        submodules = await check_submodules(unsent, remote, context.workspace)
        summary = await (shown or unsent).patches()
        warnings = submodules.warnings + summary.warnings
        if push.force and push.last_seen:
            facts["Forced"] = f"Replaces {push.last_seen} on the remote."
            lost = Commits(remote.git, push.last_seen, (push.commit,))
            if dropped := await lost.listed():
                warnings.insert(
                    0, f"It drops {pluralize(await lost.count(), 'commit')} from the branch."
                )
        if upstream := self._other_upstream():
            target = f"{push.remote}/{push.branch}"
            facts["Upstream"] = f"Stays {upstream}. The push goes to {target}, not there."
        if unchecked := ", ".join(submodules.unchecked):
            facts["Submodules"] = f"Not checked out here, so perhaps not pushed: {unchecked}."
        if self._has_own_hook():
            facts["Hook"] = "The repository's pre-push hook will not run."
        if self.large_files is not None:
            facts["Large files"] = (
                f"Uploaded to {strip_credentials(self.large_files) or 'the remote'}."
            )
        if remote.missed:
            facts["Not used"] = f"The repository's own {', '.join(remote.missed)}."

        sent = f"{pluralize(await unsent.count(), 'commit')} ({fingerprint(str(commits))})"
        lists = {"Commits to push": commits or ["None: the remote has them all."]}
        lists["Dropped from the remote"] = dropped
        lists["Files"] = summary.files
        pins = self.pins | {"What is sent": sent}
        return Preview(facts, summary.diff or None, pins=pins, lists=lists, warnings=warnings)

    def _other_upstream(self) -> str | None:
        """The branch's upstream, if it has one that is not where this push goes."""
        push = self.push
        merged = self.remote.all(f"branch.{push.branch}.merge")
        remote = ["origin", *self.remote.all(f"branch.{push.branch}.remote")][-1]
        if not merged or (remote, merged[0]) == (push.remote, push.ref):
            return None
        branch = merged[0].removeprefix("refs/heads/")
        return f"the local {branch}" if remote == "." else f"{strip_credentials(remote)}/{branch}"

    def _has_own_hook(self) -> bool:
        named = [path for path in self.remote.all("core.hookspath") if path != "/dev/null"]
        home = self.push.git.variables.get("HOME", "~")
        folder = expand_home(named[-1], home) if named else self.remote.common / "hooks"
        return bool(read_small_file(str(self.push.git.folder / folder / "pre-push")))

    @property
    def intent(self) -> JsonObject:
        push = self.push
        places = {"remote": push.remote, "address": self.remote.shown, "branch": push.branch}
        return places | {"commit": push.commit, "last_seen": push.last_seen, "force": push.force}

    async def send(self, context: Context) -> str:
        push, remote = self.push, self.remote
        unsent = Commits(remote.git, push.commit, (_NOT_BELIEVED,))
        submodules = await check_submodules(unsent, remote, context.workspace)

        # Git LFS uploads from the pre-push hook, which does not run here.
        if self.large_files is not None:
            if self.large_files:
                _refuse_if_writable(self.large_files, remote, context)
            remote.borrow_large_files()
            options = ["-c", f"lfs.url={self.large_files}"] * bool(self.large_files)
            await remote.git.read("update-ref", push.ref, push.commit)
            words = (*options, "lfs", "push", "--", NAME, push.ref)
            await remote.connect("Uploading large files", *words, show=context.print)

        lease = [f"--force-with-lease={push.ref}:{push.last_seen or ''}"] if push.force else []
        only_this = ("--no-follow-tags", "--recurse-submodules=no", "--no-verify")
        words = ("push", *only_this, *lease, "--", NAME, f"{push.commit}:{push.ref}")
        said = await remote.connect("The push", *words, show=context.print)
        return "\n".join([await self._record(), *submodules.warnings, said])

    async def outcome(self) -> tuple[bool, str] | None:
        """Whether the push has arrived, with words for it. None if that cannot be told."""
        push, remote = self.push, self.remote
        tips = {(await remote.refs_at(address)).get(push.ref) for address in remote.addresses}
        if len(tips) > 1:
            return None
        if (tip := tips.pop()) == push.commit:
            return True, await self._record()
        if tip and tip != push.last_seen:  # someone may have built on it since
            await remote.fetch_moved({push.ref: tip}, push.branch)
            if await Commits(remote.git, push.commit, (tip,)).count():
                return None if push.force else (False, _not_there(push, tip))
            return True, await self._record()
        return False, _not_there(push, tip)

    async def _record(self) -> str:
        """Tell the project what its remote now has, unless a link would lead that elsewhere."""
        push, common = self.push, self.remote.common
        tracking = f"refs/remotes/{push.remote}/{push.branch}"
        hooks = {
            s.key.rpartition(".")[0] for s in self.remote.settings if s.key.startswith("hook.")
        }
        files = (common / tracking, common / "logs" / tracking, common / "config")
        if all(file.resolve() == file for file in files) and not any("=" in hook for hook in hooks):
            off = [word for hook in hooks - {"hook"} for word in ("-c", f"{hook}.enabled=false")]
            await push.git.run(*off, "update-ref", "--no-deref", tracking, push.commit)
            if not self.remote.all(f"branch.{push.branch}.merge"):
                await push.git.run("config", f"branch.{push.branch}.remote", push.remote)
                await push.git.run("config", f"branch.{push.branch}.merge", push.ref)
        pushed = f"Pushed {push.branch} ({push.commit[:12]}) to {push.remote}."
        if upstream := self._other_upstream():
            return f"{pushed} Its upstream is still {upstream}, which was not pushed to."
        return pushed


def _not_there(push: Push, tip: str | None) -> str:
    state = f"has {push.branch} at {tip[:12]}" if tip else f"has no branch {push.branch}"
    return f"The push did not arrive: {push.remote} {state}."


async def outcome_of(intent: JsonObject, context: Context) -> tuple[bool, str] | None:
    """Only the address that the call was allowed to reach is asked."""
    await asyncio.to_thread(context.workspace.check_repository)
    git = Git.at(context.workspace.resolve("."), context.environment)
    push = Push(git, **{name: value for name, value in intent.items() if name != "address"})
    async with push.opened(context) as opened:
        return await opened.outcome() if opened.remote.shown == intent["address"] else None
