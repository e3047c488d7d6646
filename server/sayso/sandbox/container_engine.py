"""Runs the commands of Podman or Docker, and knows how their options differ."""

import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sayso.config.sandbox import SandboxConfig
from sayso.domain.causes import describe_cause
from sayso.domain.errors import SandboxFailed

_ENGINE_SECONDS = 120


@dataclass(frozen=True)
class Engine:
    """An engine that answers, and what it can do."""

    program: str
    env: Mapping[str, str]
    is_podman: bool = False
    is_rootless: bool = False
    cpus: int = 1
    mounts_links: bool = False
    """Whether its containers may nest namespaces, as drafts of git's config need."""

    def call(self, *words: str) -> str:
        """Run one of the engine's commands and return its output, or raise SandboxFailed."""
        try:
            done = subprocess.run(
                [self.program, *words],
                env=self.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ENGINE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise SandboxFailed(f"no answer in {_ENGINE_SECONDS} s") from None
        except OSError as error:
            raise SandboxFailed(describe_cause(error)) from None
        if done.returncode:
            raise SandboxFailed(done.stderr.decode(errors="replace").strip()[-300:])
        return done.stdout.decode(errors="replace")

    def described(self) -> "Engine":
        """Ask what it is, since a program called `docker` may be Podman."""
        info = json.loads(self.call("info", "--format", "{{json .}}"))
        if host := info.get("host"):
            is_rootless = host["security"]["rootless"]
            return replace(self, is_podman=True, is_rootless=is_rootless, cpus=host["cpus"])
        if errors := info.get("ServerErrors"):
            raise SandboxFailed(errors[0])
        is_rootless = "name=rootless" in (info["SecurityOptions"] or ())
        return replace(self, is_rootless=is_rootless, cpus=info["NCPU"])

    def run_options(self, config: SandboxConfig, *, nests: bool) -> list[str]:
        """The start of a `run` command. With `nests`, the launcher can make its namespace."""
        # For Docker without root, the container's root is the account that owns the project.
        is_mapped = self.is_rootless and not self.is_podman
        user, group = (0, 0) if is_mapped else (os.getuid(), os.getgid())
        options = [
            *("run", "--rm", "--pull=never", "--read-only", "--init=false", "--no-healthcheck"),
            *("--log-driver=none", "--stop-timeout=0", "--workdir=/", "--shm-size=1g"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--security-opt=label=disable"),
            *(f"--user={user}:{group}", "--env=PERL_BADLANG=0", "--label=sayso.sandbox"),
            f"--network={'host' if config.network.mode == 'open' else 'none'}",
            f"--pids-limit={config.pids or (0 if self.is_podman else -1)}",
        ]
        if nests and user == 0:
            options.append("--cap-add=SETFCAP")  # The launcher drops it.
        if self.is_podman:
            options += ["--read-only-tmpfs=false", "--http-proxy=false", "--detach-keys="]
            options += ["--userns=keep-id"] if self.is_rootless else []
        if config.memory:
            options += [f"--memory={config.memory}", f"--memory-swap={config.memory}"]
        if config.cpus:
            options.append(f"--cpus={min(config.cpus, self.cpus)}")  # Docker refuses more.
        return options
