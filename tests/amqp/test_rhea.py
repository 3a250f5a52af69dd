"""rhea against real nodes."""

import json
import subprocess
from pathlib import Path

from nodes import PATIENCE, NodeTest, wait_for

CLIENT = Path(__file__).with_name("rhea_client.mjs")
# More than one grant of credit, and more than rhea's session window.
COUNT = 10_000


def rhea(node, verb, address):
    command = ["node", CLIENT, str(node.port), node.token, verb, address, str(COUNT)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=PATIENCE).stdout


class RheaTest(NodeTest):
    def test_accepted_messages_outlast_a_kill_and_an_outage(self):
        shop, hq = self.pair()
        rhea(shop, "send", "net.msmq://hq/private/orders")
        shop.kill()
        shop.start()
        received = rhea(hq.start(), "receive", "orders").splitlines()
        expected = [
            {"body": {"order": number}, "subject": "order", "properties": {"urgent": True}}
            for number in range(COUNT)
        ]
        self.assertEqual([json.loads(line) for line in received], expected)
        wait_for(lambda: hq.peek("orders") == [])
