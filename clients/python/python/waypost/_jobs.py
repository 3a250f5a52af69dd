"""Turns the outcome of a handler into the verdict of its job."""

import inspect
from collections.abc import Sequence
from typing import TypeAlias

from . import _native
from ._native import Message, Send
from ._relay import logger
from ._verdicts import verdict_for

Sends: TypeAlias = Send | Sequence[Send] | None
"""What a handler returns: the messages to send in one transaction with the completion."""


def complete(job: _native.Job, result: object) -> None:
    """Raises for any other result than `Sends`, since the handler may not have done its work."""
    sends = () if result is None else result if isinstance(result, list | tuple) else (result,)
    for send in sends:
        if inspect.iscoroutine(send):
            send.close()
            raise TypeError("the handler returned a coroutine; await it, with an AsyncClient")
        if not isinstance(send, Send):
            raise TypeError(
                f"the handler returned {type(send).__name__}; return None, a waypost.Send or a "
                "list of them, and raise an exception to fail the message"
            )
    job.complete(sends)


def settle(job: _native.Job, message: Message, error: Exception) -> None:
    verdict, text = verdict_for(error)
    job.settle(verdict, text)
    # The consumer itself logs an outage, once.
    if verdict != "unavailable":
        logger.warning(
            "the handler failed on message %s, at attempt %d",
            message.id,
            message.attempts,
            exc_info=error,
        )


def require_callable(handler: object) -> None:
    """Otherwise every message of the queue would fail, one after another."""
    if not callable(handler):
        raise TypeError(f"the handler must be a function, not {type(handler).__name__}")
    try:
        # A decorator may supply arguments, so only the outermost function counts.
        inspect.signature(handler, follow_wrapped=False).bind("message")
    except TypeError as error:
        raise TypeError(f"the handler must take one argument, the message: {error}") from None
    except ValueError:
        pass  # Some built-in functions do not tell their signature.
