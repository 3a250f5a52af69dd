"""Sends and receives messages through the Waypost node on this machine.

    with waypost.Client() as client:
        client.send("net.msmq://hq/private/orders", "40 crates")
        with client.receive("replies", wait=5) as reply:
            print(reply.text)

`AsyncClient` does the same for asyncio, and `waypost.testing` runs nodes for a test.
"""

from ._async_client import AsyncClient
from ._client import Client
from ._errors import Error, NoMessage, NotAllSent, NotRunning, OutcomeUnknown, Refused
from ._native import Message, Send, Sent, __version__
from ._pending import PendingSend
from ._received import AsyncReceived, Received
from ._transaction import AsyncTransaction, Transaction
from ._types import Body, Duration, Properties, QueueSettings
from ._verdicts import Poison, Reject, Unavailable

__all__ = [
    "AsyncClient",
    "AsyncReceived",
    "AsyncTransaction",
    "Body",
    "Client",
    "Duration",
    "Error",
    "Message",
    "NoMessage",
    "NotAllSent",
    "NotRunning",
    "OutcomeUnknown",
    "PendingSend",
    "Poison",
    "Properties",
    "QueueSettings",
    "Received",
    "Refused",
    "Reject",
    "Send",
    "Sent",
    "Transaction",
    "Unavailable",
    "__version__",
]
