"""`uncap serve` on a real cluster, with real clients. The tests share one server, and the last one stops it."""

import base64
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest
from huggingface_hub import InferenceClient
from playwright.sync_api import expect

import uncap
from processes import is_ready, serving, under_load, wait_for
from uncap.cluster.storage import Location
from uncap.pipelines.stored.bundles import write_bundle
from world import encoded, ending_in, picture

pytestmark = pytest.mark.slow

KEY = "a-key-for-this-test"
HEADERS = {"Authorization": f"Bearer {KEY}"}
IMAGE = encoded(picture(0))
NAMES = ["by-terms", "object-centric", "sre-fine", "markup", "matched"]


@pytest.fixture(scope="module")
def server(tiny, tiny_encoder, world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for method in ("object-centric", "sre-fine"):
        write_bundle(world.train(method, store=tiny.store), Location.of(folder / method))
    shutil.copytree(tiny.model, folder / "by-terms")
    shutil.copytree(tiny_encoder.model, folder / "matched")
    ending_in("<b>!</b>", tiny.model, folder / "markup")
    models = [f"--model={name}={folder / name}" for name in NAMES]
    with serving(
        folder / "log", *models, "--precision", "fp32", "serve.reload_seconds=0.5", env={"UNCAP_KEYS": KEY}
    ) as up:
        up.folder, up.caption = folder, uncap.load(tiny.model, precision="fp32").caption(IMAGE)
        yield up


def post(server, image=IMAGE, **options):
    return httpx.post(
        f"{server.url}/v1/captions", content=image, params=options, headers=HEADERS, timeout=150, trust_env=False
    )


@pytest.mark.parametrize("method", ["matched", "by-terms", "object-centric", "sre-fine"])
def test_http_gives_the_captions_of_the_api_sixteen_at_once(method, server, tiny):
    images = [file.read_bytes() for file in sorted(tiny.images.iterdir())]
    # The tiny random encoder supports few words, and declined captions would all be equal.
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda image: post(server, image, model=method, guess=True), images))
    wanted = uncap.load(server.folder / method, precision="fp32").caption(images, guess=True)
    assert [reply.json()["results"][0]["caption"] for reply in replies] == wanted


def test_only_a_model_with_a_detector_has_a_captioner_apart(server):
    titles = " ".join(part for process in server.family() for part in process.cmdline())
    assert "uncap:captioner-by-terms" in titles and "uncap:captioner-matched" not in titles


def test_the_hugging_face_client(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    client = InferenceClient(f"{server.url}/models/by-terms", token=KEY)
    assert client.image_to_text(IMAGE).generated_text == server.caption
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(IMAGE).decode()}"}}
    assert client.chat_completion([{"role": "user", "content": [image]}]).choices[0].message.content == server.caption


def test_the_openai_client(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY)
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(IMAGE).decode()}"}}
    asked = {"model": "by-terms", "messages": [{"role": "user", "content": [{"type": "text", "text": "What?"}, image]}]}
    assert client.chat.completions.create(**asked).choices[0].message.content == server.caption
    chunks = client.chat.completions.create(**asked, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == server.caption
    assert [model.id for model in client.models.list()] == NAMES
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(**asked | {"model": "another"})


def test_a_huge_body_is_refused_from_its_header(server):
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30) as connection:
        head = (
            f"POST /v1/captions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {1 << 30}"
        )
        connection.sendall(f"{head}\r\n\r\n".encode())
        answer = connection.recv(4096).lower()
    assert answer.startswith(b"http/1.1 413") and b"x-request-id" in answer


def test_schemathesis_finds_no_server_error(server, tmp_path):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--seed=0"]
    command += ["--checks=not_a_server_error", "--max-examples=40", f"--header=Authorization: Bearer {KEY}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_the_page_by_keyboard_drop_and_paste_with_markup_as_text(server, browser):
    page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    # Listening is switched on in the background, and a key that is pressed right after would get there first.
    page.on("filechooser", lambda _: None)
    page.goto(server.url)
    page.get_by_label("Key").fill(KEY)
    page.keyboard.press("Tab")
    page.get_by_label("Model").select_option("markup")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose pictures").press("Enter")
    chooser.value.set_files([{"name": "<img src=x>.png", "mimeType": "image/png", "buffer": IMAGE}])
    caption = server.caption[:-1] + "<b>!</b>"
    expect(page.locator("#spoken")).to_have_text(f"<img src=x>.png: {caption}", timeout=60_000)
    assert page.locator("#results b").count() == 0 and page.get_by_role("img", name=caption).count() == 1
    assert page.locator(".box").count() > 0
    page.get_by_role("button", name="Copy the caption").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == caption

    page.evaluate(
        """(bytes) => {
          const data = (bits) => { const d = new DataTransfer(); d.items.add(new File([bits], "a.png")); return d; };
          document.dispatchEvent(new ClipboardEvent("paste", {clipboardData: data(new Uint8Array(bytes))}));
          document.dispatchEvent(new DragEvent("drop", {dataTransfer: data("no picture")}));
        }""",
        list(IMAGE),
    )
    failed = "No caption: it is in no known image format."
    expect(page.locator("#results .caption")).to_have_text([failed, caption, caption], timeout=60_000)
    assert all(url.removeprefix("blob:").startswith(server.url) for url in asked)


def test_it_listens_on_loopback_only_and_logs_no_key(server):
    listening = server.listening()
    assert len(listening) > 5 and "127.0.0.1" in listening and set(listening) <= {"127.0.0.1", "::1"}
    logs = {
        Path(file.path).parent for process in server.family() for file in process.open_files() if "/logs/" in file.path
    }
    written = b"".join(file.read_bytes() for folder in logs for file in folder.glob("*.*") if file.is_file())
    assert b"/v1/captions 200" in written
    assert KEY.encode() not in written and b"PNG" not in written and base64.b64encode(IMAGE)[:40] not in written


def test_a_new_bundle_is_rolled_out_with_no_failed_request(server, tiny):
    with under_load(lambda: post(server)) as responses:
        ending_in("!", tiny.model, server.folder / "by-terms")
        wait_for(lambda: responses[-1].json()["results"][0]["caption"].endswith("!"))
    assert {response.status_code for response in responses} == {200}


@pytest.mark.parametrize("deployment", ["detector", "captioner-by-terms"])
def test_service_returns_unaided_after_a_replica_is_killed(deployment, server):
    with under_load(lambda: post(server)) as responses:
        [replica] = [p for p in server.family() if f"ServeReplica:uncap:{deployment}" in " ".join(p.cmdline())]
        replica.kill()
        wait_for(lambda: not is_ready(server.url))
        wait_for(lambda: is_ready(server.url) and responses[-1].status_code == 200)
    assert all(r.status_code == 200 or (r.status_code in (429, 503) and r.headers["Retry-After"]) for r in responses)


def test_sigterm_lets_a_request_finish_and_leaves_no_process(server):
    draining = threading.Event()

    def slowly():
        yield IMAGE[:100]
        draining.wait(60)
        yield IMAGE[100:]

    with ThreadPoolExecutor() as pool:
        pending = pool.submit(post, server, slowly())
        assert post(server).status_code == 200
        server.send_signal(signal.SIGTERM)
        wait_for(lambda: post(server).status_code == 503)
        draining.set()
        assert pending.result().json()["results"][0]["status"] == "ok"
    assert server.wait(120) == 0
    server.await_last(90)
