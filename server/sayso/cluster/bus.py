"""Broadcasts short messages to the other processes, with LISTEN and NOTIFY.

A message may be lost, so each only speeds up what a process would soon learn by polling.
"""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

import psycopg

from sayso.domain.values import new_id
from sayso.store.postgres import connection_parameters, first_line

log = logging.getLogger(__name__)

_PAYLOAD_BYTES = 7_500  # PostgreSQL's limit is 8,000.
_MAX_QUEUED = 10_000
_RECONNECT_SECONDS = 0.5


class Bus:
    """A best-effort broadcast. Each kind of message has at most one handler in a process."""

    def __init__(self, url: str) -> None:
        self._parameters = connection_parameters(url)
        self._sender = new_id("proc")
        self._handlers: dict[str, Callable[..., None]] = {}
        self._outbox = deque[str](maxlen=_MAX_QUEUED)
        self._has_messages = asyncio.Event()

    def on(self, kind: str, handler: Callable[..., None]) -> None:
        self._handlers[kind] = handler

    def send(self, kind: str, *arguments: str | int, to_self: bool = False) -> None:
        if to_self and (handler := self._handlers.get(kind)):
            handler(*arguments)
        self._outbox.append(json.dumps([kind, *arguments]))
        self._has_messages.set()

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._listen())
                    tasks.create_task(self._keep_sending())
            except* psycopg.Error as failed:
                log.debug("The bus is down: %s.", first_line(failed.exceptions[0]))
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        return await psycopg.AsyncConnection.connect(**self._parameters, autocommit=True)

    async def _listen(self) -> None:
        async with await self._connect() as connection:
            await connection.execute("LISTEN sayso")
            async for notice in connection.notifies():
                try:
                    self._dispatch(notice.payload)
                except Exception:
                    log.exception("A message from another process could not be handled.")

    def _dispatch(self, payload: str) -> None:
        sender, *messages = json.loads(payload)
        if sender == self._sender:
            return
        for kind, *arguments in messages:
            if handler := self._handlers.get(kind):
                handler(*arguments)

    async def _keep_sending(self) -> None:
        async with await self._connect() as connection:
            while True:
                await self._has_messages.wait()
                self._has_messages.clear()
                while self._outbox:
                    await connection.execute("SELECT pg_notify('sayso', %s)", [self._next_batch()])

    def _next_batch(self) -> str:
        batch = f'["{self._sender}",{self._outbox.popleft()}'
        while self._outbox and len(batch) + len(self._outbox[0]) < _PAYLOAD_BYTES:
            batch += f",{self._outbox.popleft()}"
        return f"{batch}]"
