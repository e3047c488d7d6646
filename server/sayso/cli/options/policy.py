"""The options of `sayso policy`."""

from pathlib import Path

import click

from sayso.cli.common import FILE, FOLDER, folders

project = click.option("--project", type=FOLDER, help="The project.  [default: this folder]")
only_project = click.option("--project", type=FOLDER, help="Only this project's calls.")


@click.group()
def policy() -> None:
    """Explain, test and improve the rules. None of this runs a call."""


@policy.command()
@click.argument("tool")
@click.argument("arguments", required=False)
@project
@click.option("--mode", help="The conversation's mode.")
@click.option("--trust", is_flag=True, help="Decide as if the project's files were trusted.")
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as JSON.")
@folders
def check(
    tool: str,
    arguments: str | None,
    project: Path | None,
    mode: str | None,
    trust: bool,
    as_json: bool,
    data_dir: Path | None,
    config_dir: Path | None,
) -> None:
    """Give the verdict on a call. ARGUMENTS is a command, a path, an address or a JSON object."""
    from sayso.cli import policy
    from sayso.cli.local_runtime import with_runtime

    with_runtime(
        (data_dir, config_dir),
        lambda runtime: policy.check(runtime, tool, arguments, project, mode, trust, as_json),
    )


@policy.command()
@click.option("--allow", multiple=True, metavar="RULE", help="A proposed allow rule.")
@click.option("--ask", multiple=True, metavar="RULE", help="A proposed ask rule.")
@click.option("--deny", multiple=True, metavar="RULE", help="A proposed deny rule.")
@click.option("--settings", type=FILE, help="A proposed settings file.")
@click.option("--cases", type=FILE, help="Check this file of expected verdicts, not the audit log.")
@click.option("--project", type=FOLDER, help="The project of the cases, or of the calls to replay.")
@folders
def test(
    allow: tuple[str, ...],
    ask: tuple[str, ...],
    deny: tuple[str, ...],
    settings: Path | None,
    cases: Path | None,
    project: Path | None,
    data_dir: Path | None,
    config_dir: Path | None,
) -> None:
    """Replay the audit log under proposed rules, or check expected verdicts."""
    from sayso.cli import policy
    from sayso.cli.local_runtime import with_runtime

    if not (allow or ask or deny or settings or cases):
        raise click.UsageError("Give --allow, --ask, --deny, --settings or --cases.")
    proposed, where = policy.proposal(allow, ask, deny, settings), (data_dir, config_dir)
    if cases is None:
        with_runtime(where, lambda runtime: policy.backtest(runtime, proposed, project))
    elif not with_runtime(
        where, lambda runtime: policy.run_cases(runtime, cases, proposed, project)
    ):
        raise SystemExit(1)


@policy.command()
@only_project
@folders
def suggest(project: Path | None, data_dir: Path | None, config_dir: Path | None) -> None:
    """Rank rules by the prompts that they would have saved."""
    from sayso.cli import policy
    from sayso.cli.local_runtime import with_runtime

    with_runtime((data_dir, config_dir), lambda runtime: policy.suggest(runtime, project))


@policy.command()
@click.option("--revoke", metavar="ID", help="Revoke this rule.")
@folders
def rules(revoke: str | None, data_dir: Path | None, config_dir: Path | None) -> None:
    """List the saved rules, or revoke one."""
    from sayso.cli.local_runtime import with_runtime
    from sayso.cli.saved_rules import list_or_revoke

    with_runtime((data_dir, config_dir), lambda runtime: list_or_revoke(runtime, revoke))
