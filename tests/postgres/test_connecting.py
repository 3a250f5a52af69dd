"""What both bridges do alike: logging in, TLS, and refusing wrong arguments."""

import signal

from databases import Database, as_owner
from lab import LabTest


class Connecting(LabTest):
    def setUp(self) -> None:
        super().setUp()
        self.hq = self.lab.node("hq")

    def refusal(self, *arguments: str, password: str | None = None) -> tuple[int, str]:
        bridge = self.lab.bridge(self.hq, *arguments)
        if password:
            bridge.environment["PGPASSWORD"] = password
        bridge.start()
        return bridge.wait(), bridge.output()

    def test_wrong_arguments_end_the_bridge_with_their_cause(self) -> None:
        database = self.database()
        database.sql("CREATE TABLE other (body text)")
        url = database.url()
        for arguments, status, cause in [
            (f"inbox orders --url {url} --table inbox", 1, "there is no table inbox; add --create"),
            (f"inbox missing --url {url} --table inbox --create", 1, "missing"),
            (f"inbox orders;poison --url {url} --table inbox", 1, "name a queue on this machine"),
            (f"outbox --url {url} --table other --create", 1, "has no column position"),
            (f"outbox --url {url}x --table outbox", 1, "does not exist"),
            (f"outbox --url {url} --table a;b", 2, "cannot use the table"),
            (f"outbox --url {url} --table t --password-file {self.lab.folder}/no", 1, "password"),
            (f"outbox --url {url}?sslmode=require --table t", 1, "does not support TLS"),
            ("outbox --url postgres://a:secret@127.0.0.1:x --table t", 2, "port"),
        ]:
            with self.subTest(arguments):
                ended, output = self.refusal(*arguments.split())
                self.assertEqual(ended, status, output)
                self.assertIn(cause, output)
                self.assertNotIn("secret", output)

    def test_it_logs_in_with_a_password_over_verified_tls(self) -> None:
        server = self.lab.server()
        database, folder = Database(server), server.folder
        new_key = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec"]
        new_key += ["-pkeyopt", "ec_paramgen_curve:P-256"]
        for name in ["authority", "stranger"]:
            files = ["-keyout", f"{folder}/{name}.key", "-out", f"{folder}/{name}.crt"]
            as_owner(*new_key, *files, "-subj", f"/CN={name}")
        files = ["-keyout", f"{folder}/server.key", "-out", f"{folder}/server.crt"]
        files += ["-CA", f"{folder}/authority.crt", "-CAkey", f"{folder}/authority.key"]
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        as_owner(*new_key, *files, *names, "-subj", "/CN=server")
        rules = ["hostssl all app 127.0.0.1/32 scram-sha-256", "host all postgres all trust"]
        (folder / "pg_hba.conf").write_text("\n".join(rules))
        database.sql("CREATE USER app PASSWORD 'top secret'; CREATE SCHEMA AUTHORIZATION app")
        server.set("ssl", "on")

        inbox = ["inbox", "orders", "--table", "App.Order", "--create", "--url"]
        url = f"{database.url('app')}?sslmode=verify-full&sslrootcert={folder}/authority.crt"
        for given, password, cause in [
            (url, None, "password missing"),
            (url, "wrong secret", "password authentication failed"),
            (url.replace("authority", "stranger"), "top secret", "with sslrootcert in the URL"),
        ]:
            status, output = self.refusal(*inbox, given, password=password)
            self.assertEqual(status, 1)
            self.assertIn(cause, output)
            self.assertNotIn("secret", output)

        file = self.lab.folder / "password"
        file.write_bytes(b"\xef\xbb\xbftop secret\r\n")
        from_file = self.lab.bridge(self.hq, *inbox, url, "--password-file", str(file))
        from_environment = self.lab.bridge(self.hq, *inbox[:-1])
        from_environment.environment |= {"PGPASSWORD": "top secret\r", "WAYPOST_POSTGRES_URL": url}
        for bridge in [from_file, from_environment]:
            self.hq.run("send", "orders", "40 crates")
            bridge.start()
            self.hq.wait_for_count("orders", 0)
            bridge.kill()
        self.assertEqual(database.bodies("app.order"), ["40 crates"] * 2)

    def test_a_frozen_server_is_passed_over(self) -> None:
        frozen, database = self.lab.server(), self.database()
        frozen.signal(signal.SIGSTOP)
        url = f"{database.url(others=(frozen,))}?connect_timeout=1"
        arguments = ["inbox", "orders", "--url", url, "--table", "inbox", "--create"]
        self.lab.bridge(self.hq, *arguments).start()
        self.hq.run("send", "orders", "40 crates")
        self.hq.wait_for_count("orders", 0)
        self.assertEqual(database.bodies(), ["40 crates"])
