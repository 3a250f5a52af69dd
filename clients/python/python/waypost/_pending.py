"""The results of sends."""

from collections.abc import Generator, Iterable, Mapping
from typing import Any, cast

from . import _native
from ._connection import BaseClient
from ._errors import Error, NotAllSent
from ._native import Sent
from ._types import Body
from ._waiting import awaiting, blocking


class PendingSend:
    """A send that is queued. Await it, or call `result`, to know whether it was stored."""

    __slots__ = ("_client", "_confirmation")

    def __init__(self, client: BaseClient, confirmation: _native.Confirmation) -> None:
        # Keeps the client open, so that the exit still waits for this send.
        self._client = client
        self._confirmation = confirmation

    def result(self) -> Sent:
        """Blocks until the message is on the node's disk."""
        return blocking(self._confirmation.outcome())

    def __await__(self) -> Generator[Any, None, Sent]:
        return awaiting(self._confirmation.outcome()).__await__()


def several(bodies: Iterable[Body]) -> Iterable[Body]:
    """Refuses a single body, which would be sent character by character, or key by key."""
    if isinstance(bodies, Mapping):
        raise TypeError("send_many would send only the keys of a mapping; give it a list of bodies")
    if isinstance(bodies, Body):
        raise TypeError("send_many takes several bodies; put this one in a list, or use send")
    return bodies


def all_sent(results: list[Sent | Error]) -> list[Sent]:
    for result in results:
        if isinstance(result, Error):
            raise NotAllSent(results) from result
    return cast(list[Sent], results)
