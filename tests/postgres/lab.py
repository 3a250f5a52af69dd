"""The servers, nodes and bridges of one test, which all end with it."""

import atexit
import contextlib
import functools
import itertools
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from databases import Database, Server
from nodes import Node
from processes import Process, wait_until

ORDERS = "net.msmq://hq/private/orders"
_numbers = itertools.count(1)


def orders(first: int, end: int) -> list[str]:
    return [f"order {number}" for number in range(first, end)]


class Lab(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        # The servers run as another user.
        self.folder.chmod(0o755)

    def print_logs(self) -> None:
        for log in sorted(self.folder.glob("*.log")):
            lines = log.read_text(errors="replace").splitlines()[-15:]
            print(*(f"{log.stem}: {line[:300]}" for line in lines), sep="\n", file=sys.stderr)

    def server(self, primary: Server | None = None) -> Server:
        server = Server(self.folder / f"server{next(_numbers)}", primary)
        self.callback(server.shut_down)
        server.start()
        return server

    def replicated_pair(self) -> tuple[Server, Server]:
        """A primary and its synchronous standby."""
        primary = self.server()
        standby = self.server(primary)
        primary.set("synchronous_standby_names", "standby")
        Database(primary).wait_for_count("pg_stat_replication WHERE sync_state = 'sync'", 1)
        return primary, standby

    def node(self, name: str, inviter: Node | None = None, settings: str = "") -> Node:
        """A running node with the queue `orders`."""
        node = Node(self.folder / name, settings + "\n[queues.orders]\n")
        self.callback(node.close)
        if inviter:
            node.take_invitation(inviter)
        node.start()
        return node

    def replace_disk(self, node: Node, inviter: Node) -> None:
        node.kill()
        shutil.rmtree(node.folder)
        node.take_invitation(inviter, "--replace")
        node.start()

    def bridge(self, node: Node, *arguments: str) -> Process:
        """It is not yet started."""
        log = self.folder / f"{node.name}-{arguments[0]}{next(_numbers)}.log"
        bridge = Process([*node.program, "postgres", *arguments], log)
        self.callback(bridge.kill)
        return bridge

    def inbox(self, node: Node, database: Database, *others: Server) -> Process:
        """Moves `orders` into the table `inbox`. The URL names `others` first."""
        return self._started(node, database, others, "inbox", "orders")

    def outbox(self, node: Node, database: Database, *others: Server) -> Process:
        """Sends the table `outbox`. The URL names `others` first."""
        return self._started(node, database, others, "outbox")

    def _started(
        self, node: Node, database: Database, others: tuple[Server, ...], *arguments: str
    ) -> Process:
        table, url = arguments[0], database.url(others=others)
        bridge = self.bridge(node, *arguments, "--url", url, "--table", table, "--create")
        bridge.start()
        wait_until(f"there is a table {table}", lambda: database.has_table(table))
        return bridge


@functools.cache
def shared_server() -> Server:
    """For the tests that leave their server alone."""
    lab = Lab()
    atexit.register(lab.close)
    return lab.server()


class LabTest(unittest.TestCase):
    def setUp(self) -> None:
        self.lab = self.enterContext(Lab())

    def database(self, options: str = "") -> Database:
        database = Database(shared_server(), f"test{next(_numbers)}")
        Database(database.server).sql(f"CREATE DATABASE {database.name} {options}")
        return database
