"""The two ways to wait for an operation. Both cancel it if the wait is interrupted."""

import threading
from collections.abc import Callable
from typing import TypeVar

from . import _native
from ._errors import Error
from ._relay import relay

T = TypeVar("T")

SLICE_MILLISECONDS = 100
"""A blocked thread returns to Python this often, which is when signal handlers run."""

exiting = threading.Event()
"""Set when the interpreter's exit begins to close the clients."""


def end_daemon_thread_at_exit() -> None:
    """Spares a daemon thread the traceback for a client that the exit has closed under it."""
    if exiting.is_set() and threading.current_thread().daemon:
        raise SystemExit


def blocking(operation: "_native.Operation[T]", meanwhile: Callable[[], None] | None = None) -> T:
    """Waits without the GIL, and calls `meanwhile` at least once in each slice."""
    try:
        while not operation.wait(SLICE_MILLISECONDS):
            if meanwhile:
                meanwhile()
        return operation.result()
    except Error:
        end_daemon_thread_at_exit()
        raise
    finally:
        operation.cancel()


async def awaiting(operation: "_native.Operation[T]") -> T:
    try:
        if not operation.is_done():
            await relay.until_done(operation)
        return operation.result()
    finally:
        operation.cancel()
