"""Running uncap as a user does: as a process of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

UNCAP = (sys.executable, "-m", "uncap")


def wait_for(condition, seconds=480, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(pause)
    return result


class Running(subprocess.Popen):
    """`family` finds its processes even once they are orphans, by a variable that they inherit."""

    def __init__(self, command, log, **options):
        self.mark, self.log = uuid.uuid4().hex, log
        environment = os.environ | options.pop("env", {}) | {"UNCAP_TEST_MARK": self.mark, "SPT_NOENV": "1"}
        # A job that a shell put in the background ignores Ctrl-C, and so would its children.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        with log.open("w") as file:
            super().__init__(
                list(map(str, command)), stdout=file, stderr=file, env=environment, start_new_session=True, **options
            )

    def family(self):
        found = psutil.process_iter(["environ", "status"])
        return [
            p
            for p in found
            if (p.info["environ"] or {}).get("UNCAP_TEST_MARK") == self.mark and p.info["status"] != "zombie"
        ]

    def until(self, condition, pause=0.1):
        with self._telling():
            wait_for(lambda: condition() or self.poll() is not None, pause=pause)
        assert self.poll() is None, self.log.read_text()

    def wait(self, timeout=None):
        with self._telling():
            return super().wait(timeout)

    @contextlib.contextmanager
    def _telling(self):
        try:
            yield
        except (AssertionError, subprocess.TimeoutExpired) as error:
            error.add_note(f"Its log:\n{self.log.read_text()}")
            raise

    def listening(self):
        """The address of each socket at which its family takes connections."""
        ours = {process.pid for process in self.family()}
        sockets = [one for one in psutil.net_connections("tcp") if one.pid in ours and one.status == "LISTEN"]
        return [one.laddr.ip.removeprefix("::ffff:") for one in sockets]

    def await_last(self, seconds):
        """Fails if a process of its family outlives it."""
        wait_for(lambda: not self.family(), seconds, pause=0.5)

    def kill_family(self):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait()

    def __exit__(self, *_):
        self.kill_family()


def listens(host, port):
    with contextlib.suppress(OSError), socket.create_connection((host, port), 1):
        return True
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def is_ready(url):
    try:
        return httpx.get(f"{url}/readyz", trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@contextlib.contextmanager
def serving(log, *arguments, command=UNCAP, **options):
    port = free_port()
    with Running([*command, "serve", "--port", port, *arguments], log, **options) as server:
        server.url = f"http://127.0.0.1:{port}"
        server.until(lambda: "Serving " in log.read_text() and is_ready(server.url))
        yield server


@contextlib.contextmanager
def under_load(ask, clients=4):
    """Gives the list that the clients add their responses to."""
    responses, stop = [], threading.Event()

    def client():
        while not stop.wait(0.1):
            responses.append(ask())

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            wait_for(lambda: len(responses) > 8)
            yield responses
        finally:
            stop.set()
        for one in running:
            one.result()
