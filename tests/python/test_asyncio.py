import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import pytest

import waypost
from conftest import texts
from waypost import AsyncClient, Client, Message

Scenario: TypeAlias = Callable[[AsyncClient], Awaitable[None]]
Run: TypeAlias = Callable[[Scenario], None]


@pytest.fixture
def run(data: Path) -> Iterator[Run]:
    """Runs a scenario. Each has a new event loop, and all share one client."""
    client = asyncio.run(AsyncClient(data).connect())

    async def play(scenario: Scenario) -> None:
        await scenario(client)

    yield lambda scenario: asyncio.run(play(scenario))
    asyncio.run(client.close())


async def cancel(task: asyncio.Task[object]) -> None:
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def test_sends_from_many_tasks_keep_their_order(client: Client, queue: str, run: Run) -> None:
    async def scenario(client: AsyncClient) -> None:
        await asyncio.gather(*(client.send(queue, str(number)) for number in range(500)))
        pending = await client.start_send(queue, "500")
        first, second = await asyncio.gather(
            asyncio.ensure_future(pending), asyncio.ensure_future(pending)
        )
        assert first.id == second.id
        await client.send_many(queue, ["501", "502"])

    run(scenario)
    assert texts(client, queue) == [str(number) for number in range(503)]


def test_receive_and_transaction_blocks(queue: str, run: Run) -> None:
    async def scenario(client: AsyncClient) -> None:
        waiting = asyncio.create_task(client.receive(queue))
        await client.send(queue, "order")
        await (await waiting).release()
        with pytest.raises(KeyError):
            async with client.receive(queue, wait=5):
                raise KeyError
        async with client.receive(queue, wait=5) as order, client.transaction() as transaction:
            assert order.attempts == 2
            transaction.complete(order)
            transaction.send(queue, "invoice")
        async with client.receive(queue, wait=5) as invoice:
            assert invoice.id == transaction.sent[0].id
        with pytest.raises(waypost.NoMessage):
            await client.receive(queue, wait=0)

    run(scenario)


def test_a_cancelled_receive_loses_and_charges_nothing(queue: str, run: Run) -> None:
    async def scenario(client: AsyncClient) -> None:
        await client.send(queue, "order")
        # The cancellations fall before, around and after the node's answer.
        for microseconds in range(0, 3000, 30):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(microseconds / 1e6), client.receive(queue):
                    await asyncio.Future()
        async with client.receive(queue, wait=30) as order:
            assert order.attempts == 1

    run(scenario)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_cancelled_consumer_releases_everything(queue: str, run: Run, concurrency: int) -> None:
    async def scenario(client: AsyncClient) -> None:
        await client.send_many(queue, map(str, range(20)))
        all_busy = asyncio.Barrier(concurrency + 1)

        async def handle(message: Message) -> None:
            await all_busy.wait()
            await asyncio.Future()

        consumer = asyncio.create_task(client.consume(queue, handle, concurrency=concurrency))
        await all_busy.wait()
        await cancel(consumer)
        for number in range(20):
            async with client.receive(queue, wait=0) as message:
                assert (message.text, message.attempts) == (str(number), 1)

    run(scenario)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_stop_lets_a_running_handler_finish(queue: str, run: Run, concurrency: int) -> None:
    async def scenario(client: AsyncClient) -> None:
        stop = asyncio.Event()

        async def handle(message: Message) -> waypost.Send:
            stop.set()
            await client.send(queue, "during")
            return waypost.Send(queue, "after")

        await client.send(queue, "order")
        await client.consume(queue, handle, concurrency=concurrency, stop=stop)
        assert [message.text for message in await client.peek(queue)] == ["during", "after"]

    run(scenario)


def test_a_cancellation_inside_a_handler_fails_only_its_message(queue: str, run: Run) -> None:
    attempts = []

    async def handle(message: Message) -> None:
        attempts.append(message.attempts)
        if message.attempts == 1:
            lookup: asyncio.Future[None] = asyncio.Future()
            lookup.cancel()
            await lookup

    async def scenario(client: AsyncClient) -> None:
        await client.send(queue, "order")
        await client.consume(queue, handle, until_idle=0)

    run(scenario)
    assert attempts == [1, 2]


def test_a_client_outlives_its_event_loop(queue: str, run: Run) -> None:
    async def leave_waiting(client: AsyncClient) -> None:
        tasks = [asyncio.create_task(client.receive(queue))]
        await client.create_queue(queue)
        assert not tasks[0].done()

    async def pass_one(client: AsyncClient) -> None:
        await client.send(queue, "order")
        async with client.receive(queue, wait=30) as order:
            assert order.attempts == 1

    run(leave_waiting)
    run(pass_one)
