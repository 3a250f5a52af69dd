"""Sends and completions that take effect together or not at all."""

from typing import Self, Unpack

from . import _native
from ._connection import BaseClient
from ._native import Send, Sent
from ._received import HeldMessage, give_back_awaiting, give_back_blocking
from ._types import Body, Properties
from ._verdicts import Unavailable
from ._waiting import awaiting, blocking


class BaseTransaction:
    sent: list[Sent]
    """After the commit, an entry for each send."""

    def __init__(self, client: BaseClient) -> None:
        self.sent = []
        self._client = client
        self._draft: _native.Transaction | None = client._connected().transaction()
        self._leases: list[_native.Lease] = []

    def send(self, address: str, body: Body, **properties: Unpack[Properties]) -> None:
        """Adds a send. The node hears of it at the commit."""
        self._open_draft().send(Send(address, body, **properties))

    def complete(self, message: HeldMessage) -> None:
        """Adds the removal of a received message, which only this transaction can then settle."""
        self._open_draft()
        if not isinstance(message, HeldMessage):
            raise TypeError("only a message from `receive` can join; a handler returns its sends")
        if message._client is not self._client:
            raise ValueError("the message was received by another client than the transaction's")
        self._leases.append(message._take_lease())

    def _open_draft(self) -> _native.Transaction:
        if self._draft is None:
            raise RuntimeError("the transaction has ended; begin another")
        return self._draft

    def _end(self) -> list[_native.Lease]:
        leases, self._leases, self._draft = self._leases, [], None
        return leases

    def _begin_commit(self) -> "_native.Operation[list[Sent]]":
        return self._open_draft().commit(self._end())


class Transaction(BaseTransaction):
    """As a `with` block, it commits at the end. An exception fails its received messages."""

    def commit(self) -> list[Sent]:
        """Returns once everything is on the node's disk. A refusal fails the received messages."""
        self.sent = blocking(self._begin_commit())
        return self.sent

    def abort(self) -> None:
        """Sends nothing, and puts the received messages back without charging an attempt."""
        give_back_blocking(self._end(), Unavailable())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            give_back_blocking(self._end(), error)
        elif self._draft:
            self.commit()


class AsyncTransaction(BaseTransaction):
    """`Transaction` for asyncio. A cancellation does not take back a commit that has begun."""

    async def commit(self) -> list[Sent]:
        self.sent = await awaiting(self._begin_commit())
        return self.sent

    async def abort(self) -> None:
        await give_back_awaiting(self._end(), Unavailable())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            await give_back_awaiting(self._end(), error)
        elif self._draft:
            await self.commit()
