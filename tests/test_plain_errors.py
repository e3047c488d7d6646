"""Errors say their cause in plain words, and name the place where a model was set."""

import re
from pathlib import Path

import httpx2
import pytest

import sayso as package
from sayso.config.environment import WEB_DIR
from sayso.domain.network_causes import describe_network_failure
from support.loopback import LoopbackServer
from support.model import ErrorResponse, use
from support.ports import free_port

UNKNOWN = ErrorResponse(404, message="No such model.")
PLACES = ("SAYSO_MODEL", "model.name", "Settings", "models.", "lane")


def places_in(error):
    return [place for place in PLACES if place in error]


def failure(sayso, chat, *turns):
    return sayso.wait_for_run(sayso.send(chat, *turns), "failed")["error"]


def choose(sayso, chat, model):
    sayso.api("PATCH", f"/conversations/{chat}", {"model": model})


def test_an_unknown_model_is_traced_to_where_it_was_set(unstarted):
    unstarted.env.pop("SAYSO_MODEL", None)
    sayso = unstarted.start()
    chat = sayso.chat()
    assert "is set by default" in failure(sayso, chat, UNKNOWN)

    sayso.configure({"model": {"name": "typo"}, "models": {"listed": {"id": "gone"}}})
    assert places_in(failure(sayso, chat, UNKNOWN)) == ["model.name"]
    for model in ("other-typo", "typo"):
        choose(sayso, chat, model)
        assert places_in(failure(sayso, chat, UNKNOWN)) == ["Settings"]

    choose(sayso, chat, "listed")
    error = failure(sayso, chat, UNKNOWN)
    assert "does not know `gone`" in error
    assert places_in(error) == ["models."]
    assert "check `models.listed` in" in failure(sayso, chat, ErrorResponse(400))


def test_a_model_from_the_environment_or_a_lane_is_traced_there(unstarted):
    unstarted.env["SAYSO_MODEL"] = "typo"
    lanes = [{"name": "other", "model": "odd"}]
    unstarted.configure({"model": {"name": "unused"}, "jobs": {"dispatch": True, "lanes": lanes}})
    sayso = unstarted.start()
    chat = sayso.chat(spawn_job="auto")
    assert places_in(failure(sayso, chat, UNKNOWN)) == ["SAYSO_MODEL"]

    run = sayso.send(chat, use("spawn_job", prompt="Look.", lane="other"), UNKNOWN)
    assert places_in(sayso.wait_for_run(run)["tool_calls"][0]["result"]) == ["lane"]


def test_with_no_key_a_conversations_own_model_is_traced_to_its_settings(unstarted):
    del unstarted.env["ANTHROPIC_API_KEY"], unstarted.env["ANTHROPIC_BASE_URL"]
    sayso = unstarted.start()
    choose(sayso, chat := sayso.chat(), "some-model")
    error = failure(sayso, chat)
    assert "OPENAI_API_KEY" in error
    assert places_in(error) == ["Settings"]


@pytest.mark.parametrize(
    ("scheme", "reply", "words"),
    [
        ("http", None, "the connection was refused"),
        ("http", b"Bad token hidden\r\n\r\n", "the server hung up early, or did not speak HTTP"),
        ("http", b"HTTP/1.1 302 Found\r\nlocation: /\r\n\r\n", "there were too many redirects"),
        ("http", b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\nplain", "decompressed"),
        ("https", b"", "does not speak HTTPS"),
        ("gopher", b"", "the address is not valid"),
    ],
)
async def test_a_failed_request_is_described(scheme, reply, words):
    server = LoopbackServer(lambda exchange: exchange.wfile.write(reply))
    port = free_port() if reply is None else server.port
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as http:
        with pytest.raises(httpx2.HTTPError) as failed:
            await http.get(f"{scheme}://127.0.0.1:{port}")
    server.close()
    assert words in describe_network_failure(failed.value)


def test_servers_and_hooks_that_are_down_are_reported_plainly(sayso):
    url = f"http://127.0.0.1:{free_port()}/"
    sayso.use_mcp({"name": "absent", "url": url}, {"name": "mute", "command": "true"})
    refused = sayso.mcp("absent", "failed")["last_error"]
    assert refused == "The connection failed: the connection was refused."
    assert not re.search("Error|Errno", sayso.mcp("mute", "failed")["last_error"])

    hook = {"hooks": [{"type": "http", "url": url}]}
    sayso.configure({"hooks": {"UserPromptSubmit": [hook]}})
    sayso.api("GET", f"/runs/{sayso.send(chat := sayso.chat())}?wait=50")
    page = sayso.request("GET", f"/conversations/{chat}").text
    assert "the request failed: the connection was refused" in page


def test_a_command_reports_a_folder_that_it_cannot_use(unstarted):
    (unstarted.root / "file").write_text("")
    unstarted.data = unstarted.root / "file" / "data"
    said = unstarted.cli("users", "add", "dev", input="long enough password\n", code=1)
    assert "Traceback" not in said
    assert str(unstarted.root / "file") in said


def test_no_message_is_made_from_an_exceptions_class():
    root = Path(package.__file__).parent
    pattern = re.compile(r"type\((error|raised)\)\.__name__|repr\(error|\{error!r\}")
    found = [file for file in root.rglob("*.py") if pattern.search(file.read_text())]
    # There the exception is from the user's own Python function, and its class is what they raised.
    assert found == [root / "client" / "runs.py"]


def test_no_template_targets_an_element_that_none_has():
    """Without its target, htmx would put a reply inside the button that was pressed."""
    html = "".join(file.read_text() for file in (WEB_DIR / "templates").glob("*.html"))
    targets = set(re.findall(r'hx-target="#([a-z-]+)"', html))
    assert len(targets) > 5
    assert targets <= set(re.findall(r'\bid="([a-z-]+)"', html))
