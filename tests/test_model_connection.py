"""The way to the model's server: TLS, proxies, odd addresses and broken HTTP."""

import asyncio
import base64
import gzip
import json
import re
import socket
import threading
from contextlib import closing

import httpx2
import pytest

from sayso.domain.errors import RunFailed
from sayso.model.messages_api import MessagesApi
from sayso.model.protocol import Connection, ModelBusy, Request
from support.certificates import Certificate
from support.loopback import LoopbackServer
from support.model import text
from support.ports import free_port
from support.servers import KEY

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"
BASIC = f"Basic {base64.b64encode(b'me:hidden').decode()}"


def events(*pieces):
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
    every = [
        {"type": "content_block_start", "index": 0, "content_block": text("")},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    return "".join(
        f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in every
    ).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


HELLO = HEAD + b"\r\n" + events("Hello")


@pytest.fixture
def serve():
    """Starts a server that sends each part, or waits for it if it is an event."""
    servers, waits = [], []

    def start(*parts, tls=None):
        def answer(exchange):
            server.asked.append(exchange)
            for part in parts:
                exchange.wfile.write(part) if isinstance(part, bytes) else part.wait(60)

        waits.extend(part for part in parts if not isinstance(part, bytes))
        servers.append(server := LoopbackServer(answer, tls))
        server.asked = []
        return server

    yield start
    for wait in waits:
        wait.set()
    for server in servers:
        server.close()


def request(question):
    return Request("local", "", [], [{"role": "user", "content": [text(question)]}])


async def ask(url, listener=lambda *_: None, question="Hi"):
    api = MessagesApi(Connection(url, KEY))
    try:
        return (await asyncio.wait_for(api.reply(request(question), listener), 30)).text
    finally:
        await api.close()


async def why_not(url, *more, **named):
    with pytest.raises(ModelBusy, match="The connection to the model at") as failure:
        await ask(url, *more, **named)
    said = f"{failure.value.problem} {failure.value.help}"
    assert not [secret for secret in (KEY, "hidden", BASIC) if secret in said]
    assert not re.search(r"Error|Errno", said)
    return said


@pytest.mark.parametrize(
    "reply",
    [
        HEAD + b"content-encoding: gzip\r\n\r\n" + gzip.compress(events("Hello")),
        HEAD + b"x-trace: " + b"a" * 20_000 + b"\r\n\r\n" + events("Hello"),
        HEAD + b"x-hop: a\r\n" * 300 + b"\r\n" + events("Hello"),
        CHUNKED + b"".join(chunk(bytes([byte])) for byte in events("Hello")) + chunk(b""),
    ],
    ids=["compressed", "a long header", "many headers", "a byte a chunk"],
)
async def test_what_gateways_send_is_read(serve, reply):
    assert await ask(serve(reply).url) == "Hello"


async def test_a_long_reply_is_whole_though_its_server_has_hung_up(serve):
    pieces = [f"{number:01000}" for number in range(2_000)]
    assert await ask(serve(CHUNKED + chunk(events(*pieces)) + chunk(b"")).url) == "".join(pieces)


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        CHUNKED + b"9\r\nhal",
        f"Bad key {KEY}\r\n\r\n".encode(),
        HEAD + f"x-echo: {KEY}\r\nx-more: a\r\n".encode(),
    ],
)
@pytest.mark.parametrize("is_proxied", [False, True])
async def test_what_is_not_whole_http_fails_without_quoting_the_key(
    serve, monkeypatch, reply, is_proxied
):
    server = serve(reply)
    if is_proxied:
        monkeypatch.setenv("HTTP_PROXY", server.url)
    assert f"127.0.0.1:{server.port} failed" in await why_not(server.url)
    assert len(server.asked) == 1


async def test_a_reply_that_turns_to_nonsense_is_not_waited_for(serve):
    heard = threading.Event()
    server = serve(CHUNKED + chunk(events("Hello")), heard, b"HTTP/1.1 500\r\n", threading.Event())
    assert "did not speak HTTP" in await why_not(server.url, lambda *_: heard.set())


async def test_a_server_that_goes_quiet_is_given_up_on(serve, monkeypatch):
    monkeypatch.setattr("anthropic._base_client.DEFAULT_TIMEOUT", httpx2.Timeout(0.2, connect=30))
    monkeypatch.setattr("anthropic._base_client.DEFAULT_STREAM_IDLE_TIMEOUT", 0.2)
    assert "did not answer in time" in await why_not(serve(threading.Event()).url)
    assert "did not answer in time" in await why_not(serve(CHUNKED, threading.Event()).url)
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "did not answer in time" in await why_not(url, question="a" * 20_000_000)


async def test_a_kept_connection_that_turns_out_closed_is_replaced():
    peers = []

    def answer(exchange):
        exchange.close_connection = exchange.client_address in peers
        peers.append(exchange.client_address)
        if not exchange.close_connection:
            exchange.wfile.write(CHUNKED + chunk(events("Hello")) + chunk(b""))

    with closing(LoopbackServer(answer)) as server:
        api = MessagesApi(Connection(server.url, KEY))
        texts = [(await api.reply(request("Hi"), print)).text for _ in range(2)]
        await api.close()
    assert texts == ["Hello", "Hello"]
    assert peers[0] == peers[1] != peers[2]


async def test_a_stopped_request_is_not_sent_to_its_end():
    size, connections = 20_000_000, asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: connections.put(ends), "127.0.0.1", 0)
    api = MessagesApi(Connection(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", KEY))
    asking = asyncio.create_task(api.reply(request("a" * size), print))
    reader, writer = await connections.get()
    await reader.readexactly(100_000)
    asking.cancel()
    await asyncio.wait([asking])

    assert len(await asyncio.wait_for(reader.read(), 30)) < size - 100_000
    writer.close()
    server.close()
    await api.close()


async def test_closing_ends_a_reply_that_is_under_way(serve):
    server, heard = serve(CHUNKED + chunk(events("Hello")), threading.Event()), asyncio.Event()
    api = MessagesApi(Connection(server.url, KEY))
    asking = asyncio.create_task(api.reply(request("Hi"), lambda *_: heard.set()))
    await heard.wait()
    await api.close()
    with pytest.raises(ModelBusy, match="connection"):
        await asyncio.wait_for(asking, 30)


async def test_an_address_may_hold_a_password_and_a_path(serve):
    server = serve(HELLO)
    assert await ask(f"http://me:hidden@127.0.0.1:{server.port}/a%2Fb") == "Hello"
    [asked] = server.asked
    assert (asked.path, asked.headers["authorization"]) == ("/a%2Fb/v1/messages", BASIC)


async def test_a_certificate_must_be_trusted_and_name_the_host(serve, tmp_path, monkeypatch):
    certificate = Certificate(tmp_path, "localhost")
    server = serve(HELLO, tls=certificate.server_context())
    assert "certificate was not accepted" in await why_not(f"https://localhost:{server.port}")

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.file))
    assert "mismatch" in await why_not(f"https://127.0.0.1:{server.port}")
    assert server.asked == []
    assert await ask(f"https://localhost:{server.port}") == "Hello"


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_a_proxy_is_used_unless_the_host_is_excepted(serve, monkeypatch, variable):
    proxy, server = serve(HELLO), serve(HELLO)
    monkeypatch.setenv(variable, f"http://me:hidden@127.0.0.1:{proxy.port}")
    assert await ask(server.url) == "Hello"
    [asked] = proxy.asked
    assert (asked.path, server.asked) == (f"{server.url}/v1/messages", [])
    assert asked.headers["proxy-authorization"] == BASIC

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert await ask(server.url) == "Hello"
    assert (len(proxy.asked), len(server.asked)) == (1, 1)


async def test_a_proxy_that_refuses_a_tunnel_is_not_gone_around(serve, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hidden@127.0.0.1:{serve().port}")
    assert "proxy refused" in await why_not(f"https://127.0.0.1:{free_port()}")


async def test_a_proxy_of_an_unknown_kind_is_refused(serve, monkeypatch):
    server = serve(HELLO)
    monkeypatch.setenv("ALL_PROXY", f"odd://me:hidden@127.0.0.1:{server.port}")
    with pytest.raises(RunFailed, match=r"The proxy .* cannot be used") as failure:
        await ask(server.url)
    assert "hidden" not in str(failure.value)
    assert server.asked == []
