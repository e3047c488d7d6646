"""The `sayso` command. `options/` declares the subcommands, and a module named for each runs it."""

from typing import Any

import click

from sayso.cli.options import (
    accounts,
    automation,
    connect,
    diagnostics,
    extensions,
    permissions,
    server,
    undo,
)
from sayso.domain.causes import describe_cause
from sayso.domain.errors import ConfigError, SaysoError

_EXIT_BAD_CONFIG = 52


class _ErrorReportingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SaysoError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(_EXIT_BAD_CONFIG if isinstance(error, ConfigError) else 1)
        except BrokenPipeError:
            raise  # Click ends quietly when the reader of its output has gone.
        except OSError as error:
            click.echo(f"error: {describe_cause(error)}", err=True)
            ctx.exit(1)


@click.group(
    cls=_ErrorReportingGroup,
    commands=[
        *(server.serve, server.worker, server.db),
        *(accounts.token, accounts.users),
        *(automation.run, automation.approvals, undo.undo),
        *(connect.connect, connect.hook),
        *(permissions.policy, permissions.trust, permissions.import_settings),
        extensions.extensions,
        *(diagnostics.doctor, diagnostics.sandbox, diagnostics.mcp, diagnostics.audit),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="sayso")
def main() -> None:
    """An agent runtime in which nothing with side effects runs without your say-so."""
