"""Ray nodes that have a network stack and disks of their own, inside a closed network."""

import contextlib
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import psutil
import yaml

from processes import Running, wait_for
from stores import BEHIND, GCS_PORT, S3_KEYS, S3_PORT

ROOT = Path(__file__).resolve().parents[1]
BRIDGE = "10.77.0.1"
PROGRAMS = Path(sys.executable).parent
ENVIRONMENT = S3_KEYS | {
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": f"http://{BRIDGE}:{S3_PORT}",
    "AWS_EC2_METADATA_DISABLED": "true",
    # Not through the relay, a thread of this process: pyarrow holds Python's lock while it drops a download.
    "CLOUD_STORAGE_EMULATOR_ENDPOINT": f"http://127.0.0.1:{GCS_PORT + BEHIND}",
    "GCE_METADATA_ROOT": "127.0.0.1:9",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
}
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "test-token"}


def shell(script, *prefix):
    subprocess.run([*map(str, prefix), "sh", "-ec", script], check=True)


def open_network():
    links = json.loads(subprocess.check_output(["ip", "-json", "link"]))
    assert not any("UP" in link["flags"] for link in links), "run these tests with scripts/test-cluster"
    shell(f"ip link set lo up; ip link add hub type bridge; ip addr add {BRIDGE}/24 dev hub; ip link set hub up")


class Node(contextlib.ExitStack):
    """It sees the installed software, its own /mnt, and none of the tests' files but the copies that it is `given`."""

    def __init__(self, number, given, hidden, logs):
        super().__init__()
        self.address, self.logs = f"10.77.0.{number}", logs
        self._holder = self.enter_context(Running(["unshare", "--net", "--mount", "sleep", "inf"], logs / "holder"))
        wait_for(lambda: Path(f"/proc/{self._holder.pid}/comm").read_text() == "sleep\n")
        self.inside = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
        self.disk = Path(f"/proc/{self._holder.pid}/root/mnt")
        shell(
            f"ip link add to{number} type veth peer eth0 netns {self._holder.pid}; ip link set to{number} master hub up"
        )
        copies = "".join(f"cp -r '{source}' /mnt/{name};" for name, source in given.items())
        shell(
            f"ip link set lo up; ip addr add {self.address}/24 dev eth0; ip link set eth0 up;"
            f"mount -t tmpfs none /mnt; mount -t tmpfs none /dev/shm; {copies}"
            f"echo '{{}}' > /mnt/ray_bootstrap_config.yaml; mount -t tmpfs none '{hidden}'",
            *self.inside,
        )
        self.environment = TOKEN | dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), "/mnt")
        self.environment |= {"PYTHONUNBUFFERED": "1", "CLOUD_STORAGE_EMULATOR_ENDPOINT": f"http://{BRIDGE}:{GCS_PORT}"}

    def run(self, *command):
        return Running([*self.inside, *command], self.logs / uuid.uuid4().hex, env=self.environment)

    def start_ray(self, *options, cpus=1):
        command = ["ray", "start", "--block", f"--node-ip-address={self.address}", f"--num-cpus={cpus}", *options]
        self.ray = self.enter_context(self.run(*command, "--object-store-memory=200000000"))
        self.ray.until(lambda: "Ray runtime started" in self.ray.log.read_text())

    def start_head(self, *options, cpus=1):
        self.start_ray("--head", f"--dashboard-host={self.address}", "--disable-usage-stats", *options, cpus=cpus)
        self.dashboard = f"http://{self.address}:8265"

    def submit(self, *command, environment=ROOT / "cluster" / "job.yaml"):
        """To a head, from outside."""
        options = ["--address", self.dashboard, "--runtime-env", environment]
        log = self.logs / uuid.uuid4().hex
        return Running(["ray", "job", "submit", *options, "--", *command], log, env=TOKEN, cwd=ROOT)

    def ask(self, path):
        """Of a head's dashboard."""
        answer = httpx.get(self.dashboard + path, headers={"Authorization": "Bearer test-token"}, timeout=120)
        return answer.raise_for_status().json()

    @contextlib.contextmanager
    def serving(self, config):
        (file := self.logs / "serve.yaml").write_text(yaml.safe_dump(config))
        ended(Running(["serve", "deploy", file, "--address", self.dashboard], self.logs / "serve", env=TOKEN))
        yield
        ended(Running(["serve", "shutdown", "--yes", "--address", self.dashboard], self.logs / "serve", env=TOKEN))

    def processes(self, title):
        found = []
        for process in self.ray.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] if title in " ".join(process.cmdline()) else []
        return found

    @contextlib.contextmanager
    def without(self, folder):
        shell(f"mount -t tmpfs none '{folder}'", *self.inside)
        try:
            yield
        finally:
            shell(f"umount --lazy '{folder}'", *self.inside)


def ended(job, succeeds=True):
    with job:
        assert (job.wait(900) == 0) == succeeds, job.log.read_text()
    return job.log.read_text()


def manifest(name):
    return yaml.safe_load((ROOT / "cluster" / "kubernetes" / f"{name}.yaml").read_text())["spec"]


def is_photo(request):
    """Whether it downloads one, from either kind of storage."""
    return request.method == "GET" and re.search(r"bucket/photos/\d+\.jpg$|photos/\d+\.jpg.*alt=media", request.path)


def shards_of(store):
    return {name for name in (store / "shards").children() if name.endswith(".parquet")}


def step_of(run):
    with contextlib.suppress(FileNotFoundError):
        for key in (run / "checkpoints").children():
            return json.loads((run / "checkpoints" / key / "status.json").read())["step"]
    return 0


def assert_whole(place, names, finished=()):
    """Each image is in the store or the ledger once, the folder holds nothing else, and `finished` shards stayed."""
    from uncap.pipelines.stored.store import Store, read_shard

    store = Store.open(place)
    rows = [row.id for shard in store.shards for row in read_shard(place, shard)]
    assert sorted([*rows, *store.ledger]) == sorted(names)
    assert set(finished) <= set(store.shards) == set((place / "shards").listing())
    return store
