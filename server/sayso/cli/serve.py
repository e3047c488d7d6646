"""Implements `sayso serve`."""

import asyncio
import gc
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from sayso.cli.logs import start_log
from sayso.config.environment import Environment
from sayso.config.fields import LOOPBACK
from sayso.domain.errors import ConfigError
from sayso.domain.modes import parse_mode
from sayso.http.server import Server, local_url, open_listener
from sayso.runtime import Runtime, open_runtime
from sayso.sandbox.sandbox import NoSandbox

log = logging.getLogger(__name__)


def run_server(
    environment: Environment,
    mode: str | None,
    host: str,
    port: int,
    projects: Sequence[Path],
    *,
    runs_worker: bool,
    as_json: bool,
) -> None:
    environment = prepare_process(environment, mode, as_json)
    if not runs_worker:
        require_postgres(environment, "--no-worker")
    if as_json and not environment.get("SAYSO_TOKEN"):
        problem = "With JSON logs no sign-in link is printed, since it holds a token"
        raise ConfigError(problem, "set SAYSO_TOKEN")

    async def serve() -> None:
        async with open_runtime(environment, runs_worker=runs_worker) as runtime:
            with open_listener(host, port) as listener:
                for path in projects:
                    await runtime.projects.ensure_folder(path)
                greeting = _greeting(runtime, host, listener.getsockname()[1])
                ready = partial(log.info if as_json else click.echo, greeting)
                await Server(runtime, ready).serve([listener])

    asyncio.run(serve())


def prepare_process(environment: Environment, mode: str | None, as_json: bool) -> Environment:
    """Start the log and tune the interpreter. Return the environment with --mode applied."""
    start_log(environment.variables, as_json)
    # A transaction releases the GIL dozens of times. Beside a busy event loop, it would wait the
    # default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    # By default, what a stream holds between two tokens survives a young collection (every 700
    # objects). That brings on full collections, which stall every stream.
    gc.set_threshold(50_000, 20, 20)
    return replace(environment, mode=parse_mode(mode) if mode else None)


def require_postgres(environment: Environment, what: str) -> None:
    if not environment.postgres_url:
        help = "set SAYSO_DATABASE_URL to postgresql://...; on SQLite, `sayso serve` does it all"
        raise ConfigError(f"{what} needs PostgreSQL", help)


def describe_shell(runtime: Runtime) -> str:
    if not runtime.permission_loader.worker_scope.runs_worker:
        return "on the workers"
    chosen = runtime.permission_loader.backends.choose(runtime.config.current.sandbox)
    return "not sandboxed" if isinstance(chosen, NoSandbox) else f"sandboxed by {chosen.name}"


def _greeting(runtime: Runtime, host: str, port: int) -> str:
    public_url = runtime.config.current.public_url
    url = public_url or local_url(host, port)
    if token := runtime.tokens.startup_token:
        lines = ["Sayso is running. Open this link to sign in:", f"\n  {url}/sign-in?token={token}"]
    else:
        lines = ["Sayso is running. Sign in with SAYSO_TOKEN at:", f"\n  {url}/"]

    no_model = "none connected; the page says how, and has a demo"
    lines += [
        f"\nModel:  {runtime.models.default if runtime.models.connected else no_model}",
        f"Data:   {runtime.environment.data_dir}",
        f"Config: {runtime.environment.config_dir}",
        f"Shell:  {describe_shell(runtime)}",
    ]
    if host not in LOOPBACK and not public_url:
        lines += ["", "Addresses other than loopback are refused until sayso.yaml has public_url."]
    return "\n".join(lines)
