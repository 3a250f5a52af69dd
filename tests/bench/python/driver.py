"""The benchmark's asyncio clients. Each prints a line once it is ready.

    LIBRARY send SERVER TARGET IN_FLIGHT    sends each line of standard input
    LIBRARY receive SERVER SOURCE           prints each body as a line, until SIGTERM

For `waypost`, SERVER is a node's folder. For `nats`, it is a URL, and SOURCE is STREAM.CONSUMER.
Both libraries run the same loops, so that only their own work differs.
"""

import asyncio
import contextlib
import signal
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

import nats

import waypost

READ_BYTES = 64 << 10
FETCH_MESSAGES = 1024
# A fetch that has found too few messages waits this long for more.
FETCH_SECONDS = 0.1


class Output:
    """Writes its lines whenever the event loop gets its turn."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []

    def add(self, line: bytes) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._write)
        self._lines.append(line)

    def _write(self) -> None:
        sys.stdout.buffer.write(b"\n".join([*self._lines, b""]))
        sys.stdout.buffer.flush()
        self._lines.clear()


async def input_lines() -> AsyncIterator[list[bytes]]:
    """Each list has the lines that came in one read."""
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    rest = b""
    while piece := await reader.read(READ_BYTES):
        *lines, rest = (rest + piece).split(b"\n")
        yield lines


async def send_input(
    start_send: Callable[[str, bytes], Awaitable[Awaitable[object]]], target: str, in_flight: int
) -> None:
    print("ready", flush=True)
    unconfirmed: deque[Awaitable[object]] = deque()
    async for lines in input_lines():
        for line in lines:
            unconfirmed.append(await start_send(target, line))
            if len(unconfirmed) == in_flight:
                await unconfirmed.popleft()
    for send in unconfirmed:
        await send


def begin_receiving() -> tuple[Output, asyncio.Event]:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    print("ready", flush=True)
    return Output(), stop


async def waypost_send(folder: str, address: str, in_flight: str) -> None:
    async with waypost.AsyncClient(folder) as client:
        await send_input(client.start_send, address, int(in_flight))


async def waypost_receive(folder: str, queue: str) -> None:
    async with waypost.AsyncClient(folder) as client:
        output, stop = begin_receiving()

        async def handle(message: waypost.Message) -> None:
            output.add(message.body)

        await client.consume(queue, handle, stop=stop)


async def nats_send(url: str, subject: str, in_flight: str) -> None:
    async with await nats.connect(url) as client:
        await send_input(client.jetstream().publish_async, subject, int(in_flight))


async def nats_receive(url: str, source: str) -> None:
    stream, consumer = source.split(".")
    async with await nats.connect(url) as client:
        subscription = await client.jetstream().pull_subscribe_bind(consumer, stream)
        output, stop = begin_receiving()
        last = None
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                for last in await subscription.fetch(FETCH_MESSAGES, FETCH_SECONDS):
                    output.add(last.data)
                    await last.ack()
        if last:
            # The answer to a repeated acknowledgment shows that the server has all of them.
            await client.request(last.reply, timeout=60)


COMMANDS: dict[tuple[str, str], Callable[..., Awaitable[None]]] = {
    ("waypost", "send"): waypost_send,
    ("waypost", "receive"): waypost_receive,
    ("nats", "send"): nats_send,
    ("nats", "receive"): nats_receive,
}


async def main(library: str, command: str, *arguments: str) -> None:
    await COMMANDS[library, command](*arguments)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
