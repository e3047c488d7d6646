"""What the campaign's special conversations have in common."""

import json


class Load:
    """One conversation with its own kind of work, which the campaign keeps busy.

    A subclass gives the model's replies in `turn`, does one thing as a user or a client in `act`,
    and asserts its promises in `check`, which returns counts of what happened.
    """

    subject: str
    """The word with which its messages begin, so that the model can tell its requests apart."""

    def __init__(self, server):
        self.server = server

    def open_chat(self, folder, settings):
        project = folder and self.server.api("POST", "/projects", {"path": str(folder)})["id"]
        body = {"project_id": project, "settings": settings}
        self.chat = self.server.api("POST", "/conversations", body)["id"]

    def is_asking(self, request):
        return f"{self.subject} " in json.dumps(request["messages"][0])

    def wind_down(self, chance, request):
        """End what would otherwise go on for ever. Return whether nothing of that is left."""
        return True

    def calls(self):
        ids = self.server.sql(f"SELECT id FROM call WHERE conversation_id = '{self.chat}'")
        return [self.server.api("GET", f"/calls/{id}") for (id,) in sorted(ids)]


def new_tally(folder):
    """Create the file in which commands count their starts. No undo touches build output."""
    (folder / "node_modules").mkdir(parents=True)
    (tally := folder / "node_modules/tally").touch()
    return tally


def has_no_saved_state(call):
    """Whether the call says that it had not started, or that another worker took it over."""
    return any("no saved state" in note for note in call["change_notes"])
