"""Each test runs with a blocking and with an async handler."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import pytest

import waypost
from conftest import PATIENCE_SECONDS, command, texts
from waypost import AsyncClient, Client, Message, Send

Consume: TypeAlias = Callable[..., None]
one_or_several = pytest.mark.parametrize("concurrency", [1, 4])


@pytest.fixture(params=["blocking", "asyncio"])
def consume(request: pytest.FixtureRequest, data: Path, client: Client, queue: str) -> Consume:
    """Consumes the queue until it is empty."""

    def blocking(handler: Callable[[Message], Any], **options: Any) -> None:
        client.consume(queue, handler, until_idle=0, **options)

    async def awaiting(handler: Callable[[Message], Any], **options: Any) -> None:
        async with AsyncClient(data) as client:
            in_thread = lambda message: asyncio.to_thread(handler, message)  # noqa: E731
            await client.consume(queue, in_thread, until_idle=0, **options)

    if request.param == "blocking":
        return blocking
    return lambda handler, **options: asyncio.run(awaiting(handler, **options))


def test_one_handler_keeps_the_order_through_a_failure(
    client: Client, queue: str, consume: Consume, caplog: pytest.LogCaptureFixture
) -> None:
    client.send_many(queue, map(str, range(300)))
    seen = []

    def handle(message: Message) -> None:
        if (message.text, message.attempts) == ("150", 1):
            raise OSError("no paper")
        seen.append((int(message.text), message.attempts))

    consume(handle)
    assert seen == [(number, 2 if number == 150 else 1) for number in range(300)]
    assert texts(client, queue) == []
    assert "OSError: no paper" in caplog.text


def test_groups_run_side_by_side_and_each_in_order(
    client: Client, queue: str, consume: Consume
) -> None:
    for number in range(50):
        for group in "abcd":
            client.start_send(queue, str(number), group=group)
    client.flush()
    all_four = threading.Barrier(4, timeout=PATIENCE_SECONDS)
    seen = defaultdict(list)

    def handle(message: Message) -> None:
        if message.text == "0":
            all_four.wait()
        if (message.text, message.attempts) == ("20", 1):
            raise OSError
        seen[message.group].append(int(message.text))

    consume(handle, concurrency=4, ordered=True)
    assert seen == {group: list(range(50)) for group in "abcd"}


@one_or_several
def test_returned_sends_commit_with_the_completion(
    client: Client, queue: str, consume: Consume, concurrency: int
) -> None:
    out = f"{queue}-out"
    client.create_queue(out)
    client.send_many(queue, ["one", "two", "refused"])

    def handle(message: Message) -> Send | list[Send]:
        if message.text == "one":
            return Send(out, "1")
        if message.attempts > 1:
            raise waypost.Poison("no queue")
        return [Send(out, "2"), Send(out if message.text == "two" else "missing", "3")]

    consume(handle, concurrency=concurrency)
    assert sorted(texts(client, out)) == ["1", "2", "3"]
    assert texts(client, f"{queue};poison") == ["refused"]


@one_or_several
def test_an_odd_result_ends_the_consumer_and_loses_nothing(
    client: Client, queue: str, consume: Consume, concurrency: int
) -> None:
    client.send_many(queue, ["a", "b"])
    with pytest.raises(TypeError, match="returned bool"):
        consume(lambda message: False, concurrency=concurrency)
    assert [(it.text, it.attempts) for it in client.peek(queue)] == [("a", 0), ("b", 0)]


@one_or_several
def test_an_outage_pauses_shows_why_and_charges_nothing(
    data: Path, client: Client, queue: str, consume: Consume, concurrency: int
) -> None:
    client.send_many(queue, ["a", "b", "c"])
    is_repaired = threading.Event()
    seen = []

    def handle(message: Message) -> None:
        if "the database is down" in command(data, "status"):
            is_repaired.set()
        if not is_repaired.is_set():
            raise waypost.Unavailable("the database is down")
        seen.append((message.text, message.attempts))

    consume(handle, concurrency=concurrency, ordered=True)
    assert seen == [("a", 1), ("b", 1), ("c", 1)]
    assert "the database is down" not in command(data, "status")


def test_an_exception_group_counts_as_its_members_if_they_agree(
    client: Client, queue: str, consume: Consume
) -> None:
    client.send(queue, "order")
    down = waypost.Unavailable("the database is down")
    raised: list[list[Exception]] = [
        [down, ExceptionGroup("inner", [down])],
        [down, KeyError("price")],
        [waypost.Poison("no price")],
    ]
    seen = []

    def handle(message: Message) -> None:
        seen.append((message.attempts, message.history))
        raise ExceptionGroup("tasks", raised.pop(0))

    consume(handle)
    assert seen == [(1, []), (1, []), (2, ["the database is down; KeyError: 'price'"])]
    assert texts(client, f"{queue};poison") == ["order"]


def test_an_async_consumer_refuses_an_event_that_blocks(data: Path, queue: str) -> None:
    wrong: Any = threading.Event()
    wrong.set()

    async def main() -> None:
        async with AsyncClient(data) as client:
            await client.consume(queue, lambda message: asyncio.sleep(0), stop=wrong)

    with pytest.raises(TypeError, match=r"asyncio\.Event"):
        asyncio.run(main())


@one_or_several
def test_stop_finishes_what_runs_and_releases_the_rest(
    client: Client, queue: str, concurrency: int
) -> None:
    client.send_many(queue, map(str, range(2000)))
    stop = threading.Event()
    seen: list[str] = []

    def handle(message: Message) -> None:
        if message.text == "100":
            stop.set()
        seen.append(message.text)

    client.consume(queue, handle, concurrency=concurrency, stop=stop)
    left = client.peek(queue, 2000)
    assert "100" in seen
    assert {message.attempts for message in left} == {0}
    assert sorted(map(int, seen + [message.text for message in left])) == list(range(2000))


def test_a_blocking_consumer_refuses_what_it_cannot_call(client: Client, queue: str) -> None:
    async def handle(message: Message) -> None:
        pass

    client.send(queue, "order")
    handlers: list[Any] = [handle, None, lambda: None, lambda self, message: None]
    for handler in handlers:
        with pytest.raises(TypeError, match="handler"):
            client.consume(queue, handler, until_idle=0)
    with pytest.raises(ValueError, match="concurrency"):
        client.consume(queue, print, concurrency=0)
    assert [message.attempts for message in client.peek(queue)] == [0]


@one_or_several
def test_a_missing_queue_ends_the_consumer(client: Client, concurrency: int) -> None:
    with pytest.raises(waypost.Refused, match="missing"):
        client.consume("missing", print, concurrency=concurrency)
