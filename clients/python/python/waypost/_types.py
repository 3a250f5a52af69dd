"""The types of the arguments."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

Body: TypeAlias = bytes | bytearray | memoryview | str
"""Text is sent as UTF-8."""

Duration: TypeAlias = float | timedelta
"""A number is in seconds."""


class Properties(TypedDict, total=False):
    """What a sender can say about a message. `None` is the same as leaving one out."""

    label: str | None
    priority: int | None
    content_type: str | None
    headers: dict[str, str] | None
    correlation_id: str | None
    reply_to: str | None
    group: str | None
    key: str | None
    time_to_reach_queue: Duration | None
    time_to_be_received: Duration | None
    delay: Duration | None
    dead_letter_queue: str | None
    journal: bool | None
    admin_queue: str | None
    receipts: Sequence[Literal["arrived", "received", "not_arrived", "not_received"]] | None
    body_type: int | None
    app_specific: int | None
    extension: Body | None


class QueueSettings(TypedDict, total=False):
    """What can be set on a new queue."""

    label: str
    retries: int
    retry_cycles: int
    retry_delay: Duration
    on_error: Literal["move", "reject", "fault", "drop"]
    quota_bytes: int | None
    journal: bool
    journal_bytes: int | None
    journal_age: Duration | None
    ordered: bool
    allow_send: Sequence[str]
    allow_read: Sequence[str]
