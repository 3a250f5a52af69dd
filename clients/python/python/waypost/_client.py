"""The blocking client."""

import threading
from collections.abc import Iterable
from typing import Self, Unpack

from ._connection import BaseClient
from ._consumer import Consumer, Handler
from ._jobs import require_callable
from ._native import Message, Send, Sent
from ._pending import PendingSend, all_sent, several
from ._received import Received
from ._relay import relay
from ._transaction import Transaction
from ._types import Body, Duration, Properties, QueueSettings
from ._waiting import blocking, clean_up_blocking


class Client(BaseClient):
    """A connection to the node on this machine. Threads can share it.

    It raises `NotRunning` at once if no node runs. Afterwards it reconnects by itself, and repeats
    its unanswered sends, which the node stores once.
    """

    def _created(self) -> None:
        self._connect_blocking()

    def send(self, address: str, body: Body, **properties: Unpack[Properties]) -> Sent:
        """Returns once the message is on the node's disk."""
        return self.start_send(address, body, **properties).result()

    def start_send(self, address: str, body: Body, **properties: Unpack[Properties]) -> PendingSend:
        """Queues the message behind all earlier sends. It waits only while 8 MiB is unconfirmed."""
        send, connection = Send(address, body, **properties), self._connected()
        if room := connection.room():
            blocking(room)
        return PendingSend(self, connection.send(send))

    def send_many(
        self, address: str, bodies: Iterable[Body], **properties: Unpack[Properties]
    ) -> list[Sent]:
        """Sends the bodies in order, with few syncs. Raises `NotAllSent` if any fails."""
        return all_sent(blocking(self._connected().send_many(address, several(bodies), properties)))

    def transaction(self) -> Transaction:
        """Begins a transaction. The node hears nothing of it until it is committed."""
        return Transaction(self)

    def receive(
        self, queue: str, wait: Duration | None = None, *, correlation_id: str | None = None
    ) -> Received:
        """Takes the first message, or the first with this correlation id.

        Raises `NoMessage` after `wait`. By default it waits without end.
        """
        found = blocking(self._connected().receive(queue, wait, correlation_id))
        return Received._of(self, queue, found)

    def peek(self, queue: str, limit: int = 100) -> list[Message]:
        """Shows the first messages, and leaves them in their queue."""
        return blocking(self._connected().peek(queue, limit))

    def consume(
        self,
        queue: str,
        handler: Handler,
        *,
        concurrency: int = 1,
        ordered: bool = False,
        until_idle: Duration | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """Calls `handler` for each message, until `stop` is set or the queue stays idle.

        A return completes the message, and an exception fails it. One handler runs on this thread,
        and several on threads of their own. With `ordered`, each group's messages are handled one
        after another.
        """
        require_callable(handler)
        relay.start()
        consumer = self._connected().consume(queue, concurrency, ordered, until_idle)
        Consumer(consumer, handler, stop).run(concurrency)

    def create_queue(self, name: str, **settings: Unpack[QueueSettings]) -> bool:
        """Returns whether it was created. A queue that exists is left as it is."""
        return blocking(self._begin_create_queue(name, settings))

    def flush(self) -> None:
        """Waits until every send and verdict so far has its result."""
        blocking(self._connected().flush())

    def close(self) -> None:
        """Finishes the sends and verdicts so far, and closes the connection."""
        if closing := self._begin_close():
            clean_up_blocking(closing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
