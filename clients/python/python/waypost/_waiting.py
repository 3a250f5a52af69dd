"""The two ways to wait for an operation. Both cancel it if the wait is interrupted."""

import asyncio
import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from . import _native
from ._errors import Error
from ._relay import relay

T = TypeVar("T")

SLICE_MILLISECONDS = 100
"""A blocked thread returns to Python this often, which is when signal handlers run."""

GRACE_SECONDS = 3
"""How long a clean-up waits for the node after Ctrl-C or a cancellation."""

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


def clean_up_blocking(operation: "_native.Operation[object]") -> None:
    """Like `blocking`, but an interrupted program does not wait long for a node that is down."""
    deadline = time.monotonic() + (GRACE_SECONDS if _is_interrupted() else math.inf)

    def check_deadline() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    with contextlib.suppress(TimeoutError):
        blocking(operation, check_deadline)


async def clean_up_awaiting(operation: "_native.Operation[object]") -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS if _is_interrupted() else None):
            await awaiting(operation)


def _is_interrupted() -> bool:
    error = getattr(sys, "last_value", None) if exiting.is_set() else sys.exception()
    return isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
