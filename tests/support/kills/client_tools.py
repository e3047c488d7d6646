"""The part of the kill campaign in which two programs compete to run a client tool."""

import secrets
from collections import Counter

from support.kills.load import Load
from support.model import Turn, text, use

SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
SETTINGS = {
    "client_tools": [{"name": name, "input_schema": SCHEMA} for name in ("look_up", "refund")],
    "tool_policies": {"client__look_up": "auto"},
}


class ClientToolLoad(Load):
    """Each program runs a call once Sayso grants its claim, and later sends the result."""

    subject = "Refund"

    def __init__(self, server):
        super().__init__(server)
        self.ran = set()
        """Each call that a program ran, with the program's name."""
        self.results = {}
        """The results that the server has acknowledged, by call."""

    def start(self):
        self.open_chat(None, SETTINGS)

    def turn(self, chance):
        if chance.random() < 0.25:
            return Turn([text("Done.")])
        tools = chance.choices(["client__look_up", "client__refund"], k=chance.randint(1, 2))
        return Turn([use(tool, word=secrets.token_hex(8)) for tool in tools])

    def act(self, chance, request, run):
        if not (call := run["client_call"]):
            return
        id, program = call["id"], chance.choice(["first", "second"])
        if (id, program) not in self.ran:
            if request("POST", f"/calls/{id}/claim", {"client": program}):
                self.ran.add((id, program))
            return
        result = f"{program} did {call['arguments']['word']}"
        if request("POST", f"/calls/{id}/result", {"content": result}):
            self.results[id] = result

    def wind_down(self, chance, request):
        """Let the programs finish, since a call that is handed out waits for them."""
        query = f"SELECT id FROM run WHERE conversation_id = '{self.chat}' AND status = 'waiting'"
        runs = self.server.sql(query)
        for (id,) in runs:
            self.act(chance, request, self.server.api("GET", f"/runs/{id}"))
        return not runs

    def check(self, allowed):
        times, calls = Counter(id for id, _ in self.ran), self.calls()
        for call in calls:
            id, succeeded = call["id"], call["status"] == "succeeded"
            assert times[id] in ((1,) if succeeded else (0, 1)), call
            if times[id] and call["tool"] == "client__refund":
                assert id in allowed, call
            if succeeded:
                assert self.results.get(id, call["arguments"]["word"]) in call["result"], call
            elif times[id]:  # Its run was stopped, before the result came or before it was read.
                is_reported = "reported that this call succeeded" in call["result"]
                assert is_reported or ("unknown" in call["result"] and id not in self.results), call
        return {"client calls": len(calls), "run by a client": len(times)}
