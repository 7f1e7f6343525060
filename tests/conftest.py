import functools
import gc
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from planted import Planted
from uncap.cli import run
from uncap.cluster.connection import Cluster
from uncap.cluster.storage import Location
from uncap.models.encoders.base import EncoderConfig
from uncap.models.vision_models import VISION_MODELS, identify, identify_encoder
from uncap.pipelines.settings import gather
from uncap.pipelines.stored.bundles import write_bundle
from world import World, extracted, make_detector, make_pictures

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
# The models are tiny, and threads that wait for each other crawl whenever a cluster has the cores.
torch.set_num_threads(1)
os.environ.update(OMP_NUM_THREADS="1", RAY_worker_niceness="0")  # Niced workers starve beside other tests.
# Looking for new log files and sending statistics, which no test reads, is a third of what a waiting cluster does.
os.environ.update(
    RAY_LOG_MONITOR_MANY_FILES_THRESHOLD="0",
    LOG_NAME_UPDATE_INTERVAL_S="5",
    REPORTER_UPDATE_INTERVAL_MS="60000",
    RAY_metrics_report_interval_ms="60000",
    RAY_task_events_report_interval_ms="0",
    RAY_DASHBOARD_AGGREGATOR_AGENT_CHECK_MAIN_THREAD_LIVENESS_INTERVAL_SECONDS="1",
)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).with_name("startup"))])
)
VISION_MODELS["planted"] = Planted


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end, so the garbage collector need not walk it, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_sessionfinish():
    gc.freeze()  # Or pytest and Python each walk every object several times as they end.


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Downloaded models stay where they are; uncap's working files, and the cluster, are the tests' own."""
    from huggingface_hub import constants

    os.environ.setdefault("HF_HOME", constants.HF_HOME)
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    for name in ("RAY_ADDRESS", "UNCAP_KEYS"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the benchmark data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("world"))


@pytest.fixture(scope="session")
def trained(world):
    once, usual = functools.cache(world.train), {"matched/embeddings": "matched", "retrieval/embeddings": "retrieval"}
    return lambda kind: once(usual.get(kind, kind))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, world):
    """Pictures, a tiny detector, their store, and a model that reads images."""
    folder = tmp_path_factory.mktemp("tiny")
    chosen, images = make_detector(folder / "detector"), make_pictures(folder / "images", 40)
    identity = identify(gather("extract", ("detector",), None, chosen, {}).detector)
    store = extracted(images, identity, folder / "store")
    write_bundle(world.train("matched/terms", store=store), Location.of(folder / "model"))
    return SimpleNamespace(settings=chosen, images=images, store=store, model=folder / "model", identity=identity)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory, world, tiny):
    """The same with a tiny SigLIP, and a model that matches by its embeddings."""
    from seeded import write_tiny_encoder

    folder = tmp_path_factory.mktemp("tiny-encoder")
    weights = write_tiny_encoder(folder / "encoder", "siglip")
    identity = identify_encoder(EncoderConfig(weights=str(weights)))
    store = extracted(tiny.images, identity, folder / "store")
    write_bundle(world.train("matched", store=store), Location.of(folder / "model"))
    return SimpleNamespace(weights=weights, store=store, model=folder / "model", identity=identity)


@pytest.fixture(scope="module")
def cluster():
    """One cluster for a module's tests, started as any command starts it."""
    with Cluster() as started:
        started.connect()
        yield started


@pytest.fixture
def uncap_says(capsys):
    """Runs a command in this process."""

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return call


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "the browser tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """At a phone's width. It must ask no other host, raise no error, and never scroll sideways."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    context = browser.new_context(
        viewport={"width": 360, "height": 740}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, asked, errors = context.new_page(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth") and not errors
    here = ("http://127.0.0.1:", "data:", "file:")
    assert [url for url in asked if not url.removeprefix("blob:").startswith(here)] == []
    context.close()
