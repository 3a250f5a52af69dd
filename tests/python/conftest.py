"""One node serves most tests, each with a queue of its own."""

import itertools
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

import pytest

import waypost
from waypost.testing import Cluster

PATIENCE_SECONDS = 30

StartCluster: TypeAlias = Callable[..., Cluster]
StartProgram: TypeAlias = Callable[[str], subprocess.Popen[str]]

_queue_numbers = itertools.count()


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def texts(client: waypost.Client, queue: str) -> list[str]:
    return [message.text for message in client.peek(queue, limit=100_000)]


def command(data: Path, *arguments: str) -> str:
    """The output of the `waypost` command, whatever its exit status."""
    line = [os.environ["WAYPOST"], "--data", str(data), *arguments]
    return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=False).stdout


@pytest.fixture(scope="session")
def data() -> Iterator[Path]:
    with Cluster("hq") as cluster:
        yield cluster.data("hq")


@pytest.fixture
def client(data: Path) -> Iterator[waypost.Client]:
    with waypost.Client(data) as client:
        yield client


@pytest.fixture
def queue(client: waypost.Client) -> str:
    name = f"queue-{next(_queue_numbers)}"
    assert client.create_queue(name)
    return name


@pytest.fixture
def program(data: Path, queue: str) -> Iterator[StartProgram]:
    """Runs source code in a process of its own, with `waypost` and `queue` defined."""
    with ExitStack() as processes:

        def start(source: str) -> subprocess.Popen[str]:
            # A shell starts its background jobs with Ctrl-C ignored.
            prelude = (
                "import asyncio, os, signal, sys, threading, time, waypost\n"
                "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
                f"queue = {queue!r}\n"
            )
            process = subprocess.Popen(
                [sys.executable, "-u", "-c", prelude + textwrap.dedent(source)],
                env={**os.environ, "WAYPOST_DATA": str(data)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.enter_context(process)
            processes.callback(process.kill)
            return process

        yield start
