"""Hooks that are real commands, and ways to see what they were given."""

import json
import shlex

from support.sandboxes import put


def prints_json(**output):
    return f"echo {shlex.quote(json.dumps(output))}"


def decides(decision=None, **more):
    """Return a command that gives a PreToolUse decision."""
    return prints_json(hookSpecificOutput={"permissionDecision": decision, **more})


def on(*actions, matcher=""):
    """Return an event's `hooks` list, with one group of these commands or actions."""
    each = [{"command": action} if isinstance(action, str) else action for action in actions]
    return [{"matcher": matcher, "hooks": each}]


def last_messages_sent(model):
    return json.dumps(model.requests[-1]["messages"])


def trusted_chat(sayso, name, hooks, **settings):
    """Write the hooks to a project file, trust the project, and return a new conversation."""
    put(sayso.folder / name, json.dumps({"hooks": hooks}))
    chat = sayso.chat_with(**settings)
    path = f"/projects/{sayso.project}/trust"
    sayso.api("POST", path, {"trusted": True, "digest": sayso.api("GET", path)["digest"]})
    return chat


class HookLog:
    """Records hooks' input. Use `command` as the hook, and read `entries`."""

    def __init__(self, folder):
        self.path = folder / "heard.jsonl"
        self.command = f"cat >> {shlex.quote(str(self.path))}"

    @property
    def entries(self):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]

    @property
    def events(self):
        return [entry["hook_event_name"] for entry in self.entries]
