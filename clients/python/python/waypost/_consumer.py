"""Runs a blocking handler for the jobs of the Rust consumer, which decides what may run when."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

from . import _jobs, _native
from ._native import Message
from ._waiting import blocking, clean_up_blocking

Handler: TypeAlias = Callable[[Message], _jobs.Sends]


class _Stopped(Exception):
    """Ends the wait for the next job."""


class Consumer:
    def __init__(
        self, consumer: _native.Consumer, handler: Handler, stop: threading.Event | None
    ) -> None:
        self._consumer = consumer
        self._handler = handler
        self._stop = stop or threading.Event()
        self._thread_errors: list[BaseException] = []

    def run(self, concurrency: int) -> None:
        try:
            if concurrency == 1:
                while work := self._next_job():
                    self._handle(*work)
            else:
                self._run_threads(concurrency)
        finally:
            clean_up_blocking(self._consumer.finish())

    def _next_job(self) -> tuple[Message, _native.Job] | None:
        try:
            self._check_stop()
            return blocking(self._consumer.next_job(), self._check_stop)
        except _Stopped:
            return None

    def _check_stop(self) -> None:
        if self._stop.is_set() or self._thread_errors:
            raise _Stopped

    def _handle(self, message: Message, job: _native.Job) -> None:
        """An exception that leaves this ends the consumer, which then releases the message."""
        try:
            result = self._handler(message)
        except Exception as error:
            _jobs.settle(job, message, error)
        else:
            _jobs.complete(job, result)

    def _run_threads(self, count: int) -> None:
        # The Rust consumer has at most `count` jobs open, so none waits here for a thread.
        jobs: SimpleQueue[tuple[Message, _native.Job] | None] = SimpleQueue()
        threads: list[threading.Thread] = []
        try:
            for number in range(count):
                name = f"waypost-handler-{number}"
                thread = threading.Thread(target=self._work, args=(jobs,), name=name, daemon=True)
                thread.start()
                threads.append(thread)
            while work := self._next_job():
                jobs.put(work)
        finally:
            self._consumer.stop()
            for _ in range(count):
                jobs.put(None)
            for thread in threads:
                thread.join()
        if self._thread_errors:
            raise self._thread_errors[0]

    def _work(self, jobs: SimpleQueue[tuple[Message, _native.Job] | None]) -> None:
        while work := jobs.get():
            try:
                self._handle(*work)
            except BaseException as error:
                self._thread_errors.append(error)
                self._consumer.stop()
