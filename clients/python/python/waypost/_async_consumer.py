"""Runs an async handler for the jobs of the Rust consumer, which decides what may run when."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from . import _jobs, _native
from ._native import Message
from ._verdicts import describe
from ._waiting import awaiting, clean_up_awaiting

AsyncHandler: TypeAlias = Callable[[Message], Awaitable[_jobs.Sends]]


class AsyncConsumer:
    def __init__(
        self, consumer: _native.Consumer, handler: AsyncHandler, stop: asyncio.Event | None
    ) -> None:
        self._consumer = consumer
        self._handler = handler
        self._stop = stop or asyncio.Event()

    async def run(self, concurrency: int) -> None:
        watcher = asyncio.create_task(self._pass_on_stop())
        try:
            if concurrency == 1:
                while work := await self._next_job():
                    await self._handle(*work)
            else:
                await self._run_tasks()
        finally:
            watcher.cancel()
            await clean_up_awaiting(self._consumer.finish())

    async def _next_job(self) -> tuple[Message, _native.Job] | None:
        return None if self._stop.is_set() else await awaiting(self._consumer.next_job())

    async def _pass_on_stop(self) -> None:
        await self._stop.wait()
        self._consumer.stop()

    async def _run_tasks(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while work := await self._next_job():
                    tasks.create_task(self._handle(*work))
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _handle(self, message: Message, job: _native.Job) -> None:
        """An exception that leaves this ends the consumer, which then releases the message."""
        try:
            call = self._handler(message)
            result = await call if inspect.isawaitable(call) else call
        except Exception as error:
            _jobs.settle(job, message, error)
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                job.settle("release", "")
                raise
            # The handler awaited something that was cancelled, while the consumer goes on.
            job.settle("fail", describe(error))
        else:
            _jobs.complete(job, result)
