"""Implements `sayso import`."""

from sayso.cli.output import say
from sayso.config.environment import Environment
from sayso.config.importing import IMPORT_SOURCES, plan_import
from sayso.tools.registry import built_in_tools, tool_names_of


def copy_settings(environment: Environment, product: str | None, dry_run: bool) -> None:
    products = [product] if product else list(IMPORT_SOURCES)
    plan = plan_import(products, environment, tool_names_of(built_in_tools()))
    if not dry_run:
        plan.write()
    say("\n  ".join(["Would copy:" if dry_run else "Copied:", *(plan.copied or ["nothing"])]))
    say("\n  ".join(["Left out:", *(plan.left_out or ["nothing"])]))
