"""git_push."""

import contextlib
from dataclasses import dataclass

from pydantic import Field

from sayso.domain.errors import suggest
from sayso.domain.modes import Effect
from sayso.domain.shapes import Shape, Words, quoted
from sayso.domain.values import shorten
from sayso.domain.verdicts import Policy, Preview
from sayso.policy import parts
from sayso.policy.parts import Touches, words_of
from sayso.tools.base import BuiltIn, Context, Result, Sight, ToolFailed
from sayso.tools.repository import Git, advice, without_logins

_PUSH_SECONDS = 600


class PushArguments(Shape):
    remote: Words | None = Field(default=None, max_length=255, description="A remote's name.")
    branch: Words | None = Field(
        default=None, max_length=255, description="The current one if unset."
    )
    force: bool = Field(default=False, description="Force, with a lease.")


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

    @classmethod
    async def plan(cls, arguments: PushArguments, context: Sight) -> "Push":
        git = Git(context.workspace.resolve("."), context.environment.variables)
        listed = await git.run("remote")
        if listed.code:
            raise ToolFailed(f"git cannot use the project: {listed.errors}")

        branch = arguments.branch or await git.ask("branch", "--show-current")
        if not branch:
            raise ToolFailed("No branch is checked out.", "create one, or name a branch")
        commit = await git.ask("show-ref", "--verify", "--hash", f"refs/heads/{branch}")
        if not commit:
            raise ToolFailed(f"There is no local branch {quoted(branch)} with a commit on it.")

        remotes = listed.output.split()
        if not remotes:
            raise ToolFailed("The repository has no remote.", "add one with `git remote add`")
        remote = arguments.remote or await _usual_remote(git, branch, remotes)
        # Only a name will do: an address would send the code wherever the model liked.
        if remote not in remotes:
            raise ToolFailed(f"There is no remote {quoted(remote)}.", suggest(remote, remotes))

        seen = await git.ask("show-ref", "--verify", "--hash", f"refs/remotes/{remote}/{branch}")
        return cls(git, remote, branch, commit, seen, arguments.force)

    async def facts(self) -> dict[str, str]:
        addresses = await self.git.ask("remote", "get-url", "--push", "--all", "--", self.remote)
        subject = await self.git.ask("log", "-1", "--no-show-signature", "--format=%s", self.commit)
        facts = {
            "Remote": f"{self.remote} ({without_logins(addresses or '')})",
            "Branch": self.branch,
            "Commit": f"{self.commit} {shorten(subject or '', 200)}",
        }
        if self.force and self.last_seen:
            facts["Forced"] = f"Replaces {self.last_seen} on the remote."
        if await self._pre_push_hook():
            facts["Hook"] = "The repository's pre-push hook will not run."
        return facts

    async def send(self, context: Context) -> str:
        # Git LFS uploads from the pre-push hook, which does not run here.
        if "git lfs" in await self._pre_push_hook():
            await self._run(context, "lfs", "push", "--", self.remote, self.commit)

        ref = f"refs/heads/{self.branch}"
        lease = [f"--force-with-lease={ref}:{self.last_seen or ''}"] if self.force else []
        only_this = ("--no-follow-tags", "--recurse-submodules=no")
        said = await self._run(
            context, "push", *only_this, *lease, "--", self.remote, f"{self.commit}:{ref}"
        )
        await self.git.run("config", f"branch.{self.branch}.remote", self.remote)
        await self.git.run("config", f"branch.{self.branch}.merge", ref)
        return f"Pushed {self.branch} ({self.commit[:12]}) to {self.remote}.\n{said}"

    async def _run(self, context: Context, *words: str) -> str:
        outcome = await self.git.run(*words, seconds=_PUSH_SECONDS, show=context.print)
        if outcome.code:
            raise ToolFailed(f"The push failed.\n{outcome.errors}", advice(outcome.errors))
        return outcome.errors

    async def _pre_push_hook(self) -> str:
        """The hook's text, found as git would find it if hooks were on."""
        paths = await self.git.ask("config", "--type=path", "--get-all", "core.hooksPath")
        own = [path for path in (paths or "").splitlines() if path != "/dev/null"]
        folder = own[-1] if own else f"{await self.git.ask('rev-parse', '--git-common-dir')}/hooks"
        hook = self.git.folder / folder / "pre-push"
        return hook.read_text(errors="replace") if hook.is_file() else ""


async def _usual_remote(git: Git, branch: str, remotes: list[str]) -> str:
    for key in (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"):
        if (remote := await git.ask("config", "--get", key)) and remote in remotes:
            return remote
    return remotes[0] if len(remotes) == 1 else "origin"


async def push_commands(arguments: PushArguments, context: Sight) -> tuple[parts.Words, ...]:
    """The ways in which this push would be written as a command."""
    remote, branch = arguments.remote or "origin", arguments.branch
    with contextlib.suppress(ToolFailed):  # the preview says what is wrong
        push = await Push.plan(arguments, context)
        remote, branch = push.remote, push.branch
    options = [["--force"], ["--force-with-lease"]] if arguments.force else [[]]
    places = [[], [remote], *([[remote, branch]] if branch else [])]
    return tuple(words_of("git", "push", *option, *place) for option in options for place in places)


class GitPush(BuiltIn[PushArguments]):
    name = "git_push"
    description = "Push a branch's commits with the user's credentials, and set its upstream."
    shape = PushArguments
    policy = Policy.ASK
    effect = Effect.REMOTE
    needs_project = True

    async def touches(self, arguments: PushArguments, context: Sight) -> Touches:
        return Touches(stands_for=await push_commands(arguments, context))

    async def preview(self, arguments: PushArguments, context: Context) -> Preview:
        return Preview(await (await Push.plan(arguments, context)).facts())

    async def run(self, arguments: PushArguments, context: Context) -> Result:
        push = await Push.plan(arguments, context)
        context.confirm(Preview(await push.facts()))  # from here on, the commit is fixed
        return Result(await push.send(context))
