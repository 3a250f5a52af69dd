"""Messages that were received by hand, and that the program must settle."""

import contextlib
from collections.abc import Coroutine, Generator
from typing import Any, Self

from . import _native
from ._connection import BaseClient
from ._errors import Error, NoMessage
from ._native import Message
from ._verdicts import Verdict, as_utf8, describe, verdict_for
from ._waiting import awaiting, blocking


class HeldMessage(Message):
    """A message with its lease, which is renewed until the message is settled."""

    _client: BaseClient
    _lease: _native.Lease | None

    @classmethod
    def _of(
        cls, client: BaseClient, queue: str, found: tuple[Message, _native.Lease] | None
    ) -> Self:
        if found is None:
            raise NoMessage(f"no message came from {queue} during the wait")
        held = cls(found[0])
        held._client, held._lease = client, found[1]
        return held

    def _take_lease(self) -> _native.Lease:
        lease, self._lease = self._lease, None
        if lease is None:
            raise RuntimeError("the message is settled already, or part of a transaction")
        return lease

    def _settle(self, verdict: Verdict, error: object = "") -> "_native.Operation[object]":
        text = describe(error) if isinstance(error, BaseException) else as_utf8(str(error))
        return self._take_lease().settle(verdict, text)

    def _leases(self) -> list[_native.Lease]:
        return [self._take_lease()] if self._lease else []

    def _is_open(self) -> bool:
        return self._lease is not None and self._lease.is_open


def give_back(
    leases: list[_native.Lease], error: BaseException
) -> "_native.Operation[object] | None":
    """Queues the verdicts for an exception that ends a block.

    Returns what to wait for, so that the next receive finds these messages in their places. An
    interruption does not wait, since the node may be down.
    """
    verdict, text = verdict_for(error)
    settles = [lease.settle(verdict, text) for lease in leases if lease.is_open]
    return settles[-1] if settles and isinstance(error, Exception) else None


def give_back_blocking(leases: list[_native.Lease], error: BaseException) -> None:
    # The block's own exception matters more. Without a verdict, the message comes again anyway.
    with contextlib.suppress(Error):
        if settling := give_back(leases, error):
            blocking(settling)


async def give_back_awaiting(leases: list[_native.Lease], error: BaseException) -> None:
    with contextlib.suppress(Error):
        if settling := give_back(leases, error):
            await awaiting(settling)


class Received(HeldMessage):
    """As a `with` block, it is completed at the end and failed by an exception.

    Each verdict returns once it is on the node's disk.
    """

    def complete(self) -> None:
        """Done: removes the message."""
        blocking(self._settle("complete"))

    def release(self) -> None:
        """Not tried: puts the message back in its place, and charges no attempt."""
        blocking(self._settle("release"))

    def fail(self, error: object) -> None:
        """Tried and failed: the queue's retry policy decides."""
        blocking(self._settle("fail", error))

    def poison(self, error: object) -> None:
        """It can never succeed: moves it to `;poison`."""
        blocking(self._settle("poison", error))

    def reject(self, error: object) -> None:
        """Returns it to its sender as a dead letter."""
        blocking(self._settle("reject", error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            give_back_blocking(self._leases(), error)
        elif self._is_open():
            self.complete()


class AsyncReceived(HeldMessage):
    """`Received` for asyncio. A cancellation that ends its block releases it."""

    async def complete(self) -> None:
        await awaiting(self._settle("complete"))

    async def release(self) -> None:
        await awaiting(self._settle("release"))

    async def fail(self, error: object) -> None:
        await awaiting(self._settle("fail", error))

    async def poison(self, error: object) -> None:
        await awaiting(self._settle("poison", error))

    async def reject(self, error: object) -> None:
        await awaiting(self._settle("reject", error))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            await give_back_awaiting(self._leases(), error)
        elif self._is_open():
            await self.complete()


class Receiving(Coroutine[Any, Any, AsyncReceived]):
    """A coroutine that gives a message, and that can also head an `async with` block."""

    def __init__(self, receive: Coroutine[Any, Any, AsyncReceived]) -> None:
        self._receive = receive

    def send(self, value: Any) -> Any:
        return self._receive.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._receive.throw(*exception)

    def close(self) -> None:
        self._receive.close()

    def __await__(self) -> Generator[Any, None, AsyncReceived]:
        return self._receive.__await__()

    async def __aenter__(self) -> AsyncReceived:
        self._message = await self._receive
        return self._message

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._message.__aexit__(kind, error, traceback)
