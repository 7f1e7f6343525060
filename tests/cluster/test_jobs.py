"""`ray job submit` on two nodes that share nothing but S3. The tests build on each other, in this order."""

import json
import shlex
import subprocess
import uuid
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

import uncap
from processes import Running, wait_for
from sites import TOKEN, Node, assert_whole, shards_of, step_of
from uncap.cluster.storage import Location
from uncap.pipelines.stored.bundles import read_bundle
from world import LONG, SMALL, encoded, picture, words

pytestmark = pytest.mark.cluster

ROOT = Path(__file__).resolve().parents[2]
BUCKET = "s3://my-bucket"
HEAD, OTHER = "10.77.0.2", "10.77.0.3"


@pytest.fixture(scope="module")
def site(photos, tiny, tmp_path_factory):
    logs = tmp_path_factory.mktemp("nodes")
    given = (tiny.settings["detector.weights"], tmp_path_factory.getbasetemp(), logs)
    with Node(2, *given) as head, Node(3, *given) as other:
        head.start_ray("--head", f"--dashboard-host={HEAD}", "--disable-usage-stats")
        other.start_ray(f"--address={HEAD}:6379")

        def submit(*command, environment=ROOT / "cluster" / "job.yaml"):
            options = ["--address", f"http://{HEAD}:8265", "--runtime-env", environment]
            return Running(
                ["ray", "job", "submit", *options, "--", *command], logs / uuid.uuid4().hex, env=TOKEN, cwd=ROOT
            )

        detector = words(tiny.settings | {"detector.weights": "/mnt/detector"})
        yield SimpleNamespace(head=head, other=other, submit=submit, detector=detector)


def ended(job, succeeds=True):
    with job:
        assert (job.wait(600) == 0) == succeeds, job.log.read_text()
    return job.log.read_text()


def manifest(name):
    return yaml.safe_load((ROOT / "cluster" / "kubernetes" / f"{name}.yaml").read_text())["spec"]


def test_both_nodes_extract_and_train_and_a_second_job_is_refused(site, photos):
    command = [*shlex.split(manifest("rayjob")["entrypoint"]), "--workers", 2, *site.detector, *words(SMALL)]
    first, run = site.submit(*command), Location.of(f"{BUCKET}/run")
    first.until(lambda: "Joining Ray" in first.log.read_text())
    assert "another uncap is writing" in ended(site.submit(*command), succeeds=False)
    said = ended(first)
    assert f"Extracted on the nodes {HEAD} (" in said and f"Trained on the nodes {HEAD}, {OTHER}." in said
    ours = said[said.index("Sentences:") : said.index("The model is in")]
    assert "\x1b" not in ours and "Traceback" not in ours and "Epoch 3 of 3" in ours
    assert_whole(run / "store", photos.names)
    assert (run / "model" / "bundle.json").exists() and (run / "report.html").exists()


def test_the_serve_files_serve_that_bundle_from_s3(site, tiny, tmp_path):
    ours = yaml.safe_load((ROOT / "cluster" / "serve.yaml").read_text())
    theirs = yaml.safe_load(manifest("rayservice")["serveConfigV2"])
    ours["applications"][0]["args"]["models"]["default"] = f"{BUCKET}/run/model"
    theirs["applications"][0]["runtime_env"] = {"env_vars": {"UNCAP_KEYS": "a-key-for-the-tests"}}
    expected = uncap.load(f"{BUCKET}/run/model", weights=tiny.settings["detector.weights"]).caption(picture(0))
    (tmp_path / "picture.png").write_bytes(encoded(picture(0)))

    def serve(*arguments):
        assert (
            Running(["serve", *arguments, "--address", f"http://{HEAD}:8265"], tmp_path / "log", env=TOKEN).wait() == 0
        )

    def from_the_head():
        ask = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], sys.stdin.buffer.read()).read().decode())"
        command = [*site.head.inside, "python", "-c", ask, "http://127.0.0.1:8000/v1/captions"]
        with (tmp_path / "picture.png").open("rb") as body:
            return subprocess.run(command, stdin=body, capture_output=True, check=False).stdout

    def from_outside():
        try:
            key = {"Authorization": "Bearer a-key-for-the-tests"}
            answer = httpx.post(f"http://{HEAD}:8000/v1/captions", content=encoded(picture(0)), headers=key, timeout=60)
        except httpx.TransportError:
            return None
        return answer.is_success and answer.content

    for config, ask in ((ours, from_the_head), (theirs, from_outside)):
        (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
        serve("deploy", tmp_path / "serve.yaml")
        try:
            assert json.loads(wait_for(ask, pause=2))["results"][0]["caption"] == expected
        finally:
            serve("shutdown", "--yes")


def test_caption_and_tune_run_as_jobs(site, photos):
    ended(
        site.submit(
            "uncap", "caption", "--model", f"{BUCKET}/run", "--images", photos.remote, "--out", f"{BUCKET}/c.json"
        )
    )
    assert len(json.loads(Location.of(f"{BUCKET}/c.json").read())) == len(photos.names)
    inputs = ["--store", f"{BUCKET}/run/store", "--sentences", f"{BUCKET}/sentences.txt"]
    ended(
        site.submit(
            "uncap", "tune", *inputs, "--out", f"{BUCKET}/sweep", "--trials", 2, *words(SMALL | {"training.epochs": 1})
        )
    )
    assert {"model", "study.db", "best.yaml"} <= Location.of(f"{BUCKET}/sweep").children().keys()


def test_what_is_missing_is_said_before_any_work(site, photos):
    extract = ["uncap", "extract", "--images", photos.remote, *site.detector]
    said = ended(site.submit(*extract, "--out", "/mnt/store"), succeeds=False)
    assert f"the node {OTHER} cannot take part: /mnt/store is not the same folder" in said and "Detecting" not in said
    train = ["uncap", "train", "--store", f"{BUCKET}/run/store", "--sentences", f"{BUCKET}/sentences.txt"]
    assert "there is room for 2" in ended(site.submit(*train, "--out", f"{BUCKET}/wide", "--workers", 3), False)


def test_a_node_without_uncap_is_named_and_a_job_can_bring_it_along(site, photos, tmp_path):
    shipped = yaml.safe_load((ROOT / "cluster" / "job-shipped.yaml").read_text())
    del shipped["pip"]  # The nodes have the libraries, and no network.
    (tmp_path / "shipped.yaml").write_text(yaml.safe_dump(shipped))
    command = [
        "python",
        "-m",
        "uncap",
        "extract",
        "--images",
        photos.remote,
        "--out",
        f"{BUCKET}/shipped",
        *site.detector,
    ]
    with site.other.without(ROOT / "src"):
        assert f"{OTHER} cannot take part: uncap does not start there" in ended(site.submit(*command), False)
        with site.head.without(ROOT / "src"):
            assert f", {OTHER} (" in ended(site.submit(*command, environment=tmp_path / "shipped.yaml"))
    assert_whole(Location.of(f"{BUCKET}/shipped"), photos.names)


def test_extraction_outlives_a_node(site, photos):
    store = Location.of(f"{BUCKET}/lost")
    job = site.submit("uncap", "extract", "--images", photos.remote, "--out", store, *site.detector)
    job.until(lambda: len(shards_of(store)) >= 4)
    finished = set(json.loads((store / "manifest.json").read())["shards"])
    site.other.ray.kill_family()
    assert "A worker was lost" in ended(job)
    assert list(assert_whole(store, photos.names, finished).ledger) == ["empty.jpg"]


def test_training_outlives_a_node_and_then_its_driver(site):
    site.other.start_ray(f"--address={HEAD}:6379")
    run, inputs = Location.of(f"{BUCKET}/halved"), ["--store", f"{BUCKET}/run/store"]
    train = ["uncap", "train", *inputs, "--sentences", f"{BUCKET}/sentences.txt", "--out", run, *words(SMALL | LONG)]
    job = site.submit(*train, "--workers", 2)
    job.until(lambda: step_of(run) >= 40)
    site.other.ray.kill_family()
    job.until(lambda: "Resuming from step" in job.log.read_text())
    next(p for p in site.head.ray.family() if [Path(word).name for word in p.cmdline()[1:3]] == train[:2]).kill()
    assert "Going on from the last checkpoint, on 1 worker" in ended(job, succeeds=False)
    said = ended(site.submit(*train))
    assert "is still at work" in said and "Resuming from step" in said and "Epoch 1 of" not in said
    assert read_bundle(run).facts["last_epoch"]["step"] == 600
