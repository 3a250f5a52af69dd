"""RabbitMQ's shovel, in both directions. Run it as `tests/amqp/run shovel`.

It needs RabbitMQ 4's `rabbitmq-server` and `epmd` on the PATH.
"""

import json
import os
import socket
import subprocess
from contextlib import closing

from proton import ConnectionException, Message
from proton.utils import BlockingConnection, LinkDetached

from nodes import PATIENCE, NodeTest, wait_for

COUNT = 500


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def definitions(waypost):
    """The shovels are those of docs/amqp.md."""
    shovels = {
        "from-waypost": {
            "src-protocol": "amqp10",
            "src-uri": waypost,
            "src-address": "orders",
            "dest-protocol": "amqp091",
            "dest-uri": "amqp://",
            "dest-queue": "orders",
        },
        "to-waypost": {
            "src-protocol": "amqp091",
            "src-uri": "amqp://",
            "src-queue": "prices",
            "dest-protocol": "amqp10",
            "dest-uri": waypost,
            "dest-address": "net.msmq://shop/private/prices",
        },
    }
    everything = {"configure": ".*", "write": ".*", "read": ".*"}
    quorum = {"vhost": "/", "durable": True, "arguments": {"x-queue-type": "quorum"}}
    return {
        "vhosts": [{"name": "/"}],
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        "permissions": [{"user": "guest", "vhost": "/", **everything}],
        "queues": [{"name": name, "auto_delete": False, **quorum} for name in ("orders", "prices")],
        "parameters": [
            {"component": "shovel", "vhost": "/", "name": name, "value": value}
            for name, value in shovels.items()
        ],
    }


class ShovelTest(NodeTest):
    def start(self, *command, **environment):
        log = self.enterContext((self.folder / f"{command[0]}.log").open("w"))
        process = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

    def rabbitmq(self, node):
        port, epmd, home = free_port(), str(free_port()), self.folder
        waypost = f"amqp://shovel:{node.token}@127.0.0.1:{node.port}"
        (home / "definitions.json").write_text(json.dumps(definitions(waypost)))
        (home / "plugins").write_text("[rabbitmq_shovel].")
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            "definitions.import_backend = local_filesystem\n"
            f"definitions.local.path = {home}/definitions.json\n"
        )
        self.start("epmd", "-address", "127.0.0.1", "-port", epmd)
        self.start(
            "rabbitmq-server",
            HOME=str(home),
            ERL_EPMD_PORT=epmd,
            # The script then becomes the server, so that a kill reaches it.
            RUNNING_UNDER_SYSTEMD="true",
            RABBITMQ_NODENAME="shovel@localhost",
            RABBITMQ_DIST_PORT=str(free_port()),
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-start_epmd false",
            RABBITMQ_CONFIG_FILE=f"{home}/rabbitmq.conf",
            RABBITMQ_ENABLED_PLUGINS_FILE=f"{home}/plugins",
            RABBITMQ_MNESIA_BASE=f"{home}/rabbitmq",
            RABBITMQ_LOG_BASE=f"{home}/rabbitmq",
        )

        def connected():
            try:
                with socket.create_connection(("127.0.0.1", port)):
                    url = f"amqp://guest:guest@127.0.0.1:{port}"
                    return BlockingConnection(url, timeout=PATIENCE, allow_insecure_mechs=True)
            except (OSError, ConnectionException, LinkDetached):
                return None

        return self.enterContext(closing(wait_for(connected, patience=120)))

    def test_messages_go_both_ways_across_an_outage(self):
        shop, hq = self.pair()
        shop.run("queue", "create", "prices")
        orders = [f"order {number}" for number in range(COUNT)]
        (self.folder / "orders").write_text("\n".join(orders))
        shop.run(
            "send", "net.msmq://hq/private/orders", "--lines", "--file", self.folder / "orders"
        )
        rabbitmq = self.rabbitmq(hq)

        prices = [f"price {number}" for number in range(COUNT)]
        sender = rabbitmq.create_sender("/queues/prices")
        for price in prices:
            sender.send(Message(price.encode(), inferred=True, durable=True, properties={"a": "b"}))
        hq.start()

        receiver = rabbitmq.create_receiver("/queues/orders", credit=100)
        for order in orders:
            self.assertEqual(receiver.receive().body.decode(), order)
            receiver.accept()
        wait_for(lambda: len(shop.peek("prices")) >= COUNT and not hq.peek("orders"))
        self.assertEqual(shop.bodies("prices"), prices)
        self.assertEqual(shop.peek("prices")[0]["headers"]["a"], "b")
