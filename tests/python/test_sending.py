import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pytest

import waypost
from conftest import StartCluster, texts, wait_until
from waypost import Body, Client


@pytest.mark.parametrize(
    "body", ["né", b"n\xc3\xa9", bytearray(b"n\xc3\xa9"), memoryview(b"n\xc3\xa9")]
)
def test_a_body_is_bytes_or_text(client: Client, queue: str, body: Body) -> None:
    sent = client.send(queue, body)
    [message] = client.peek(queue)
    assert (message.id, message.body, message.text) == (sent.id, b"n\xc3\xa9", "né")


def test_text_has_no_byte_order_mark_and_must_be_utf8(client: Client, queue: str) -> None:
    client.send_many(queue, ["\ufeffhello", b"\xff"])
    marked, binary = client.peek(queue)
    assert marked.text == "hello"
    with pytest.raises(UnicodeDecodeError):
        _ = binary.text


def test_properties_arrive(client: Client, queue: str) -> None:
    properties: waypost.Properties = {
        "label": "order",
        "priority": 7,
        "content_type": "text/plain",
        "headers": {"shop": "17"},
        "correlation_id": "request-1",
        "reply_to": "net.msmq://hq/private/replies",
        "group": "customer-4",
        "key": "order-9",
        "body_type": 8,
        "app_specific": 5,
        "extension": b"\x00\x01",
    }
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    client.send(queue, "", **properties)
    [message] = client.peek(queue)
    assert {name: getattr(message, name) for name in properties} == properties
    assert (message.sender, message.possibly_doubled, message.reason) == ("hq", False, None)
    assert abs(message.sent_at - before) < timedelta(minutes=1)
    assert message.sent_at <= message.arrived_at


def test_a_receipt_says_what_it_reports(client: Client, queue: str) -> None:
    client.create_queue(f"{queue}-receipts")
    sent = client.send(queue, "", admin_queue=f"{queue}-receipts", receipts=["arrived"])
    with client.receive(f"{queue}-receipts", wait=30) as receipt:
        assert (receipt.reason, receipt.correlation_id) == ("arrived", sent.id)


def test_a_key_stores_one_message(client: Client, queue: str) -> None:
    first, second = (client.send(queue, "once", key="order-1") for _ in range(2))
    assert (first.duplicate, second.duplicate, second.id) == (False, True, first.id)
    assert texts(client, queue) == ["once"]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"body": 5}, TypeError, "bytes or text as the body, not int"),
        ({"body": {"a": 1}}, TypeError, "not dict"),
        ({"lable": "x"}, TypeError, "no property `lable`"),
        ({"headers": {"a": 1}}, TypeError, "in the property `headers`"),
        ({"priority": 300}, waypost.Refused, "use 0 to 7"),
        ({"body_type": -1}, ValueError, "0 to 4294967295, not -1"),
        ({"delay": -1}, ValueError, "0 or more"),
        ({"delay": float("nan")}, ValueError, "0 or more"),
        ({"delay": "5s"}, TypeError, "seconds or a timedelta"),
        ({"receipts": ["read"]}, ValueError, "no receipt"),
        ({"label": "x" * 250}, waypost.Refused, "shorten it"),
        ({"address": ""}, waypost.Refused, "address"),
    ],
)
def test_a_bad_argument_is_named_and_sends_nothing(
    client: Client, queue: str, arguments: dict[str, Any], error: type[Exception], cause: str
) -> None:
    send: dict[str, Any] = {"address": queue, "body": "x", **arguments}
    with pytest.raises(error, match=cause):
        client.send(**send)
    assert texts(client, queue) == []


def test_a_refusal_has_a_code_and_can_pass_between_processes(client: Client) -> None:
    with pytest.raises(waypost.Refused, match="missing") as refusal:
        client.send("missing", "x")
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (copy.code, str(copy)) == ("queue_not_found", str(refusal.value))


def test_started_sends_are_stored_in_order(client: Client, queue: str) -> None:
    bodies = [str(number) for number in range(3000)]
    pending = [client.start_send(queue, body) for body in bodies]
    ids = [send.result().id for send in pending]
    assert [(it.id, it.text) for it in client.peek(queue, 5000)] == list(
        zip(ids, bodies, strict=True)
    )
    assert pending[0].result().id == ids[0]


def test_send_many_takes_more_than_may_be_unconfirmed(client: Client, queue: str) -> None:
    sent = client.send_many(queue, (bytes([n]) * 500_000 for n in range(40)), label="scan")
    assert [(it.id, it.body[0], it.label) for it in client.peek(queue)] == [
        (it.id, number, "scan") for number, it in enumerate(sent)
    ]


def test_send_many_says_which_were_refused(client: Client) -> None:
    client.create_queue("small", quota_bytes=10_000)
    with pytest.raises(waypost.NotAllSent, match="1 of 3 sends failed") as failure:
        client.send_many("small", ["a", "b" * 20_000, "c"])
    assert [type(it) for it in failure.value.results] == [
        waypost.Sent,
        waypost.Refused,
        waypost.Sent,
    ]
    assert texts(client, "small") == ["a", "c"]


@pytest.mark.parametrize("bodies", ["text", b"bytes", {"crates": 40}, ["good", None]])
def test_send_many_sends_none_of_bad_bodies(client: Client, queue: str, bodies: Any) -> None:
    with pytest.raises(TypeError):
        client.send_many(queue, bodies)
    assert texts(client, queue) == []


def test_an_in_order_client_stores_a_prefix(data: Path, client: Client, queue: str) -> None:
    with Client(data, in_order=True) as strict:
        sends = [strict.start_send(to, to) for to in (queue, "missing", queue)]
    with pytest.raises(waypost.Refused) as refusal:
        sends[2].result()
    assert refusal.value.code == "earlier_refused"
    assert texts(client, queue) == [queue]


def test_sends_behind_a_refused_one_do_not_get_its_cause(data: Path, client: Client) -> None:
    client.create_queue("narrow", quota_bytes=10_000)
    with Client(data, in_order=True) as strict, pytest.raises(waypost.NotAllSent) as failure:
        strict.send_many("narrow", ["a", "b" * 20_000, "c", "d"])
    codes = [getattr(result, "code", None) for result in failure.value.results]
    assert codes == [None, "queue_full", "earlier_refused", "earlier_refused"]


def test_threads_share_a_client(client: Client, queue: str) -> None:
    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(lambda number: client.send(queue, str(number)).id, range(200)))
    assert len(ids) == 200
    assert {message.id for message in client.peek(queue, 300)} == ids


def test_a_queue_is_created_once_and_with_known_settings(client: Client) -> None:
    assert client.create_queue("set", retry_delay=timedelta(hours=1.5), allow_send=["shop"])
    assert not client.create_queue("set")
    misspelt: Any = {"retrys": 1}
    with pytest.raises(waypost.Refused, match="retrys"):
        client.create_queue("unset", **misspelt)


def test_a_queue_can_be_opened_to_all_machines_or_to_some(waypost_cluster: StartCluster) -> None:
    cluster = waypost_cluster("hq", "shop")
    allowed = {"all": ["all"], "star": "*", "named": (" Shop",), "none": ["none"]}
    for name, machines in allowed.items():
        cluster.create_queue("hq", name, allow_send=machines)
        cluster.client("shop").send(f"net.msmq://hq/private/{name}", "order")
    for name in ("all", "star", "named"):
        cluster.wait_for_messages("hq", name, 1)
    wait_until(lambda: "may not send to queue none" in cluster.report())


def test_a_long_program_name_is_cut(data: Path) -> None:
    with Client(data, program="x" * 5000) as client:
        assert client.machine == "hq"


def test_without_a_node_or_after_close_nothing_waits(tmp_path: Path, client: Client) -> None:
    with pytest.raises(waypost.NotRunning, match="waypost serve"):
        Client(tmp_path)
    client.close()
    with pytest.raises(waypost.NotRunning, match="closed"):
        client.send("orders", "x")
