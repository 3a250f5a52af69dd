"""Processes that a test starts, kills and starts again."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE = 90
_ports_given: set[int] = set()


def wait_until(what: str, condition: Callable[[], object], patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)


def free_port() -> int:
    """A port below those that the system hands out, so it stays free while its server is down."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


class Process:
    """A program whose output goes to the file `log`."""

    def __init__(self, command: list[str], log: Path, user: str | None = None) -> None:
        self.command = command
        self.log = log
        self.user = user
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("PG")}
        self.child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        assert not self.is_running()
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=self.environment,
                user=self.user,
            )

    def is_running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def signal(self, number: signal.Signals) -> None:
        """Signals the process, and then its children."""
        assert self.child is not None
        pid = self.child.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for each in [pid, *map(int, children)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, number)

    def kill(self) -> None:
        if self.is_running():
            # A frozen process starts no child that the kill could miss.
            self.signal(signal.SIGSTOP)
            self.signal(signal.SIGKILL)
            self.wait()

    def stop(self) -> int:
        """Asks it to end, and returns its exit status."""
        assert self.child is not None
        self.child.send_signal(signal.SIGINT)
        return self.wait()

    def wait(self) -> int:
        assert self.child is not None
        return self.child.wait(PATIENCE)

    def output(self) -> str:
        return self.log.read_text(errors="replace")
