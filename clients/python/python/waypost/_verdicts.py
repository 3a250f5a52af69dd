"""What an exception means for the message that was being handled."""

import traceback
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["complete", "release", "unavailable", "fail", "poison", "reject"]


class Unavailable(Exception):
    """Something that the handler needs is down.

    The message goes back uncharged, and a consumer pauses and shows the reason.
    """


class Poison(Exception):
    """The message can never succeed, so it moves to `;poison` at once."""


class Reject(Exception):
    """The message returns to its sender as a dead letter."""


def verdict_for(error: BaseException) -> tuple[Verdict, str]:
    """Returns the verdict, and the text that the node keeps with it."""
    match error:
        case Unavailable():
            return "unavailable", _reason(error)
        case Poison():
            return "poison", _reason(error)
        case Reject():
            return "reject", _reason(error)
        case ExceptionGroup(exceptions=members):
            # A `TaskGroup` in the handler wraps whatever its tasks raise.
            verdicts = [verdict_for(member) for member in members]
            texts = dict.fromkeys(text for _, text in verdicts)
            are_alike = len({verdict for verdict, _ in verdicts}) == 1
            return verdicts[0][0] if are_alike else "fail", "; ".join(texts)
        case Exception():
            return "fail", describe(error)
        case _:
            # Ctrl-C, `sys.exit` and a task's cancellation are not the message's fault.
            return "release", ""


def describe(error: BaseException) -> str:
    """The exception's type and text, as in the last line of a traceback."""
    return as_utf8("".join(traceback.format_exception_only(error)).strip())


def as_utf8(text: str) -> str:
    """Escapes the lone surrogates that an undecodable file name leaves in a string."""
    return text.encode(errors="backslashreplace").decode()


def _reason(error: Exception) -> str:
    return as_utf8(str(error)) or describe(error.__cause__ or error)
