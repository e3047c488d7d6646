"""The part of the kill campaign that deletes a user's files, reviews that, and undoes it."""

import secrets
from collections import Counter

from support.kills.load import Load, has_no_saved_state, new_tally
from support.model import Turn, text, use


class ReviewLoad(Load):
    """One contained conversation in a project of its own, so that every change is its own.

    Each command deletes `mine-WORD` and creates `made-WORD`.
    """

    subject = "Tidy"

    def __init__(self, server):
        super().__init__(server)
        self.folder = server.root / "reviewed"
        self.tally = new_tally(self.folder)
        self.reverted = set()
        """The calls whose undo the server has acknowledged."""

    def start(self):
        self.open_chat(self.folder, {"mode": "contained"})

    def turn(self, chance):
        if chance.random() < 0.2:
            return Turn([text("Done.")])
        word = secrets.token_hex(8)
        (self.folder / f"mine-{word}").write_text(word)
        steps = f"rm mine-{word}; echo made > made-{word}; sleep 0.{chance.randrange(3)}"
        return Turn([use("bash", command=f"echo {word} >> node_modules/tally; {steps}")])

    def act(self, chance, request, run):
        """Sometimes undo an earlier call, which a kill may cut off."""
        if chance.random() > 0.2:
            return
        runs = request("GET", f"/conversations/{self.chat}/runs") or {"items": []}
        calls = [call for each in runs["items"] for call in each["tool_calls"] if call["changes"]]
        if calls and request("POST", f"/calls/{(id := chance.choice(calls)['id'])}/revert"):
            self.reverted.add(id)

    def check(self, allowed):
        """Check each command, and then that every deleted file can still be brought back."""
        server, times = self.server, Counter(self.tally.read_text().split())
        query = f"SELECT call_id, status FROM approval WHERE conversation_id = '{self.chat}'"
        cards = dict(server.sql(query))
        for call in self.calls():
            word = call["arguments"]["command"].split()[1]
            assert times.pop(word, 0) in ((1,) if call["status"] == "succeeded" else (0, 1)), call
            self._check_files(call, word, cards.get(call["id"]))
        assert not times
        return {}

    def _check_files(self, call, word, card):
        """`card` is the status of the call's review card, if it has one."""
        mine, made = self.folder / f"mine-{word}", self.folder / f"made-{word}"
        if has_no_saved_state(call):
            return
        reverted = {change["reverted_by"] is not None for change in call["changes"]}
        assert len(reverted) <= 1, call
        was_declined = card == "declined" and call["status"] != "cancelled"
        if was_declined or call["id"] in self.reverted:
            assert reverted == {True}, call
        if reverted == {False}:
            assert not mine.exists(), call
            self.server.api("POST", f"/calls/{call['id']}/revert")
            was_stopped = self.server.api("GET", f"/runs/{call['run_id']}")["status"] == "cancelled"
            assert card or was_stopped, call
        assert (mine.read_text(), made.exists()) == (word, False), call
