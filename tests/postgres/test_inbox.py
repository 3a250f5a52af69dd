"""`waypost postgres inbox`."""

import hashlib
import random
import signal

from databases import Database
from lab import ORDERS, LabTest, orders
from nodes import Node
from processes import wait_until


class Rows(LabTest):
    def test_a_row_has_the_properties_and_the_application_is_notified(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        shop = self.lab.node("shop", hq)
        self.lab.inbox(hq, database)
        listener = database.session()
        listener.run("LISTEN inbox")
        properties = ["--label", "größer'; --", "--header", 'till="4"', "--priority", "5"]
        properties += ["--correlation-id", "c", "--content-type", "text/plain", "--reply-to", "re"]
        message_id = shop.run("send", ORDERS, "40 crates", *properties).strip()
        shop.wait_until_finished()
        times = "now() - sent_at < '5 min' AND sent_at <= arrived_at AND arrived_at <= stored_at"
        [row] = database.records(f"SELECT * FROM inbox WHERE {times}")
        self.assertEqual(
            {name: value for name, value in row.items() if not name.endswith("_at")},
            {
                "position": 1,
                "id": message_id,
                "sender": "shop",
                "node": "hq",
                "queue": "orders",
                "label": "größer'; --",
                "headers": {"till": '"4"'},
                "priority": 5,
                "correlation_id": "c",
                "content_type": "text/plain",
                "reply_to": "net.msmq://shop/private/re",
                "possibly_doubled": False,
                "body": "\\x" + b"40 crates".hex(),
            },
        )
        self.assertIn('notification "inbox"', " ".join(listener.end("SELECT")))
        database.wait_for_count("inbox_memory", 0)

    def test_any_body_and_any_text_are_stored(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        bodies = [b"", b"\0\xff\\.\n", random.randbytes(5_000_000), b"last"]
        for body in bodies:
            hq.run("send", "orders", given=body)
        message = {"body": "nul", "label": "a\0b", "headers": {"c\0": "\0d"}}
        hq.commit("orders", message)
        self.lab.inbox(hq, database)
        hq.wait_for_count("orders", 0)
        digests = database.sql("SELECT encode(sha256(body), 'hex') FROM inbox ORDER BY position")
        self.assertEqual(digests, [hashlib.sha256(body).hexdigest() for body in [*bodies, b"nul"]])
        self.assertEqual(
            database.records("SELECT label, headers FROM inbox WHERE body = 'nul'"),
            [{"label": "a\ufffdb", "headers": {"c\ufffd": "\ufffdd"}}],
        )
        database.wait_for_count("inbox_memory", 0)

    def test_a_message_that_the_table_refuses_is_poison_and_the_rest_keep_their_order(self) -> None:
        hq = self.lab.node("hq")
        database = self.database("TEMPLATE template0 ENCODING 'LATIN1'")
        inbox = self.lab.inbox(hq, database)
        inbox.kill()
        database.sql("ALTER TABLE inbox ADD CONSTRAINT no_thirteen CHECK (body <> 'order 13')")
        hq.send("orders", orders(0, 50))
        hq.run("send", "orders", "not in Latin-1", "--label", "注文")
        hq.send("orders", orders(50, 100))
        inbox.start()
        hq.wait_for_count("orders", 0)
        self.assertEqual(database.bodies(), orders(0, 13) + orders(14, 100))
        self.assertEqual(hq.bodies("orders;poison"), ["order 13", "not in Latin-1"])
        self.assertIn("no_thirteen", str(hq.peek("orders;poison")[0]))

    def test_a_message_that_a_trigger_refuses_in_any_way_is_poison(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        self.lab.inbox(hq, database)
        database.sql("""
            CREATE TABLE sales (number int PRIMARY KEY, crates int NOT NULL);
            INSERT INTO sales VALUES (1, 40);
            CREATE FUNCTION book() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                CASE NEW.body
                WHEN 'order 1' THEN INSERT INTO sales VALUES (1, 40);
                WHEN 'order 2' THEN INSERT INTO sales VALUES (2, NULL);
                WHEN 'order 3' THEN RAISE 'sold out';
                WHEN 'order 4' THEN RAISE check_violation;
                WHEN 'order 5' THEN RAISE 'sold out' USING ERRCODE = 'U0001';
                WHEN 'order 6' THEN ASSERT false;
                ELSE NULL;
                END CASE;
                RETURN NULL;
            END $$;
            CREATE TRIGGER book AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION book()
        """)
        hq.send("orders", orders(0, 8))
        hq.wait_for_count("orders", 0)
        self.assertEqual(database.bodies(), ["order 0", "order 7"])
        self.assertEqual(hq.bodies("orders;poison"), orders(1, 7))


class Outages(LabTest):
    def test_what_is_no_fault_of_a_message_charges_none_and_shows_in_the_status(self) -> None:
        hq, database = self.lab.node("hq"), Database(self.lab.server())
        self.lab.inbox(hq, database)
        database.sql("ALTER TABLE inbox ADD COLUMN shelf int NOT NULL")
        hq.send("orders", orders(0, 10))
        hq.wait_for_status('null value in column "shelf"')
        database.server.kill()
        hq.wait_for_status(f"cannot use PostgreSQL at 127.0.0.1:{database.server.port}")
        self.assertEqual([message["attempts"] for message in hq.peek("orders")], [0] * 10)
        database.server.start()
        database.sql("ALTER TABLE inbox DROP COLUMN shelf")
        hq.wait_for_count("orders", 0)
        self.assertEqual(database.bodies(), orders(0, 10))
        wait_until("the problem is gone", lambda: "PostgreSQL" not in hq.status())

    def test_a_copy_that_has_stalled_past_its_leases_stores_nothing(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        stalled = self.lab.inbox(hq, database)
        # The bridge is made to wait before its transaction has the inbox's lock.
        holder = database.session()
        key = f"{int.from_bytes(b'wayp')}, 'inbox'::regclass::oid::int"
        holder.run(f"DO $$ BEGIN PERFORM pg_advisory_lock({key}); END $$")
        hq.send("orders", orders(0, 10))
        database.wait_for_blocked_bridge()
        stalled.signal(signal.SIGSTOP)
        # This stands for another copy that has stored the messages, and forgotten them.
        hq.run("queue", "release", "orders")
        hq.run("receive", "orders", "--all")
        holder.end()
        stalled.signal(signal.SIGCONT)
        hq.run("send", "orders", "later")
        hq.wait_for_count("orders", 0)
        self.assertEqual(database.bodies(), ["later"])

    def test_nothing_is_settled_that_the_synchronous_standby_lacks(self) -> None:
        hq, (primary, standby) = self.lab.node("hq"), self.lab.replicated_pair()
        database = Database(primary)
        database.sql("ALTER DATABASE postgres SET synchronous_commit = local")
        self.lab.inbox(hq, database, standby)
        standby.kill()
        hq.send("orders", orders(0, 10), "--transaction")
        database.interrupt_wait_for_standby()
        self.assertEqual(database.count("inbox"), 10)
        database.interrupt_wait_for_standby()
        self.assertEqual(hq.count("orders"), 10)
        primary.kill()
        standby.start()
        promoted = standby.promote()
        hq.wait_for_count("orders", 0)
        self.assertEqual(promoted.bodies(), orders(0, 10))


class Repeats(LabTest):
    def store_unreported(self, shop: Node, hub: Node, database: Database) -> None:
        """Orders 0 to 9 are stored and deleted, unknown to the shop. The hub also has 10 to 19."""
        shop.run("peer", "set", hub.name, hub.address)
        shop.run("peer", "alias", "hq", hub.name)
        shop.send(ORDERS, orders(0, 10), "--wait-delivered", "60s")
        shop.send(ORDERS, orders(10, 20), "--wait-delivered", "60s", "--delay", "1h")
        shop.kill()
        inbox = self.lab.inbox(hub, database)
        hub.wait_for_count("orders", 0)
        self.assertEqual(inbox.stop(), 0)
        self.assertEqual(database.bodies(), orders(0, 10))
        database.sql("DELETE FROM inbox")

    def test_what_a_sender_sends_again_after_a_lost_disk_is_not_stored_again(self) -> None:
        root, database = self.lab.node("root"), self.database()
        hub, shop = self.lab.node("hub", root), self.lab.node("shop", root)
        self.store_unreported(shop, hub, database)
        self.lab.replace_disk(hub, root)
        shop.start()
        hub.wait_for_count("orders", 10)
        hub.wait_for_count("orders", 10, "delayed")
        hub.run("resend", "orders;delayed", "--all")
        self.lab.inbox(hub, database)
        shop.wait_until_finished()
        self.assertEqual(database.bodies(), orders(10, 20))

    def test_a_shop_is_moved_from_a_dead_hub_which_later_comes_back(self) -> None:
        new, database = self.lab.node("new"), self.database()
        old, shop = self.lab.node("old", new), self.lab.node("shop", new)
        self.store_unreported(shop, old, database)
        old.kill()
        shop.start()
        shop.send(ORDERS, orders(20, 30))
        shop.run("peer", "set", new.name, new.address)
        shop.move_from_dead_hub(old, new)
        shop.send(ORDERS, orders(30, 40))
        new.wait_for_count("orders", 30)
        self.assertEqual(new.bodies("orders"), orders(0, 10) + orders(20, 40))
        new.wait_for_count("orders", 10, "delayed")
        new.run("resend", "orders;delayed", "--all")
        inbox = self.lab.inbox(new, database)
        shop.wait_until_finished()
        database.wait_for_count("inbox_memory WHERE node = 'new' AND keep_until <= now()", 0)
        self.assertEqual(inbox.stop(), 0)

        old.start()
        old.run("resend", "orders;delayed", "--all")
        self.lab.inbox(old, database)
        old.wait_for_count("orders", 0)
        self.assertEqual(database.bodies(), orders(20, 40) + orders(10, 20))
