"""200 conversations stream at once. Each token holds the time at which the model sent it."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from quick_model import TOKENS, quick_model

from support.servers import COMMAND, TOKEN, SubprocessServer

CONVERSATIONS = 200


async def call(sayso, method, path, body=""):
    """Plain sockets, since this client shares two cores with the server. HTTP/1.0 has no chunks."""
    reader, writer = await asyncio.open_connection("127.0.0.1", sayso.port)
    head = f"{method} /api{path} HTTP/1.0\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n"
    writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
    assert b" 20" in await reader.readline()
    return reader, writer


async def converse(sayso, chat, wait):
    stream, writer = await call(sayso, "GET", f"/conversations/{chat}/events")
    await asyncio.sleep(wait)
    (await call(sayso, "POST", f"/conversations/{chat}/messages", '{"text": "Go."}'))[1].close()
    arrivals, began = [], None
    async for line in stream:
        if line.startswith(b"data: "):
            event, now = json.loads(line[6:]), time.time()
            if event["type"] == "delta":
                arrivals += [(float(token), now) for token in event["text"].split()]
                began = began or now
            elif event["type"] == "message" and event["message"]["role"] == "assistant":
                # The last tokens may come only with the stored message.
                last = event["message"]["text"].split()[len(arrivals) :]
                arrivals += [(float(token), now) for token in last]
            elif event["type"] == "run" and event["run"]["status"] not in ("queued", "running"):
                writer.close()
                assert (event["run"]["status"], len(arrivals)) == ("completed", TOKENS), event
                return arrivals, began
    raise AssertionError("a stream ended early")


async def main(sayso, chats):
    """They begin over ten seconds, and each lasts twenty."""
    print(f"Streaming {len(chats)} replies for half a minute ...")
    waits = (1 + 10 * number / len(chats) for number in range(len(chats)))
    results = await asyncio.gather(
        *(converse(sayso, *each) for each in zip(chats, waits, strict=True))
    )
    every = [arrival for arrivals, _ in results for arrival in arrivals]
    start = max(began for _, began in results)
    end = min(arrivals[-1][0] for arrivals, _ in results)
    print(f"{len(chats)} conversations, and no error. Added to a token:")
    report("from the first start to the last end", every)
    report(
        f"in the {end - start:.1f} s when all stream",
        [(sent, came) for sent, came in every if start <= sent <= end],
    )


def report(when, arrivals):
    cuts = statistics.quantiles([(came - sent) * 1000 for sent, came in arrivals], n=100)
    print(f"  {when}: median {cuts[49]:.0f} ms, 99th percentile {cuts[98]:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, quick_model("tokens") as url:
        model = SimpleNamespace(variables=lambda _: {"ANTHROPIC_BASE_URL": url})
        sayso = SubprocessServer(Path(root), model)
        sayso.command = COMMAND
        try:
            sayso.start().request("GET", "/")
            time.sleep(5)  # the model's SDK loads in the background
            asyncio.run(
                main(
                    sayso, [sayso.api("POST", "/conversations")["id"] for _ in range(CONVERSATIONS)]
                )
            )
        finally:
            sayso.stop()
