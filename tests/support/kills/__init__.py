"""The kill campaign, and the kinds of work that go on while it kills the server."""
