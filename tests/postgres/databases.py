"""PostgreSQL servers on loopback, reached through psql."""

import functools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from processes import PATIENCE, Process, free_port, wait_until

PROGRAMS = max(
    (program.parent for program in Path("/usr/lib/postgresql").glob("*/bin/postgres")),
    key=lambda folder: float(folder.parent.name),
)
# PostgreSQL refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None
BRIDGES = "pg_stat_activity WHERE application_name = 'waypost' AND datname = current_database()"


class SqlError(Exception):
    """What psql has printed about a statement that failed."""


def as_owner(*command: str | Path) -> None:
    subprocess.run(command, user=OWNER, cwd="/", check=True, capture_output=True, timeout=PATIENCE)


def owned_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, exist_ok=True)
    if OWNER:
        shutil.chown(path, OWNER)
    return path


@functools.cache
def empty_cluster() -> tempfile.TemporaryDirectory[str]:
    """Made once, since a copy is faster than initdb."""
    folder = tempfile.TemporaryDirectory()
    options = ["--no-sync", "--auth=trust", "--username=postgres", "--locale=C", "--encoding=UTF8"]
    as_owner(PROGRAMS / "initdb", *options, owned_folder(Path(folder.name)))
    return folder


class Server(Process):
    """With a `primary` it is that one's standby, named "standby"."""

    def __init__(self, folder: Path, primary: "Server | None" = None) -> None:
        self.folder = owned_folder(folder)
        self.port = free_port()
        if primary:
            source = f"host=127.0.0.1 port={primary.port} user=postgres application_name=standby"
            options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
            as_owner(PROGRAMS / "pg_basebackup", *options, "--dbname", source, "--pgdata", folder)
        else:
            as_owner("cp", "-aT", empty_cluster().name, folder)
        settings = [
            f"port={self.port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "dynamic_shared_memory_type=mmap",
            "recovery_init_sync_method=syncfs",
            "wal_retrieve_retry_interval=100ms",
            "wal_keep_size=1GB",
        ]
        command = [str(PROGRAMS / "postgres"), "-D", str(folder), *(f"--{it}" for it in settings)]
        super().__init__(command, folder.with_suffix(".log"), OWNER)

    def start(self) -> None:
        def is_ready() -> bool:
            # A start fails for as long as a process of the killed server is left.
            if not self.is_running():
                Process.start(self)
            ask = [str(PROGRAMS / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
            return subprocess.run(ask).returncode == 0

        wait_until(f"the server in {self.folder} is ready", is_ready)

    def shut_down(self) -> None:
        """Unlike a kill, this frees the server's shared memory."""
        if self.is_running():
            assert self.child is not None
            self.signal(signal.SIGCONT)
            self.child.send_signal(signal.SIGQUIT)
            self.wait()

    def set(self, name: str, value: str) -> None:
        database = Database(self)
        database.sql(f"ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf()")
        wait_until(f"{name} is set", lambda: database.value(f"SHOW {name}") == value)

    def promote(self) -> "Database":
        Database(self).sql("SELECT pg_promote()")
        return Database(self)


class Database:
    def __init__(self, server: Server, name: str = "postgres") -> None:
        self.server = server
        self.name = name

    def url(self, user: str = "postgres", others: tuple[Server, ...] = ()) -> str:
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in (*others, self.server))
        return f"postgresql://{user}@{hosts}/{self.name}"

    def session(self) -> "Session":
        return Session(self.url())

    def sql(self, statements: str) -> list[str]:
        """Runs the statements, and returns the rows that they print."""
        return self.session().end(statements)

    def value(self, query: str) -> str:
        [value] = self.sql(query)
        return value

    def count(self, rows: str) -> int:
        """`rows` is a table, and perhaps a WHERE clause."""
        return int(self.value(f"SELECT count(*) FROM {rows}"))

    def has_table(self, name: str) -> bool:
        return self.value(f"SELECT to_regclass('{name}') IS NOT NULL") == "t"

    def records(self, query: str) -> list[dict[str, Any]]:
        return [json.loads(row) for row in self.sql(f"SELECT to_jsonb(it) FROM ({query}) AS it")]

    def bodies(self, table: str = "inbox") -> list[str]:
        return self.sql(f"SELECT convert_from(body, 'UTF8') FROM {table} ORDER BY position")

    def wait_for_count(self, rows: str, count: int) -> None:
        wait_until(f"there are {count} of {rows}", lambda: self.count(rows) == count)

    def wait_for_blocked_bridge(self) -> None:
        self.wait_for_count(f"{BRIDGES} AND wait_event_type = 'Lock'", 1)

    def interrupt_wait_for_standby(self) -> None:
        """Ends a bridge's session once it waits for the standby. Its commit stays, unreplicated."""
        waiting = f"{BRIDGES} AND wait_event = 'SyncRep'"
        self.wait_for_count(waiting, 1)
        self.sql(f"SELECT pg_terminate_backend(pid, 60000) FROM {waiting}")


class Session:
    """One connection, in which a transaction can stay open."""

    def __init__(self, url: str) -> None:
        pipe = subprocess.PIPE
        command = [str(PROGRAMS / "psql"), "-qAtX", "-v", "ON_ERROR_STOP=1", url]
        self.psql = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    def begin(self, statements: str) -> None:
        """Does not wait for the statements."""
        assert self.psql.stdin is not None
        self.psql.stdin.write(f"{statements};\n")
        self.psql.stdin.flush()

    def run(self, statements: str) -> None:
        """Waits for statements that print nothing."""
        assert self.psql.stdout is not None
        self.begin(f"{statements}; SELECT 'done'")
        if self.psql.stdout.readline() != "done\n":
            raise SqlError(self.psql.communicate()[1])

    def end(self, statements: str = "") -> list[str]:
        output, errors = self.psql.communicate(f"{statements};\n", timeout=10 * PATIENCE)
        if self.psql.returncode != 0:
            raise SqlError(errors)
        return output.splitlines()
