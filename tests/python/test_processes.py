"""Ctrl-C, the GIL, forks and the interpreter's exit."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import PATIENCE_SECONDS, StartCluster, StartProgram, command, texts, wait_until
from waypost import Client


def await_consumer(data: Path, queue: str) -> None:
    def waiting() -> object:
        return json.loads(command(data, "queue", "show", queue, "--json"))["waiting_consumers"]

    wait_until(waiting)


def assert_ends_quietly(process: subprocess.Popen[str], output: str = "") -> None:
    assert process.communicate(timeout=PATIENCE_SECONDS) == (output, "")
    assert process.returncode == 0


def next_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline().strip()


def interrupt(process: subprocess.Popen[str]) -> None:
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=PATIENCE_SECONDS)
    assert errors.endswith("KeyboardInterrupt\n")


IN_ASYNCIO = """
    async def main():
        async with waypost.AsyncClient() as client:
            await client.{}
    asyncio.run(main())
"""


@pytest.mark.parametrize(
    "source",
    [
        "waypost.Client().receive(queue)",
        "waypost.Client().consume(queue, print)",
        "waypost.Client().consume(queue, print, concurrency=4)",
        IN_ASYNCIO.format("receive(queue)"),
        IN_ASYNCIO.format("consume(queue, print)"),
    ],
)
def test_ctrl_c_ends_a_wait(data: Path, queue: str, program: StartProgram, source: str) -> None:
    process = program(source)
    await_consumer(data, queue)
    interrupt(process)


def test_ctrl_c_in_a_handler_charges_nothing(
    client: Client, queue: str, program: StartProgram
) -> None:
    client.send_many(queue, ["done", "interrupted", "fetched"])
    process = program("""
        def handle(message):
            if message.text == "interrupted":
                print("busy")
                while True:
                    time.sleep(0.01)
        waypost.Client().consume(queue, handle)
    """)
    assert next_line(process) == "busy"
    interrupt(process)
    assert [(it.text, it.attempts) for it in client.peek(queue)] == [
        ("interrupted", 0),
        ("fetched", 0),
    ]


def test_ctrl_c_does_not_wait_for_a_node_that_is_down(
    waypost_cluster: StartCluster, program: StartProgram
) -> None:
    cluster = waypost_cluster("hq")
    connect = f"({str(cluster.data('hq'))!r}, patience=3600)"
    sources = [
        f"""
        client = waypost.Client{connect}
        input("connected\\n")
        pending = client.start_send(queue, "order")
        print("sending")
        pending.result()
        """,
        f"""
        async def main():
            async with waypost.AsyncClient{connect} as client:
                input("connected\\n")
                pending = await client.start_send(queue, "order")
                print("sending")
                await pending
        asyncio.run(main())
        """,
    ]
    processes = [program(source) for source in sources]
    for process in processes:
        assert next_line(process) == "connected"
    cluster.stop("hq")
    for process in processes:
        print(file=process.stdin, flush=True)
        assert next_line(process) == "sending"
    with ThreadPoolExecutor() as threads:
        list(threads.map(interrupt, processes))


def test_a_signal_handler_can_stop_a_consumer(
    data: Path, queue: str, program: StartProgram
) -> None:
    process = program("""
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        waypost.Client().consume(queue, print, stop=stop)
    """)
    await_consumer(data, queue)
    process.terminate()
    assert_ends_quietly(process)


def test_other_threads_run_during_a_wait(data: Path, client: Client, queue: str) -> None:
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(client.receive, queue, PATIENCE_SECONDS)
        await_consumer(data, queue)
        client.send(queue, "order")
        with waiting.result() as order:
            assert order.text == "order"


def test_the_exit_finishes_sends(client: Client, queue: str, program: StartProgram) -> None:
    process = program("""
        client = waypost.Client()
        for number in range(5000):
            client.start_send(queue, str(number))
    """)
    assert_ends_quietly(process)
    assert texts(client, queue) == [str(number) for number in range(5000)]


def test_daemon_threads_do_not_trouble_the_exit(program: StartProgram) -> None:
    process = program("""
        client = waypost.Client()
        is_busy = threading.Event()
        def send():
            while True:
                client.send(queue, "order")
        for target in (
            send,
            lambda: client.receive(queue, correlation_id="never"),
            lambda: client.consume(queue, lambda message: is_busy.set()),
            lambda: client.consume(queue, lambda message: is_busy.set(), concurrency=4),
        ):
            threading.Thread(target=target, daemon=True).start()
        is_busy.wait()
    """)
    assert_ends_quietly(process)


def test_a_forked_child_connects_anew_and_leaves_the_parents_message(
    client: Client, queue: str, program: StartProgram
) -> None:
    client.send(queue, "held")
    process = program("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        async def send(text):
            async with waypost.AsyncClient() as client:
                await client.send(queue, text)
        asyncio.run(send("before"))
        client = waypost.Client()
        with client.receive(queue, 0) as held:
            if os.fork() == 0:
                client.send(queue, "child")
                asyncio.run(send("async child"))
                try:
                    held.fail("not mine")
                except RuntimeError as error:
                    print(error)
                sys.exit()
            assert os.wait()[1] == 0
        client.send(queue, "parent")
    """)
    assert_ends_quietly(process, "this was begun before a fork, so only the parent can end it\n")
    assert texts(client, queue) == ["before", "child", "async child", "parent"]
