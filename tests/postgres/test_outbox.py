"""`waypost postgres outbox`."""

import re
import shutil
import signal

from databases import Database
from lab import LabTest, orders
from processes import wait_until


def insert(*bodies: str, to: str = "orders") -> str:
    values = ", ".join(f"('{to}', '{body}')" for body in bodies)
    return f"INSERT INTO outbox (destination, body) VALUES {values}"


class Rows(LabTest):
    def test_a_row_goes_to_an_address_or_a_group_with_its_properties(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        shop = self.lab.node("shop", hq)
        hq.run("group", "set", "tills", "hq", "shop")
        self.lab.outbox(hq, database)
        database.sql("""
            CREATE ROLE till; GRANT INSERT ON outbox TO till; SET ROLE till;
            INSERT INTO outbox (destination, machine_group, body) VALUES (' Orders ', 'tills', '');
            INSERT INTO outbox
              (destination, label, priority, content_type, correlation_id, reply_to, headers, body)
            VALUES ('net.msmq://shop/private/orders', 'l', 1, 'a/b', 'c', 're', '{"n": 1.10}', 'x')
        """)
        shop.wait_for_count("orders", 2)
        self.assertEqual((hq.bodies("orders"), shop.bodies("orders")), ([""], ["", "x"]))
        expected = {
            "label": "l",
            "priority": 1,
            "content_type": "a/b",
            "correlation_id": "c",
            "reply_to": "net.msmq://hq/private/re",
            "headers": {"n": "1.10"},
        }
        self.assertEqual({name: shop.peek("orders")[1][name] for name in expected}, expected)
        database.wait_for_count("outbox", 0)

    def test_rows_go_in_the_order_of_commits_and_a_slow_transaction_is_not_missed(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        outbox = self.lab.outbox(hq, database)
        outbox.kill()
        slowest, slow, fast = (database.session() for _ in range(3))
        slowest.run(f"BEGIN; {insert('slowest')}")
        slow.run(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {insert('slow 1', 'changed')}")
        fast.run(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {insert('fast 1', 'fast 2')}")
        slow.run(f"SAVEPOINT s; {insert('undone')}; ROLLBACK TO s; {insert('slow 3')}")
        fast.end("COMMIT")
        slow.end("UPDATE outbox SET body = 'slow 2' WHERE body = 'changed'; COMMIT")
        outbox.start()
        database.wait_for_count("outbox", 0)
        slowest.end("COMMIT")
        database.wait_for_count("outbox", 0)
        self.assertEqual(
            hq.bodies("orders"), ["fast 1", "fast 2", "slow 1", "slow 2", "slow 3", "slowest"]
        )

    def test_a_row_that_can_never_be_sent_is_set_aside_with_its_cause(self) -> None:
        hq = self.lab.node("hq", settings='max_message_size = "100 KiB"')
        database = self.database()
        self.lab.outbox(hq, database)
        causes = {
            "'net.msmq://hq/orders', NULL, NULL, NULL, ''": "public queue",
            "'orders;poison', NULL, NULL, NULL, ''": "subqueue",
            "'orders', repeat('x', 300), NULL, NULL, ''": "label is over",
            "'orders', NULL, 9, NULL, ''": "no priority 9",
            "'orders', NULL, NULL, '[]', ''": "no JSON object",
            "'orders', NULL, NULL, NULL, repeat('x', 200000)::bytea": "200000 bytes",
        }
        bad = "INSERT INTO outbox (destination, label, priority, headers, body) VALUES"
        rows = [f"{bad} ({row}); {insert(f'order {n}')}" for n, row in enumerate(causes)]
        database.sql(f"BEGIN; {'; '.join(rows)}; COMMIT")
        database.wait_for_count("outbox", 0)
        self.assertEqual(hq.bodies("orders"), orders(0, len(causes)))
        errors = database.sql("SELECT error FROM outbox_failed")
        self.assertEqual(len(errors), len(causes))
        for cause in causes.values():
            self.assertIn(cause, "\n".join(errors))

    def test_a_row_is_set_aside_even_if_its_text_or_its_cause_cannot_be_converted(self) -> None:
        hq = self.lab.node("hq")
        for encoding, destination, cause in [
            ("SQL_ASCII", r"caf\xe9", "invalid byte sequence"),
            ("WIN1252", r"caf\x81", "has no equivalent"),
            ("LATIN1", "net.msmq://hq/private/%E6%B3%A8;poison", "cannot send to ?;poison"),
        ]:
            with self.subTest(encoding):
                database = self.database(f"TEMPLATE template0 ENCODING '{encoding}'")
                self.lab.outbox(hq, database)
                rows = f"('orders', 'before'), (E'{destination}', ''), ('orders', 'after')"
                database.sql(f"INSERT INTO outbox (destination, body) VALUES {rows}")
                database.wait_for_count("outbox", 0)
                self.assertIn(cause, database.value("SELECT error FROM outbox_failed"))
        self.assertEqual(hq.bodies("orders"), ["before", "after"] * 3)

    def test_a_sent_row_that_the_table_keeps_is_not_sent_again(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        self.lab.outbox(hq, database)
        database.sql(f"""
            CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
            CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION keep();
            {insert("once")}
        """)
        hq.wait_for_status("keeps sent rows in outbox")
        database.sql("DROP TRIGGER keep ON outbox")
        database.wait_for_count("outbox", 0)
        self.assertEqual(hq.bodies("orders"), ["once"])

    def test_rows_for_a_missing_queue_wait_in_their_order_and_hold_up_no_others(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        self.lab.outbox(hq, database)
        rows = [f"{insert(body, to='later')}; {insert(body)}" for body in orders(0, 20)]
        database.sql(f"BEGIN; {'; '.join(rows)}; COMMIT")
        hq.wait_for_count("orders", 20)
        hq.wait_for_status('rows for "later" wait')
        hq.run("queue", "create", "later")
        database.wait_for_count("outbox", 0)
        self.assertEqual((hq.bodies("orders"), hq.bodies("later")), (orders(0, 20),) * 2)
        wait_until("the problem is gone", lambda: "rows for" not in hq.status())


class Outages(LabTest):
    def send_without_deleting(self, database: Database) -> None:
        """Leaves orders 0 to 9 sent, and in the table of an outbox that has been killed."""
        self.hq = self.lab.node("hq", settings='key_window = "1s"')
        self.bridge = self.lab.outbox(self.hq, database)
        self.bridge.kill()
        database.sql(insert(*orders(0, 10)))
        holder = database.session()
        holder.run("BEGIN; DO $$ BEGIN PERFORM FROM outbox FOR UPDATE; END $$")
        self.bridge.start()
        self.hq.wait_for_count("orders", 10)
        self.bridge.kill()
        holder.end("ROLLBACK")
        self.assertEqual(database.count("outbox"), 10)

    def test_sent_rows_are_not_sent_again_after_a_kill_of_bridge_and_node(self) -> None:
        database = self.database()
        self.send_without_deleting(database)
        self.hq.kill()
        self.hq.start()
        database.sql(insert("order 10"))
        self.bridge.start()
        database.wait_for_count("outbox", 0)
        self.assertEqual(self.hq.bodies("orders"), orders(0, 11))

    def test_a_copy_that_has_stalled_with_rows_in_hand_sends_none_of_them(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        stalled = self.lab.outbox(hq, database)
        # The bridge sets a bad row aside after it has read its batch, and is made to wait there.
        holder = database.session()
        holder.run("BEGIN; LOCK outbox_failed")
        database.sql(f"BEGIN; {insert('bad', to='a;b')}; {insert(*orders(0, 10))}; COMMIT")
        database.wait_for_blocked_bridge()
        stalled.signal(signal.SIGSTOP)
        holder.end("COMMIT")
        [marker_queue] = re.findall(r"postgres-outbox-\w+", hq.run("queue", "list"))
        hq.run("queue", "release", marker_queue)
        other = self.lab.outbox(hq, database)
        database.wait_for_count("outbox", 0)
        self.assertEqual(other.stop(), 0)
        stalled.signal(signal.SIGCONT)
        database.sql(insert("order 10"))
        database.wait_for_count("outbox", 0)
        self.assertEqual(hq.bodies("orders"), orders(0, 11))

    def test_new_rows_at_the_positions_of_sent_ones_are_not_taken_for_those(self) -> None:
        database = self.database()
        self.send_without_deleting(database)
        database.sql(f"TRUNCATE outbox RESTART IDENTITY; {insert(*orders(10, 20))}")
        self.bridge.start()
        database.wait_for_count("outbox", 0)
        self.assertEqual(self.hq.bodies("orders"), orders(0, 20))

    def test_a_restored_node_goes_on_without_flagging_new_rows(self) -> None:
        hq, database = self.lab.node("hq"), self.database()
        outbox = self.lab.outbox(hq, database)
        database.sql(insert("before"))
        database.wait_for_count("outbox", 0)
        self.assertEqual(outbox.stop(), 0)
        backup = str(self.lab.folder / "backup")
        hq.run("backup", backup)
        hq.kill()
        shutil.rmtree(hq.folder)
        hq.run("restore", backup)
        hq.start()
        outbox.start()
        database.sql(insert("after"))
        database.wait_for_count("outbox", 0)
        flags = [(it["body"], it.get("possibly_doubled", False)) for it in hq.peek("orders")]
        self.assertEqual(flags, [("before", True), ("after", False)])

    def test_a_copy_on_another_node_sends_nothing_until_the_outbox_is_moved_there(self) -> None:
        hq, other, database = self.lab.node("hq"), self.lab.node("other"), self.database()
        outbox = self.lab.outbox(hq, database)
        database.wait_for_count("outbox_bridge", 1)
        self.lab.outbox(other, database)
        other.wait_for_status("is sent by the node hq")
        database.sql(insert("first"))
        hq.wait_for_count("orders", 1)
        self.assertEqual(outbox.stop(), 0)
        database.sql(f"UPDATE outbox_bridge SET node = NULL, series = NULL; {insert('second')}")
        database.wait_for_count("outbox", 0)
        self.assertEqual((hq.bodies("orders"), other.bodies("orders")), (["first"], ["second"]))

    def test_no_row_is_sent_that_the_synchronous_standby_lacks(self) -> None:
        hq, (primary, standby) = self.lab.node("hq"), self.lab.replicated_pair()
        database = Database(primary)
        self.lab.outbox(hq, database, standby)
        database.sql(insert("replicated"))
        database.wait_for_count("outbox", 0)
        standby.kill()
        database.sql(f"SET synchronous_commit = local; {insert('lost with the primary')}")
        database.interrupt_wait_for_standby()
        primary.kill()
        standby.start()
        promoted = standby.promote()
        promoted.sql(insert("after the failover"))
        promoted.wait_for_count("outbox", 0)
        self.assertEqual(hq.bodies("orders"), ["replicated", "after the failover"])
