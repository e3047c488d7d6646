"""A Messages server on loopback that costs as little as it can. It prints its port.

With a number, it plays the peers' task of that many steps. With `tokens`, it sends 400 tokens at 20
a second, each of which is the time at which it was sent.
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time

from contenders.trial import MODEL, next_call

TOKENS = 400
USAGE = {"input_tokens": 1, "output_tokens": 1}
MESSAGE = {"id": "msg", "type": "message", "role": "assistant", "model": MODEL, "usage": USAGE}


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


def opening(block):
    return event("message_start", message=MESSAGE | {"content": []}) + event(
        "content_block_start", index=0, content_block=block
    )


def delta(**fields):
    return event("content_block_delta", index=0, delta=fields)


def closing(reason):
    ending = event("message_delta", delta={"stop_reason": reason}, usage=USAGE)
    return event("content_block_stop", index=0) + ending + event("message_stop")


def whole(kind, body):
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


async def play_step(body, writer):
    block, reason = {"type": "text", "text": "Done."}, "end_turn"
    events = opening(block | {"text": ""}) + delta(type="text_delta", text="Done.")
    if call := next_call(body.count(b'"tool_result"'), int(sys.argv[1])):
        block, reason = (
            {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]},
            "tool_use",
        )
        events = opening(block | {"input": {}}) + delta(
            type="input_json_delta", partial_json=json.dumps(call[2])
        )
    if b'"stream":true' in body:
        writer.write(whole("text/event-stream", events + closing(reason)))
    else:
        message = MESSAGE | {"content": [block], "stop_reason": reason}
        writer.write(whole("application/json", json.dumps(message).encode()))


async def play_tokens(_, writer):
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n")
    writer.write(opening({"type": "text", "text": ""}))
    for _ in range(TOKENS):
        await asyncio.sleep(1 / 20)
        writer.write(delta(type="text_delta", text=f"{time.time():.4f} "))
    writer.write(closing("end_turn"))
    writer.close()


async def serve(reader, writer):
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"GET "):  # Sayso asks for the context window
                writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                continue
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await (play_tokens if sys.argv[1] == "tokens" else play_step)(body, writer)


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, limit=2**22, backlog=1_000)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextlib.contextmanager
def quick_model(task):
    with subprocess.Popen([sys.executable, __file__, str(task)], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


if __name__ == "__main__":
    asyncio.run(main())
