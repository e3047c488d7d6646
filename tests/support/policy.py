"""Decides calls with no server, on a real folder."""

from pathlib import Path

from sayso.config.scopes import parse_permissions
from sayso.domain.modes import Effect, Mode
from sayso.domain.settings import Permissions
from sayso.policy.decide import PolicyInput, built_in_default, decide
from sayso.policy.footprint import Footprint, Part
from sayso.policy.path_patterns import PathRoots
from sayso.policy.proposals import propose_rules
from sayso.policy.ruleset import Rules
from sayso.policy.shell.line import analyse_command_line
from sayso.tools.fs.workspace import Workspace
from sayso.tools.registry import built_in_tools, tool_names_of

TOOLS = built_in_tools()
TOOL_NAMES = tool_names_of(TOOLS)


class PolicyBench:
    """A project folder with a few files and links, in which calls can be decided."""

    def __init__(self, root):
        self.home, self.folder = root / "home", root / "home/project"
        for name in ("app", "secrets", "docs/api"):
            (self.folder / name).mkdir(parents=True)
        for name in (".env", "app/main.py", "secrets/key.pem"):
            (self.folder / name).touch()
        (self.folder / "shortcut").symlink_to(".env")
        (self.folder / "door").symlink_to(self.home)
        self.workspace = Workspace(self.folder, (Path("/sayso-data"),), str(self.home))

    def rules(self, allow=(), ask=(), deny=(), mode="standard", **more):
        listed = Permissions(allow=list(allow), ask=list(ask), deny=list(deny))
        places = PathRoots(str(self.folder), str(self.home))
        return Rules(
            tuple(parse_permissions(listed, "a test", TOOL_NAMES)),
            mode=Mode(mode),
            places=places,
            **more,
        )

    def subject(self, call):
        """Describe a command line, `read:path`, `edit:path`, `fetch:host` or an MCP tool's call."""
        kind, _, what = call.partition(":")
        if call.startswith("mcp__"):
            arguments = dict([what.split("=")]) if what else {}
            return PolicyInput(
                (kind,),
                Effect.MCP,
                built_in_default(kind, TOOLS["bash"].policy),
                arguments=arguments,
            )
        if kind == "fetch":
            tool, footprint = "web_fetch", Footprint((Part(what, hosts=[what]),))
        elif kind in ("read", "edit"):
            targets = {
                "reads" if kind == "read" else "writes": [
                    self.workspace.target(self.workspace.written(what))
                ]
            }
            tool, footprint = f"{kind}_file", Footprint((Part(what, **targets),))
        else:
            tool, footprint = "bash", analyse_command_line(call, str(self.folder), self.workspace)
        plain = TOOLS[tool].policy_input
        return PolicyInput(plain.names, plain.effect, plain.default, footprint)

    def decide(self, call, rules):
        return decide(self.subject(call), rules)

    def propose(self, call, rules):
        return propose_rules(self.subject(call), rules)
