"""What both clients share: the connection, its life across a fork, and its end at the exit."""

import atexit
import json
import os
import sys
import weakref
from pathlib import Path
from typing import Any

from . import _native
from ._errors import NotRunning
from ._types import Duration, QueueSettings
from ._verdicts import as_utf8
from ._waiting import awaiting, blocking, clean_up_blocking, end_daemon_thread_at_exit, exiting

LONGEST_PROGRAM_NAME = 100


class BaseClient:
    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        *,
        patience: Duration = 30,
        in_order: bool = False,
        express: bool = False,
        program: str | None = None,
    ) -> None:
        """Names the node by its folder, which is by default that of the `waypost` command.

        Requests wait for up to `patience` for a node that has gone away. With `in_order`, all
        sends after a failed one are refused. `express` confirms before the sync. `program` is
        shown in the node's log and status.
        """
        folder = Path(_native.default_data() if data is None else data).absolute()
        name = as_utf8(program or _program_name())[:LONGEST_PROGRAM_NAME]
        self._arguments = (folder, name, patience, in_order, express)
        self._connection: _native.Client | None = None
        self._process_id = os.getpid()
        self._created()

    @property
    def machine(self) -> str:
        """The node's name."""
        return self._connected().machine

    def _created(self) -> None:
        """Lets a client connect in its constructor."""

    def _connect_blocking(self) -> _native.Client:
        return self._adopt(blocking(_native.connect(*self._arguments)))

    async def _connect_awaiting(self) -> None:
        if self._connection is None:
            self._adopt(await awaiting(_native.connect(*self._arguments)))

    def _adopt(self, connection: _native.Client) -> _native.Client:
        self._connection, self._process_id = connection, os.getpid()
        _open_clients.add(self)
        return connection

    def _connected(self) -> _native.Client:
        if self._connection is None:
            end_daemon_thread_at_exit()
            raise NotRunning("the client is closed, or has not connected yet")
        if self._process_id != os.getpid():
            # A fork has copied the parent's connection, so the child makes one of its own.
            return self._connect_blocking()
        return self._connection

    def _begin_close(self) -> "_native.Operation[object] | None":
        connection, self._connection = self._connection, None
        return connection.close() if connection and self._process_id == os.getpid() else None

    def _begin_create_queue(self, name: str, settings: QueueSettings) -> "_native.Operation[bool]":
        written = {key: _setting_as_json(key, value) for key, value in settings.items()}
        return self._connected().create_queue(name, json.dumps(written))


def _setting_as_json(key: str, value: Any) -> object:
    if key in ("retry_delay", "journal_age") and value is not None:
        return _native.duration_text(value)
    if key in ("allow_send", "allow_read"):
        return json.loads(_native.machines_json([value] if isinstance(value, str) else list(value)))
    return value


def _program_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.stem == "__main__" else script.stem
    return "python" if name in ("", "-", "-c", "-m") else name


_open_clients: weakref.WeakSet[BaseClient] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Sends and verdicts that nobody waited for must still reach the node."""
    exiting.set()
    for client in list(_open_clients):
        if closing := client._begin_close():
            clean_up_blocking(closing)
