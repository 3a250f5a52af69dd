"""Real nodes on loopback, with outages on demand. `waypost lab` runs them."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Self, Unpack
from urllib.parse import quote

from ._client import Client
from ._errors import Error
from ._native import duration_text
from ._types import Duration, QueueSettings

__all__ = ["Cluster", "LabError"]

QUIT_SECONDS = 30
"""How long the lab may take to end before it is killed."""


class LabError(Error):
    """The lab did not start, refused a command, or gave up a wait after 30 seconds."""


class Cluster:
    """Nodes that reach each other by name. `close` ends them, and deletes their folders.

    `program` is the `waypost` command. By default it is that in the variable `WAYPOST`, or else
    the one on the `PATH`.
    """

    def __init__(self, *names: str, program: str | os.PathLike[str] | None = None) -> None:
        wanted = os.fspath(program or os.environ.get("WAYPOST") or "waypost")
        found = shutil.which(wanted)
        if found is None:
            raise LabError(f"cannot find {wanted}; put waypost on the PATH, or name it in WAYPOST")
        self._program = found
        self._clients: dict[str, Client] = {}
        self._lab = subprocess.Popen(
            [found, "lab", "--json", "--", *names],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        try:
            introduction = self._lab.stdout.readline() if self._lab.stdout else ""
            if not introduction:
                raise LabError(f"`{found} lab` did not start; its error output says why")
            lab = json.loads(introduction)
        except BaseException:
            self.close()
            raise
        self._folder: str = lab["lab"]
        self._data = {name: Path(node["data"]) for name, node in lab["nodes"].items()}

    def data(self, node: str) -> Path:
        """The node's folder, for a client or for `WAYPOST_DATA`."""
        try:
            return self._data[node.strip().lower()]
        except KeyError:
            raise LabError(f"there is no node {node!r}, only {', '.join(self._data)}") from None

    def client(self, node: str) -> Client:
        """The node's client, which is closed with the cluster."""
        if node not in self._clients:
            self._clients[node] = Client(self.data(node))
        return self._clients[node]

    def create_queue(self, node: str, name: str, **settings: Unpack[QueueSettings]) -> None:
        self.client(node).create_queue(name, **settings)

    def stop(self, node: str) -> None:
        """Stops it cleanly."""
        self.tell(f"stop {node}")

    def crash(self, node: str) -> None:
        """Ends it as SIGKILL does."""
        self.tell(f"crash {node}")

    def restart(self, node: str) -> None:
        """Starts it on its folder again."""
        self.tell(f"restart {node}")

    def cut(self, a: str, b: str) -> None:
        """Lets nothing pass between the two, and tells neither."""
        self.tell(f"cut {a} {b}")

    def heal(self, a: str, b: str) -> None:
        """Makes the link perfect again."""
        self.tell(f"heal {a} {b}")

    def drop_next_ack(self, receiver: str, sender: str) -> None:
        """Breaks the link after the next messages are stored, before the sender hears of it."""
        self.tell(f"drop-ack {receiver} {sender}")

    def advance(self, time: Duration) -> None:
        """Lets time pass at once on every node: leases, delays and retries run out."""
        self.tell(f"advance {duration_text(time).replace(' ', '')}")

    def wait_for_delivery(self, node: str) -> None:
        """Waits until it has forwarded everything."""
        self.tell(f"wait {node}")

    def wait_for_messages(self, node: str, queue: str, count: int) -> None:
        """Waits until the queue holds exactly that many."""
        if len(queue.split()) > 1:
            # The lab splits its commands at spaces, and only this form of address can escape them.
            queue = f"net.msmq://localhost/private/{quote(queue.strip())}"
        self.tell(f"wait {node} {queue} {count}")

    def report(self) -> str:
        """Every node's queues, and what waits why."""
        return self.tell("status")

    def tell(self, command: str) -> str:
        """Gives any command of the lab, such as `loss hq shop 10%`, and returns its output."""
        # A process for each command lets one thread wait for what another brings about.
        arguments = [self._program, "lab", "--tell", self._folder, command]
        told = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=False)
        if told.returncode != 0:
            raise LabError(f"{command}: {told.stderr}{told.stdout}".strip())
        return told.stdout

    def close(self) -> None:
        with contextlib.ExitStack() as ending:
            ending.callback(self._end_lab)
            while self._clients:
                ending.enter_context(self._clients.popitem()[1])

    def _end_lab(self) -> None:
        if self._lab.returncode is None:
            try:
                self._lab.communicate("quit\n", QUIT_SECONDS)
            finally:
                self._lab.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
