"""The client across outages, and the fixture that causes them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import waypost
from conftest import StartCluster, texts, wait_until
from waypost import Client, Message
from waypost.testing import Cluster, LabError


def test_sends_across_a_crash_are_stored_once(waypost_cluster: StartCluster) -> None:
    cluster = waypost_cluster("hq")
    cluster.create_queue("hq", "orders")
    client = cluster.client("hq")
    pending = [client.start_send("orders", str(number)) for number in range(5000)]
    cluster.crash("hq")
    pending.append(client.start_send("orders", "5000"))
    cluster.restart("hq")
    assert len({send.result().id for send in pending}) == 5001
    assert texts(client, "orders") == [str(number) for number in range(5001)]


def test_a_lease_ends_with_its_connection(waypost_cluster: StartCluster) -> None:
    cluster = waypost_cluster("hq")
    cluster.create_queue("hq", "orders")
    client = cluster.client("hq")
    client.send("orders", "order")
    with pytest.raises(waypost.Refused) as refusal, client.receive("orders", 0):
        cluster.crash("hq")
        cluster.restart("hq")
    assert refusal.value.code == "lease_lost"
    assert texts(client, "orders") == ["order"]


def test_a_consumer_waits_out_a_stopped_node_and_logs_it(
    waypost_cluster: StartCluster, caplog: pytest.LogCaptureFixture
) -> None:
    cluster = waypost_cluster("hq")
    cluster.create_queue("hq", "orders")
    stop = threading.Event()

    def handle(message: Message) -> None:
        stop.set()

    with Client(cluster.data("hq"), patience=0.1) as client, ThreadPoolExecutor(1) as thread:
        cluster.stop("hq")
        with pytest.raises((waypost.NotRunning, waypost.OutcomeUnknown)):
            client.send("elsewhere", "order")
        consuming = thread.submit(client.consume, "orders", handle, stop=stop)
        try:
            wait_until(lambda: "waiting to receive from orders" in caplog.text)
            cluster.restart("hq")
            cluster.client("hq").send("orders", "order")
            cluster.wait_for_messages("hq", "orders", 0)
        finally:
            stop.set()
        consuming.result()


def test_advancing_the_clock_ends_a_delay(waypost_cluster: StartCluster) -> None:
    cluster = waypost_cluster("hq")
    cluster.create_queue("hq", "orders")
    cluster.client("hq").send("orders", "later", delay=timedelta(hours=1))
    assert texts(cluster.client("hq"), "orders") == []
    cluster.advance(timedelta(hours=1, minutes=30))
    cluster.wait_for_messages("hq", "orders", 1)
    assert "orders" in cluster.report()


def test_a_cluster_names_mistakes_and_cleans_up() -> None:
    with pytest.raises(LabError, match="cannot find"):
        Cluster("hq", program="/no/such/waypost")
    with pytest.raises(LabError, match="did not start"):
        Cluster()
    with Cluster("hq") as cluster:
        with pytest.raises(LabError, match="shop"):
            cluster.cut("hq", "shop")
        with pytest.raises(LabError, match="only hq"):
            cluster.client("shop")
    assert not cluster.data("hq").exists()


def test_a_cluster_waits_for_a_queue_with_a_space_in_its_name(
    waypost_cluster: StartCluster,
) -> None:
    cluster = waypost_cluster("hq", "shop")
    cluster.create_queue("hq", "new orders")
    cluster.client("shop").send("net.msmq://hq/private/new%20orders", "40 crates")
    cluster.wait_for_messages("hq", "new orders", 1)
    assert texts(cluster.client("hq"), "new orders") == ["40 crates"]
