"""Nodes on loopback, and the bridges beside them."""

import json
import os
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from processes import PATIENCE, Process, free_port, wait_until


class Node(Process):
    def __init__(self, folder: Path, settings: str = "") -> None:
        self.name = folder.name
        self.folder = folder
        self.address = f"127.0.0.1:{free_port()}"
        self.http_port = free_port()
        self.http: HTTPConnection | None = None
        self.token = ""
        self.program = [os.environ["WAYPOST"], "--data", str(folder)]
        self.settings = folder.with_suffix(".toml")
        self.settings.write_text(settings)
        serve = ["serve", "--name", self.name, "--listen", self.address, "--log", "warn"]
        serve += ["--http", f"127.0.0.1:{self.http_port}", "--config", str(self.settings)]
        super().__init__([*self.program, *serve], folder.with_suffix(".log"))

    def start(self) -> None:
        starts = self.output().count("listens on") if self.log.exists() else 0
        super().start()
        wait_until(
            f"{self.name} is ready",
            lambda: self.output().count("listens on") > starts or not self.is_running(),
        )
        assert self.is_running(), self.output()

    def take_invitation(self, inviter: "Node", *options: str) -> None:
        """The next start uses it."""
        file = self.folder.with_suffix(".invitation")
        file.unlink(missing_ok=True)
        inviter.run("invite", self.name, "--via", inviter.address, "--out", str(file), *options)
        if "--invite" not in self.command:
            self.command += ["--invite", str(file)]

    def run(self, *arguments: str, given: bytes = b"") -> str:
        command = [*self.program, *arguments]
        done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, f"{arguments}: {done.stderr.decode()}"
        return done.stdout.decode()

    def send(self, to: str, bodies: list[str], *options: str) -> None:
        self.run("send", to, "--lines", *options, given="\n".join(bodies).encode())

    def peek(self, queue: str) -> list[dict[str, Any]]:
        command = [*self.program, "peek", queue, "--all", "--json"]
        done = subprocess.run(command, capture_output=True, timeout=PATIENCE)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def bodies(self, queue: str) -> list[str]:
        return [message["body"] for message in self.peek(queue)]

    def count(self, queue: str, field: str = "messages") -> int:
        return int(json.loads(self.run("queue", "show", queue, "--json"))[field])

    def wait_for_count(self, queue: str, count: int, field: str = "messages") -> None:
        what = f"{queue} on {self.name} has {count} {field}"
        wait_until(what, lambda: self.count(queue, field) == count)

    def status(self) -> str:
        command = [*self.program, "status"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stdout

    def wait_for_status(self, text: str) -> None:
        wait_until(f"the status of {self.name} says {text!r}", lambda: text in self.status())

    def outgoing(self) -> tuple[int, int]:
        """How many messages wait for other machines, and how many are unfinished there."""
        lanes = json.loads(self.run("outgoing", "--all", "--json"))
        copies = [lane["copies"] for lane in lanes if lane.get("copies")]
        unfinished = sum(it["kept"] + it["unprotected"] for it in copies)
        return sum(lane["messages"] for lane in lanes), unfinished

    def wait_until_finished(self) -> None:
        what = f"all that {self.name} has sent is finished"
        wait_until(what, lambda: self.outgoing() == (0, 0))

    def commit(self, to: str, message: dict[str, Any], **options: object) -> None:
        """Sends over HTTP, which takes what a command line cannot."""
        if self.http is None:
            self.http = HTTPConnection("127.0.0.1", self.http_port, timeout=PATIENCE)
            self.token = self.run("token", "create", "tests").strip()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        body = json.dumps({"to": to, "messages": [message], **options})
        self.http.request("POST", "/v1/commits", body, headers)
        response = self.http.getresponse()
        answer = response.read()
        assert response.status == 200, answer

    def close(self) -> None:
        if self.http:
            self.http.close()
        self.kill()

    def move_from_dead_hub(self, old: "Node", new: "Node") -> None:
        """The steps of docs/several-hubs.md."""
        self.run("outgoing", "pause", new.name)
        self.run("peer", "alias", "hq", new.name)
        self.run("outgoing", "redirect", old.name, new.name)
        self.run("peer", "remove", old.name)
        self.run("peer", "alias", old.name, new.name)
        wait_until("the copies wait again", lambda: self.outgoing()[1] == 0)
        self.run("outgoing", "resume", new.name)
