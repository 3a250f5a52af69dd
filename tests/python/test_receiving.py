from pathlib import Path

import pytest

import waypost
from conftest import texts
from waypost import Client


def test_the_end_of_the_block_completes(client: Client, queue: str) -> None:
    client.send(queue, "order")
    with client.receive(queue, wait=5) as message:
        assert (message.body, message.attempts) == (b"order", 1)
    assert texts(client, queue) == []


def test_an_exception_fails_the_message_with_its_text(client: Client, queue: str) -> None:
    client.send_many(queue, ["first", "second"])
    with pytest.raises(ValueError, match="no such"), client.receive(queue, wait=5):
        raise ValueError("no such \udcff")
    with client.receive(queue, wait=0) as again:
        assert (again.text, again.attempts) == ("first", 2)
        assert again.history == ["ValueError: no such \\udcff"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, waypost.Unavailable])
def test_what_is_not_its_fault_is_not_charged(
    client: Client, queue: str, error: type[BaseException]
) -> None:
    client.send(queue, "order")
    with pytest.raises(error), client.receive(queue, wait=5):
        raise error
    with client.receive(queue, wait=30) as again:
        assert again.attempts == 1


def test_each_verdict_by_hand(client: Client, queue: str) -> None:
    client.create_queue(f"{queue}-dead")
    client.send_many(queue, ["bad", "unwanted", "good"], dead_letter_queue=f"{queue}-dead")
    client.receive(queue, 0).release()
    client.receive(queue, 0).fail("once")
    with client.receive(queue, 0) as bad:
        assert bad.attempts == 2
        bad.poison("never")
    client.receive(queue, 0).reject("not ours")
    good = client.receive(queue, 0)
    good.complete()
    with pytest.raises(RuntimeError, match="settled already"):
        good.release()
    assert (texts(client, queue), texts(client, f"{queue};poison")) == ([], ["bad"])
    with client.receive(f"{queue}-dead", 30) as dead:
        assert (dead.text, dead.reason) == ("unwanted", "receive_rejected")


def test_a_forgotten_message_comes_again(client: Client, queue: str) -> None:
    client.send(queue, "order")
    client.receive(queue, 0)
    with client.receive(queue, 30) as again:
        assert again.attempts == 2


def test_an_empty_wait_raises(client: Client, queue: str) -> None:
    with pytest.raises(waypost.NoMessage, match=queue):
        client.receive(queue, wait=0.05)


def test_a_reply_is_found_by_its_correlation_id(client: Client, queue: str) -> None:
    for request in "ab":
        client.send(queue, f"to {request}", correlation_id=request)
    with client.receive(queue, 0, correlation_id="b") as reply:
        assert reply.text == "to b"


def test_a_transaction_sends_and_completes_together(client: Client, queue: str) -> None:
    client.send(queue, "order")
    with client.transaction() as transaction:
        with client.receive(queue, 0) as order:
            transaction.complete(order)
        transaction.send(queue, "invoice")
        assert texts(client, queue) == ["order"]
    assert [(it.id, it.text) for it in client.peek(queue)] == [(transaction.sent[0].id, "invoice")]
    with pytest.raises(RuntimeError, match="has ended"):
        transaction.send(queue, "late")


def test_an_exception_or_a_refusal_undoes_a_transaction(client: Client, queue: str) -> None:
    client.send(queue, "order")
    with pytest.raises(KeyError), client.transaction() as transaction:
        transaction.complete(client.receive(queue, 0))
        transaction.send(queue, "invoice")
        raise KeyError("price")
    with pytest.raises(waypost.Refused), client.transaction() as transaction:
        transaction.complete(client.receive(queue, 0))
        transaction.send(queue, "invoice")
        transaction.send("missing", "copy")
    with client.receive(queue, 30) as order:
        assert (order.attempts, order.history[0]) == (3, "KeyError: 'price'")
    assert texts(client, queue) == []


def test_an_abort_charges_nothing(client: Client, queue: str) -> None:
    client.send(queue, "order")
    with client.transaction() as transaction:
        transaction.complete(client.receive(queue, 0))
        transaction.send(queue, "invoice")
        transaction.abort()
    assert [(it.text, it.attempts) for it in client.peek(queue)] == [("order", 0)]


def test_a_transaction_takes_no_other_clients_message(
    data: Path, client: Client, queue: str
) -> None:
    client.send(queue, "order")
    with (
        Client(data) as other,
        other.receive(queue, 0) as order,
        pytest.raises(ValueError, match="another client"),
    ):
        client.transaction().complete(order)


def test_peek_refuses_a_negative_limit(client: Client, queue: str) -> None:
    with pytest.raises(ValueError, match="limit must be 0 or more"):
        client.peek(queue, -1)
