"""sayso serve, and sayso worker"""

import asyncio
import gc
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from sayso.cli.logs import start_log
from sayso.config.environment import Environment
from sayso.config.fields import LOOPBACK
from sayso.domain.errors import ConfigError
from sayso.http.server import Server, local_url, open_listener
from sayso.runtime import Runtime, open_runtime
from sayso.sandbox.sandbox import NoSandbox

log = logging.getLogger(__name__)


def run_server(
    environment: Environment,
    host: str,
    port: int,
    projects: Sequence[Path],
    *,
    runs_worker: bool = True,
    as_json: bool = False,
) -> None:
    _prepare(environment, as_json)
    if not runs_worker:
        _need_postgres(environment, "--no-worker")
    if as_json and not environment.get("SAYSO_TOKEN"):
        problem = "With JSON logs no sign-in link is printed, since it holds a token"
        raise ConfigError(problem, "set SAYSO_TOKEN")

    async def serve() -> None:
        async with open_runtime(environment, runs_worker=runs_worker) as runtime:
            with open_listener(host, port) as listener:
                for path in projects:
                    await runtime.projects.ensure_folder(path)
                greeting = _greeting(runtime, host, listener.getsockname()[1])
                await Server(runtime, partial(log.info if as_json else click.echo, greeting)).serve(
                    [listener]
                )

    asyncio.run(serve())


def run_worker(
    environment: Environment, host: str, port: int | None, folders: Sequence[Path], as_json: bool
) -> None:
    _prepare(environment, as_json)
    _need_postgres(environment, "A worker")

    async def work() -> None:
        async with open_runtime(environment, folders=folders) as runtime:
            with ExitStack() as stack:
                listeners = [] if port is None else [stack.enter_context(open_listener(host, port))]
                ready = partial(
                    log.info, "Sayso is running as a worker. Commands are %s.", _shell(runtime)
                )
                await Server(runtime, ready, has_pages=False).serve(listeners)

    asyncio.run(work())


def _prepare(environment: Environment, as_json: bool) -> None:
    start_log(environment.variables, as_json)
    # A transaction gives up the interpreter's lock dozens of times. Beside a busy event loop it
    # would wait the usual 5 ms to get it back, each time.
    sys.setswitchinterval(0.0005)
    # What a stream holds between two tokens would outlive the usual young collection, every 700
    # objects, and bring on the full ones that stall every stream.
    gc.set_threshold(50_000, 20, 20)


def _need_postgres(environment: Environment, what: str) -> None:
    if not environment.postgres_url:
        help = "set SAYSO_DATABASE_URL to postgresql://...; on SQLite, `sayso serve` does it all"
        raise ConfigError(f"{what} needs PostgreSQL", help)


def _shell(runtime: Runtime) -> str:
    if not runtime.permission_loader.worker_scope.runs_worker:
        return "on the workers"
    chosen = runtime.permission_loader.backends.choose(runtime.config.current.sandbox)
    return "not sandboxed" if isinstance(chosen, NoSandbox) else f"sandboxed by {chosen.name}"


def _greeting(runtime: Runtime, host: str, port: int) -> str:
    public_url, token = runtime.config.current.public_url, runtime.tokens.startup_token
    url = public_url or local_url(host, port)
    if token:
        lines = [
            "Sayso is running. Open this link to sign in:",
            "",
            f"  {url}/sign-in?token={token}",
        ]
    else:
        lines = ["Sayso is running. Sign in with SAYSO_TOKEN at:", "", f"  {url}/"]

    models = runtime.models
    model = (
        models.default if models.connected else "none connected; the page says how, and has a demo"
    )
    lines += ["", f"Model:  {model}", f"Data:   {runtime.environment.data_dir}"]
    lines += [f"Config: {runtime.environment.config_dir}"]
    lines += [f"Shell:  {_shell(runtime)}"]
    if host not in LOOPBACK and not public_url:
        lines += ["", "Addresses other than loopback are refused until sayso.yaml has public_url."]
    return "\n".join(lines)
