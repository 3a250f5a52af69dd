"""The client for asyncio."""

import asyncio
import inspect
from collections.abc import Iterable
from typing import Self, Unpack

from ._async_consumer import AsyncConsumer, AsyncHandler
from ._connection import BaseClient
from ._jobs import require_callable
from ._native import Message, Send, Sent
from ._pending import PendingSend, all_sent, several
from ._received import AsyncReceived, Receiving
from ._relay import relay
from ._transaction import AsyncTransaction
from ._types import Body, Duration, Properties, QueueSettings
from ._waiting import awaiting, clean_up_awaiting


class AsyncClient(BaseClient):
    """`Client` for asyncio. It connects in `async with`, or in `connect`."""

    async def connect(self) -> Self:
        """Raises `NotRunning` at once if no node runs."""
        await self._connect_awaiting()
        return self

    async def send(self, address: str, body: Body, **properties: Unpack[Properties]) -> Sent:
        """Returns once the message is on the node's disk. Cancelling may not take it back."""
        return await (await self.start_send(address, body, **properties))

    async def start_send(
        self, address: str, body: Body, **properties: Unpack[Properties]
    ) -> PendingSend:
        """Queues the message, and returns without waiting for its confirmation."""
        send, connection = Send(address, body, **properties), self._connected()
        if room := connection.room():
            await awaiting(room)
        return PendingSend(self, connection.send(send))

    async def send_many(
        self, address: str, bodies: Iterable[Body], **properties: Unpack[Properties]
    ) -> list[Sent]:
        """Sends the bodies in order, with few syncs. Raises `NotAllSent` if any fails."""
        sending = self._connected().send_many(address, several(bodies), properties)
        return all_sent(await awaiting(sending))

    def transaction(self) -> AsyncTransaction:
        """Begins a transaction. The node hears nothing of it until it is committed."""
        return AsyncTransaction(self)

    def receive(
        self, queue: str, wait: Duration | None = None, *, correlation_id: str | None = None
    ) -> Receiving:
        """Takes a message, for `await` or `async with`. Cancelling it loses and charges none."""

        async def receive() -> AsyncReceived:
            found = await awaiting(self._connected().receive(queue, wait, correlation_id))
            return AsyncReceived._of(self, queue, found)

        return Receiving(receive())

    async def peek(self, queue: str, limit: int = 100) -> list[Message]:
        """Shows the first messages, and leaves them in their queue."""
        return await awaiting(self._connected().peek(queue, limit))

    async def consume(
        self,
        queue: str,
        handler: AsyncHandler,
        *,
        concurrency: int = 1,
        ordered: bool = False,
        until_idle: Duration | None = None,
        stop: asyncio.Event | None = None,
    ) -> None:
        """Like `Client.consume`, with tasks in place of threads.

        `stop` lets running handlers finish. Cancelling cancels them, and releases their messages.
        """
        require_callable(handler)
        if stop is not None and not inspect.iscoroutinefunction(getattr(stop, "wait", None)):
            raise TypeError("stop must be an asyncio.Event; any other would block the event loop")
        relay.start()
        consumer = self._connected().consume(queue, concurrency, ordered, until_idle)
        await AsyncConsumer(consumer, handler, stop).run(concurrency)

    async def create_queue(self, name: str, **settings: Unpack[QueueSettings]) -> bool:
        """Returns whether it was created. A queue that exists is left as it is."""
        return await awaiting(self._begin_create_queue(name, settings))

    async def flush(self) -> None:
        """Waits until every send and verdict so far has its result."""
        await awaiting(self._connected().flush())

    async def close(self) -> None:
        """Finishes the sends and verdicts so far, and closes the connection."""
        if closing := self._begin_close():
            await clean_up_awaiting(closing)

    async def __aenter__(self) -> Self:
        return await self.connect()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
