"""Counts how many commands would ask before they run, under each way of setting Sayso up.

Give it a file with one JSON object a line, each with a `command`, in which `{project}` and `{home}`
stand for those folders. No command is run: each is decided as `sayso policy check` would, in a
small repository. The ones that ask when contained are listed.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from sayso.config.environment import Environment
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.settings import Settings
from sayso.domain.values import shorten
from sayso.domain.verdicts import Policy
from sayso.runtime import open_runtime
from support.repositories import with_remote

SETUPS = {
    "standard": ("standard", {}),
    "allowReadOnlyCommands": ("standard", {"permissions": {"allowReadOnlyCommands": True}}),
    "acceptEdits": ("acceptEdits", {}),
    "autoAllowBashIfSandboxed": ("standard", {"sandbox": {"autoAllowBashIfSandboxed": True}}),
    "contained": ("contained", {}),
    "contained, denying .env": ("contained", {"permissions": {"deny": ["Read(.env)"]}}),
}


async def held_back(commands, mode, config, root):
    """Return each command that would not simply run, with its verdict."""
    for name in ("config", "home", "project"):
        (root / name).mkdir()
    (root / "config/sayso.yaml").write_text(json.dumps(config))
    with_remote(root / "project")
    for name in ("home", "project"):
        commands = [each.replace(f"{{{name}}}", str(root / name)) for each in commands]
    variables = {"PATH": os.environ["PATH"], "HOME": str(root / "home")}
    variables |= {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_API_KEY": "unused"}
    environment = Environment.find(root / "data", root / "config", variables)

    async with open_runtime(environment, serving=False) as runtime:
        project = await runtime.projects.ensure_folder(root / "project")
        permissions = await runtime.permission_loader.for_project(
            project, Settings(mode=mode), who=COMMAND_LINE_ADMIN
        )
        checked = [(each, await permissions.check("bash", {"command": each})) for each in commands]
    return [(each, verdict) for each, (verdict, _) in checked if verdict.policy is not Policy.AUTO]


def main():
    if len(sys.argv) != 2:
        sys.exit("usage: prompts.py COMMANDS.jsonl")
    lines = Path(sys.argv[1]).read_text().split("\n")
    commands = [json.loads(line)["command"] for line in lines if line.strip()]
    for name, (mode, config) in SETUPS.items():
        with tempfile.TemporaryDirectory() as root:
            found = asyncio.run(held_back(commands, mode, config, Path(root).resolve()))
        print(f"{name}: {len(found)} of {len(commands)} ask or are denied", flush=True)
        for command, verdict in found if name == "contained" else ():
            print(f"  {shorten(' '.join(command.split()), 90)}\n    {shorten(verdict.reason, 200)}")


if __name__ == "__main__":
    main()
