"""What can go wrong, told apart by what became of the request."""

from ._native import Sent


class Error(Exception):
    """The base of the errors that a client raises."""


class Refused(Error):
    """The request was not carried out. `code` is a stable word, such as `queue_full`."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message, code)
        self.code = code

    def __str__(self) -> str:
        return str(self.args[0])


class NotRunning(Error, ConnectionError):
    """The node could not be reached, and nothing was stored."""


class OutcomeUnknown(Error):
    """The request may have been carried out. A message with a `key` can safely be sent again."""


class NoMessage(Error, TimeoutError):
    """No message came during the wait."""


class NotAllSent(Error):
    """Some sends of `send_many` failed. `results` has a `Sent` or an error for each body."""

    def __init__(self, results: list[Sent | Error]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        errors = [result for result in self.results if isinstance(result, Error)]
        return f"{len(errors)} of {len(self.results)} sends failed; the first: {errors[0]}"

    def __repr__(self) -> str:
        return f"NotAllSent({str(self)!r})"
