"""Real nodes on loopback for the tests in this folder."""

import json
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from proton.utils import BlockingConnection

PATIENCE = 30


def wait_for(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition did not come true")
        time.sleep(0.05)
    return result


class Node:
    def __init__(self, test, name, settings=""):
        self.test = test
        self.name = name
        self.data = test.folder / name
        self.data.mkdir(mode=0o700)
        (self.data / "waypost.toml").write_text(settings)
        self.port = 0
        self.process = None
        test.addCleanup(self.kill)

    def command(self, *arguments):
        return [os.environ["WAYPOST"], "--data", str(self.data), *map(str, arguments)]

    def run(self, *arguments):
        done = subprocess.run(self.command(*arguments), capture_output=True, timeout=PATIENCE)
        self.test.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout.decode()

    def start(self, *arguments):
        if not self.port:
            arguments += ("--name", self.name, "--listen", "127.0.0.1:0")
        serve = self.command("serve", "--http", "off", "--amqp", f"127.0.0.1:{self.port}")
        self.process = subprocess.Popen(
            [*serve, "--log", "error", *map(str, arguments)], stdout=subprocess.PIPE, text=True
        )
        ready = self.process.stdout.readline()
        self.peer_address = re.search(r"listens on ([\d.:]+)", ready)[1]
        if not self.port:
            self.token = self.run("token", "create", "tests").strip()
        self.port = int(re.search(r"AMQP is on 127.0.0.1:(\d+)", ready)[1])
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def connect(self, token=None, scheme="amqp", **options):
        return BlockingConnection(
            f"{scheme}://127.0.0.1:{self.port}",
            timeout=PATIENCE,
            user="anyone",
            password=token or self.token,
            allowed_mechs="PLAIN",
            allow_insecure_mechs=True,
            **options,
        )

    def peek(self, queue):
        done = subprocess.run(self.command("peek", queue, "--all", "--json"), capture_output=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def bodies(self, queue):
        return [message["body"] for message in self.peek(queue)]

    def leased(self, queue):
        return json.loads(self.run("queue", "show", queue, "--json"))["leased"]

    def memory_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


class NodeTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def node(self, settings=""):
        """A running node with the queue `orders`."""
        node = Node(self, "shop", settings).start()
        node.run("queue", "create", "orders")
        return node

    def pair(self):
        """`shop` runs. `hq`, which has the queue `orders`, is switched off."""
        shop = Node(self, "shop").start()
        invitation = self.folder / "hq.invite"
        shop.run("invite", "hq", "--via", shop.peer_address, "--out", invitation)
        hq = Node(self, "hq").start("--invite", invitation)
        shop.run("peer", "set", "hq", hq.peer_address)
        hq.run("queue", "create", "orders")
        hq.kill()
        return shop, hq
