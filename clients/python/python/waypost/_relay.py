"""The thread that wakes event loops and writes the log, since Rust's threads never call Python."""

import asyncio
import contextlib
import itertools
import logging
import os
import threading
from collections import defaultdict
from typing import Any

from . import _native

logger = logging.getLogger("waypost")


class Relay:
    """One for each process. Its thread starts when it is first needed."""

    def __init__(self) -> None:
        self._tokens = itertools.count()
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._is_running = False
        self._sleepers: dict[int, asyncio.Future[None]] = {}

    def start(self) -> None:
        with self._starting:
            if not self._is_running:
                threading.Thread(target=self._run, name="waypost-relay", daemon=True).start()
                self._is_running = True

    async def until_done(self, operation: "_native.Operation[Any]") -> None:
        self.start()
        loop, token = asyncio.get_running_loop(), next(self._tokens)
        try:
            while True:
                # Stored before the poll, because the wake-up may come at once.
                woken = self._sleepers[token] = loop.create_future()
                if operation.poll(token):
                    return
                await woken
        finally:
            self._sleepers.pop(token, None)

    def _run(self) -> None:
        while True:
            tokens, lines = _native.next_events()
            self._wake(tokens)
            for level, line in lines:
                logger.log(level, "%s", line)

    def _wake(self, tokens: list[int]) -> None:
        by_loop = defaultdict(list)
        for token in tokens:
            if sleeper := self._sleepers.pop(token, None):
                by_loop[sleeper.get_loop()].append(sleeper)
        for loop, sleepers in by_loop.items():
            # A loop that was closed has nobody left to wake.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(_resolve, sleepers)


def _resolve(sleepers: list[asyncio.Future[None]]) -> None:
    for sleeper in sleepers:
        if not sleeper.done():
            sleeper.set_result(None)


relay = Relay()
