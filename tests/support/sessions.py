"""An HTTP client that keeps a sign-in, as the pages' script does."""

import re

import httpx2

HEADER = "sayso-session"


def session_in(page):
    """The session's secret in the reply to a sign-in, or None."""
    found = re.search(r'data-session="([^"]+)"', page)
    return found and found[1]


def session_client(**options):
    def keep_session(response):
        if response.request.url.path != "/sign-in":
            return
        response.read()
        if secret := session_in(response.text):
            client.headers[HEADER] = secret

    client = httpx2.Client(trust_env=False, event_hooks={"response": [keep_session]}, **options)
    return client
