"""Long stories, at any size. Each raises an error unless every message is there once, in order."""

import argparse
import contextlib
import random
import signal
import time
import uuid
from collections import Counter

from databases import Database, Session, SqlError
from lab import ORDERS, Lab
from nodes import Node
from processes import Process, wait_until

NUMBER = "convert_from(body, 'UTF8')::bigint"
# The application at the far end: it takes the inbox's rows out, as they come.
CONSUME = f"""
    WITH taken AS (DELETE FROM inbox RETURNING *)
    INSERT INTO orders SELECT position, sender, {NUMBER} FROM taken"""
CREATE_ORDERS = "CREATE TABLE orders (position bigint, sender text, number bigint)"


def check_orders(database: Database, senders: int, each: int) -> None:
    """Each sender's orders must be 1, 2, 3 and so on, by their positions."""
    database.sql(CONSUME)
    ranked = """(SELECT number, row_number() OVER (PARTITION BY sender ORDER BY position) AS rank
                 FROM orders) AS ranked"""
    counts = database.sql("SELECT count(*) FROM orders GROUP BY sender")
    assert counts == [str(each)] * senders, f"the senders have {counts} orders"
    misplaced = database.count(f"{ranked} WHERE number <> rank")
    assert misplaced == 0, f"{misplaced} orders are out of place"


def produce(database: Database, through: int, step: int) -> Session:
    """Begins to insert the rows up to `through`, and keeps count in the same transactions."""
    session = database.session()
    session.begin(f"""DO $$ DECLARE done bigint; BEGIN LOOP
        SELECT rows INTO done FROM progress FOR UPDATE;
        EXIT WHEN done >= {through};
        INSERT INTO outbox (destination, body) SELECT '{ORDERS}', number::text::bytea
            FROM generate_series(done + 1, least(done + {step}, {through})) AS number;
        UPDATE progress SET rows = least(done + {step}, {through});
        COMMIT;
    END LOOP; END $$""")
    return session


def kills(lab: Lab, rows: int, count: int, seed: int) -> str:
    """Rows go from one database over two nodes to another, with two copies of each bridge."""
    chance = random.Random(seed)
    source, target = Database(lab.server()), Database(lab.server())
    hq = lab.node("hq")
    shop = lab.node("shop", hq)
    source.sql("CREATE TABLE progress AS SELECT 0::bigint AS rows")
    target.sql(CREATE_ORDERS)
    outboxes = [lab.outbox(shop, source) for _ in range(2)]
    inboxes = [lab.inbox(hq, target) for _ in range(2)]
    bridges = outboxes + inboxes
    victims: dict[str, list[Process]] = {
        "outbox": outboxes,
        "inbox": inboxes,
        "sending node": [shop],
        "receiving node": [hq],
        "source": [source.server],
        "target": [target.server],
    }

    def arrived() -> int:
        # A bridge exits if its node is down when it starts. This does what systemd would.
        for bridge in bridges:
            if not bridge.is_running():
                assert "panicked" not in bridge.output(), bridge.output()
                bridge.start()
        newest = f"SELECT {NUMBER} FROM inbox UNION ALL SELECT max(number) FROM orders"
        return int(target.sql(f"SELECT coalesce(max(n), 0) FROM ({newest}) AS it(n)")[0])

    def wait_for(number: int) -> None:
        wait_until(f"row {number} has arrived", lambda: arrived() >= number)

    target.sql("CREATE INDEX ON orders (number)")
    killed: Counter[str] = Counter()
    under_way = 0
    for kill in range(1, count + 1):
        through = rows * kill // count
        producer = produce(source, through, chance.choice([10, 100, 1000]))
        time.sleep(chance.uniform(0.02, 0.25))
        under_way += arrived() < through
        # Each kind of victim has its turn, in a random order.
        kind = chance.choice([kind for kind in victims if killed[kind] == (kill - 1) // 6])
        victim = chance.choice(victims[kind])
        victim.kill()
        killed[kind] += 1
        victim.start()
        with contextlib.suppress(SqlError):
            producer.end()
        produce(source, through, 1000).end()
        wait_for(through - rows // count // 2)
        target.sql(CONSUME)

    wait_for(rows)
    source.wait_for_count("outbox", 0)
    shop.wait_until_finished()
    check_orders(target, 1, rows)
    return (
        f"{rows} rows arrived once each and in order, through {count} kills, {under_way} of them "
        f"with rows under way: {dict(killed)}"
    )


def hubs(lab: Lab, shop_count: int, each: int) -> str:
    """Three hubs feed one database. Its primary is killed, and one hub loses its disk."""
    primary, standby = lab.replicated_pair()
    database = Database(primary)
    database.sql(CREATE_ORDERS)
    first = lab.node("hub1")
    all_hubs = [first, lab.node("hub2", first), lab.node("hub3", first)]
    inboxes = [lab.inbox(hub, database, standby) for hub in all_hubs]
    shops = [lab.node(f"shop{number}", first) for number in range(shop_count)]
    for number, shop in enumerate(shops):
        hub = all_hubs[number % 3]
        shop.run("peer", "set", hub.name, hub.address)
        shop.run("peer", "alias", "hq", hub.name)

    def send_fifth(fifth: int, senders: list[Node], *options: str) -> None:
        numbers = range(each * fifth // 5 + 1, each * (fifth + 1) // 5 + 1)
        for shop in senders:
            shop.send(ORDERS, [str(number) for number in numbers], *options)

    send_fifth(0, shops)
    send_fifth(1, shops[: shop_count // 2])
    primary.kill()
    send_fifth(1, shops[shop_count // 2 :])
    database = standby.promote()

    # The hub's shops are frozen while it stores a fifth, so they will send that again.
    lost, its_inbox, its_shops = all_hubs[1], inboxes[1], shops[1::3]
    its_inbox.kill()
    send_fifth(2, shops, "--wait-delivered", "60s")
    for shop in its_shops:
        shop.signal(signal.SIGSTOP)
    its_inbox.start()
    lost.wait_for_count("orders", 0)
    database.sql(CONSUME)
    lost.kill()
    its_inbox.kill()
    for shop in its_shops:
        shop.kill()
        shop.start()
    # A second loss takes the next fifth too, which no inbox has stored.
    lab.replace_disk(lost, first)
    send_fifth(3, shops, "--wait-delivered", "60s")
    lab.replace_disk(lost, first)
    send_fifth(4, shops, "--wait-delivered", "60s")
    at_hub = lost.count("orders")
    repeats = at_hub - len(its_shops) * (each - each * 3 // 5)
    assert repeats > 0, "nothing that was stored came again"
    its_inbox.start()

    for shop in shops:
        shop.wait_until_finished()
    check_orders(database, shop_count, each)
    return (
        f"{shop_count * each} orders of {shop_count} shops arrived once each and in order; "
        f"{repeats} came again after they were stored"
    )


def scattered(lab: Lab, count: int) -> str:
    """Times the inbox on messages that each need a record of their own, as if no two had the same
    sender. A commit's `id_seed` gives its message an id that is unrelated to all others."""
    hq, database = lab.node("hq"), Database(lab.server())
    database.sql(CREATE_ORDERS)
    for number in range(1, count + 1):
        hq.commit("orders", {"body": f"{number:256}"}, id_seed=str(uuid.uuid4()), express=True)
    began = time.monotonic()
    lab.inbox(hq, database)
    hq.wait_for_count("orders", 0)
    database.wait_for_count("inbox_memory", 0)
    seconds = time.monotonic() - began
    row_bytes = int(database.value("SELECT pg_total_relation_size('inbox')")) / count
    check_orders(database, 1, count)
    return f"{count / seconds:.0f} messages a second stored and forgotten; {row_bytes:.0f} B a row"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/postgres/run story")
    stories = parser.add_subparsers(required=True)
    story = stories.add_parser("kills", help=kills.__doc__)
    story.add_argument("--rows", type=int, default=1_000_000)
    story.add_argument("--kills", type=int, default=200)
    story.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    story.set_defaults(run=lambda lab, given: kills(lab, given.rows, given.kills, given.seed))
    story = stories.add_parser("hubs", help=hubs.__doc__)
    story.add_argument("--shops", type=int, default=30)
    story.add_argument("--orders", type=int, default=10_000, help="from each shop")
    story.set_defaults(run=lambda lab, given: hubs(lab, given.shops, given.orders))
    story = stories.add_parser("scattered", help=scattered.__doc__)
    story.add_argument("--messages", type=int, default=100_000)
    story.set_defaults(run=lambda lab, given: scattered(lab, given.messages))
    given = parser.parse_args()
    print({name: value for name, value in vars(given).items() if name != "run"}, flush=True)
    with Lab() as lab:
        try:
            print(given.run(lab, given))
        except Exception:
            lab.print_logs()
            raise


if __name__ == "__main__":
    main()
