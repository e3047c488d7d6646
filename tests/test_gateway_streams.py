"""Streams as gateways really send them: a reply is read whole, or refused, and never altered."""

import json

import pytest

from sayso.model.messages_api import MessagesApi
from sayso.model.protocol import Connection, ModelBusy, Request, Usage
from support.loopback import LoopbackServer
from support.model import text

CALL = {"type": "tool_use", "id": "a", "name": "bash", "input": {}}
LS = CALL | {"input": {"command": "ls"}}
THINKING = {"type": "thinking", "thinking": ""}
SIGNED = {"type": "thinking", "thinking": "Hm.", "signature": "seal"}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def says(index, words="Hi."):
    return delta(index, "text_delta", text=words)


def thinks(index):
    return delta(index, "thinking_delta", thinking="Hm.")


def signs(index):
    return delta(index, "signature_delta", signature="seal")


def arguments(index, piece='{"command": "ls"}'):
    return delta(index, "input_json_delta", partial_json=piece)


def stop(index):
    return {"type": "content_block_stop", "index": index}


def end(reason="end_turn", **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


def framed(*events, named=True):
    lines = (f"event: {e['type']}\n" * named + f"data: {json.dumps(e)}\n\n" for e in events)
    return "".join(lines)


async def read(body, content_type="text/event-stream"):
    server = LoopbackServer(lambda e: e.reply(200, body.encode(), {"content-type": content_type}))
    api = MessagesApi(Connection(server.url, "made-up"))
    request = Request("any", "Be brief.", [], [{"role": "user", "content": [text("Hello.")]}])
    try:
        return await api.reply(request, lambda *_: None)
    finally:
        await api.close()
        server.close()


SLOPPY = {
    "unopened text": ([says(0, "H"), says(0, "i.")], [text("Hi.")]),
    "no index": ([start(0, text("")), says(None)], [text("Hi.")]),
    "an index for each delta": ([says(0, "H"), says(1, "i.")], [text("Hi.")]),
    "null text": ([start(0, text(None)), says(0, None), says(0)], [text("Hi.")]),
    "thinking in text": ([start(0, text("")), thinks(0), says(0)], [text("Hi.")]),
    "signed thinking in text": (
        [start(0, text("")), thinks(0), signs(0), says(0)],
        [SIGNED, text("Hi.")],
    ),
    "text in thinking": ([start(0, THINKING), thinks(0), signs(0), says(0)], [SIGNED, text("Hi.")]),
    "text in a call": ([start(0, CALL), says(0), arguments(0)], [LS, text("Hi.")]),
    "thinking in a call": ([start(0, CALL), thinks(0), arguments(0)], [LS]),
    "arguments under the text's index": (
        [start(0, text("Hi.")), start(1, CALL), arguments(0, '{"command"'), arguments(0, ':"ls"}')],
        [text("Hi."), LS],
    ),
    "a call opened twice": ([start(0, CALL), start(0, CALL), arguments(0)], [LS]),
    "two calls under one index and id": (
        [start(0, CALL), arguments(0), stop(0), start(0, CALL), arguments(0, '{"command": "w"}')],
        [LS, CALL | {"input": {"command": "w"}}],
    ),
    "a tool that the server runs": (
        [start(0, CALL | {"type": "server_tool_use"}), arguments(0), says(1)],
        [text("Hi.")],
    ),
}


@pytest.mark.parametrize("case", SLOPPY)
async def test_each_delta_joins_a_block_of_its_own_kind(case):
    events, content = SLOPPY[case]
    assert (await read(framed(*events, end()))).content == content


@pytest.mark.parametrize(
    "events",
    [
        [says(0), arguments(1), end()],
        [start(0, CALL), stop(0), arguments(1), end("tool_use")],
        [says(0), end("tool_use")],
        [says(0), {"type": "message_stop"}],
    ],
)
async def test_a_reply_with_a_part_missing_is_asked_for_again(events):
    with pytest.raises(ModelBusy):
        await read(framed(*events))


WHOLE = {"type": "message", "content": [text("Hi.")], "stop_reason": "end_turn"}


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (framed(says(0), end(), named=False) + "data: [DONE]\n\n", "text/event-stream"),
        ("event: ping\ndata: ping\n\n" + framed(says(0), end("stop")), "text/event-stream"),
        (framed(says(0), end()), "application/json"),
        (json.dumps(WHOLE), "application/json"),
    ],
)
async def test_other_framings_are_read(body, content_type):
    reply = await read(body, content_type)
    assert (reply.text, reply.stop_reason) == ("Hi.", "end_turn")


@pytest.mark.parametrize(
    "error", ['data: {"error": {"message": "No GPU."}}\n\n', "event: error\ndata: No GPU.\n\n"]
)
async def test_an_error_is_not_hidden_by_a_tidy_ending(error):
    with pytest.raises(ModelBusy, match="No GPU"):
        await read(framed(says(0)) + error + framed(end()))


@pytest.mark.parametrize(
    ("last", "usage"),
    [
        ({"input_tokens": 0}, Usage(900, 3)),
        ({"input_tokens": 700}, Usage(700, 3)),
        ({"input_tokens": 0, "cache_read_input_tokens": 700}, Usage(0, 3, 700)),
    ],
)
async def test_a_later_count_corrects_the_first_unless_it_is_all_zeros(last, usage):
    opening = {"type": "message_start", "message": {"usage": {"input_tokens": 900}}}
    assert (await read(framed(opening, says(0), end(output_tokens=3, **last)))).usage == usage
