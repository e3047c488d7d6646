"""Any order of send, allow, decline, cancel, PATCH and restart, against a plain model of them."""

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from support.calls import tally
from support.model import ScriptedModel, Turn, text
from support.servers import ThreadServer


@dataclass
class Expected:
    id: str
    words: list[str]
    status: str = "queued"
    policy: str | None = None
    calls: list[str] = field(default_factory=list)


def reply_to(request):
    """A call for each word of a message, and then an end."""
    last = request["messages"][-1]["content"][-1]
    return Turn([*map(tally, last["text"].split())] if last["type"] == "text" else [text("Done.")])


class Conversation(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.model = tempfile.TemporaryDirectory(), ScriptedModel()
        self.model.default_turn = reply_to
        self.sayso = ThreadServer(Path(self.folder.name), self.model).start()
        self.chat, self.policy = self.sayso.chat(), "ask"
        self.runs, self.tallied, self.closed_cards = [], [], []

    def teardown(self):
        self.sayso.stop()
        self.sayso.http.close()
        self.model.close()
        self.folder.cleanup()

    @property
    def open_runs(self):
        return [run for run in self.runs if run.status in ("queued", "waiting")]

    def end_call(self, run, status):
        self.tallied += [run.words[len(run.calls)]] * (status == "succeeded")
        run.calls.append(status)

    def go_on(self):
        for run in self.open_runs:
            run.policy = run.policy or self.policy  # A run starts with the latest policy.
            while len(run.calls) < len(run.words):
                if run.policy == "ask":
                    run.status = "waiting"
                    return
                self.end_call(run, "succeeded" if run.policy == "auto" else "denied")
            run.status = "completed"

    @rule(calls=st.integers(1, 3))
    def send(self, calls):
        words = [f"run{len(self.runs)}call{number}" for number in range(calls)]
        self.runs.append(Expected(self.sayso.send(self.chat, text=" ".join(words)), words))

    @precondition(lambda self: self.open_runs)
    @rule(approved=st.booleans())
    def answer(self, approved):
        self.closed_cards.append(self.sayso.answer((run := self.open_runs[0]).id, approved)["id"])
        self.end_call(run, "succeeded" if approved else "declined")

    @precondition(lambda self: self.closed_cards)
    @rule(data=st.data())
    def answer_again(self, data):
        index = data.draw(st.integers(0, len(self.closed_cards) - 1))
        path = f"/api/approvals/{self.closed_cards[index]}"
        assert self.sayso.request("POST", path, {"approved": True}).status_code == 409

    @precondition(lambda self: self.runs)
    @rule(from_the_end=st.integers(1, 3))
    def cancel(self, from_the_end):
        run = self.runs[-from_the_end:][0]
        if run.status == "waiting":
            self.closed_cards.append(self.sayso.card(run.id)["id"])
            run.calls += ["cancelled"] * (len(run.words) - len(run.calls))
        self.sayso.api("POST", f"/runs/{run.id}/cancel")
        run.status = "cancelled" if run in self.open_runs else run.status

    @rule(policy=st.sampled_from(["ask", "auto", "deny"]))
    def patch(self, policy):
        changes = {"settings": {"tool_policies": {"bash": policy}}}
        for run in self.open_runs[:1]:  # The active run is at a card, so only a deny is stricter.
            if policy == "deny":
                self.closed_cards.append(self.sayso.card(run.id)["id"])
                run.policy = policy
        self.sayso.api("PATCH", f"/conversations/{self.chat}", changes)
        self.policy = policy

    @rule()
    def restart(self):
        self.sayso.restart()

    @invariant()
    def the_server_agrees(self):
        self.go_on()
        for run in self.runs:
            state = self.sayso.api(
                "GET", f"/runs/{run.id}?wait={0 if run.status == 'queued' else 50}"
            )
            ended = [call["status"] for call in state["tool_calls"] if call["result"]]
            assert (state["status"], ended) == (run.status, run.calls)
        assert self.sayso.words_in("tally.txt") == self.tallied
        assert len(self.sayso.items("/approvals?status=pending")) == bool(self.open_runs)
        assert self.model.violations == []


TestConversation = Conversation.TestCase
TestConversation.settings = settings(
    max_examples=4 * int(os.environ.get("EFFORT", 1)),
    stateful_step_count=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
