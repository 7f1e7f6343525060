"""The service beside offline captioning, in one run: captions, throughput, latency, overload and refusals."""

import argparse
import contextlib
import http.client
import json
import logging
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import uncap
from machine import processor
from oversized import gigapixel_header
from uncap.models.wording.request import Request
from uncap.pipelines.extract import stage as extract


def post(port: int, body: Any, headers: dict[str, str] | None = None) -> tuple[int, Any]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come before the body ends.
            connection.request("POST", "/v1/captions?regions=false&guess=true", body, headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


@contextlib.contextmanager
def server(model: Path, precision: str) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "uncap", "serve", f"--model={model}", f"--port={port}", f"--precision={precision}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            if not any(line.startswith("Serving") for line in process.stderr or ()):
                raise SystemExit("The service did not start.")
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


def offline(model: Path, files: list[Path], precision: str) -> tuple[list[str], float]:
    """The captions of `uncap caption` on Ray Data, and the images a second that it detects once started."""
    done: list[tuple[float, int]] = []
    take_in = extract._take_in

    def noting(*arguments: Any) -> int:
        done.append((time.perf_counter(), take_in(*arguments)))
        return done[-1][1]

    extract._take_in = noting  # type: ignore[assignment]
    try:
        captions = [row["caption"] for row in uncap.caption(model, files, precision=precision, guess=True)]
    finally:
        extract._take_in = take_in
    # The first shard of each worker holds its start-up; an unfinished last round would leave a core idle.
    workers = min(psutil.cpu_count() or 1, len(done) // 2)
    rounds = done[workers - 1 : len(done) // workers * workers]
    return captions, sum(images for _, images in rounds[1:]) / (rounds[-1][0] - rounds[0][0])


def processor_seconds(process: psutil.Process) -> Counter[str]:
    """So far, of the vision replicas, any captioners apart from them, and all the rest of the service."""
    used = Counter[str]()
    for one in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            title = " ".join(one.cmdline()[:1])
            part = next((name for name in ("detector", "captioner") if name in title), "Ray, Serve and HTTP")
            used[part] += sum(one.cpu_times()[:2])
    return used


def overload(port: int, process: psutil.Process, image: bytes, rate: float, seconds: int) -> None:
    def megabytes() -> int:
        return sum(child.memory_info().rss for child in process.children(recursive=True) if child.is_running()) >> 20

    with ThreadPoolExecutor(200) as pool:
        sent, memory, start = [], [], time.perf_counter()
        for number in range(round(rate * seconds)):
            time.sleep(max(0, start + number / rate - time.perf_counter()))
            sent.append(pool.submit(timed, post, port, image))
            if number % round(rate * seconds / 6) == 0:
                memory.append(megabytes())
        answers = [one.result() for one in sent]
    refusals = [took for took, (status, _) in answers if status != 200]
    print(f"{len(answers)} requests at {rate:.0f} a second: {dict(Counter(status for _, (status, _) in answers))}")
    print(f"  median refusal {median(refusals):.3f} s; resident MB every {seconds // 6} s: {memory}")


def refusals(port: int) -> None:
    bodies = {
        "1 GB, declared": ((bytes(1 << 20) for _ in range(1024)), {"Content-Length": str(1 << 30)}),
        "1 GB, chunked": ((bytes(1 << 20) for _ in range(1024)), {}),
        "gigapixel header": (gigapixel_header(), {}),
    }
    for name, (body, headers) in bodies.items():
        took, (status, answer) = timed(post, port, body, headers)
        print(f"{name}: {answer['results'][0]['status'] if status == 200 else status} in {took:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True, help="a folder")
    parser.add_argument("--count", type=int, default=192, help="how many of its files are used")
    parser.add_argument("--overload", type=int, default=60, help="seconds at ten times capacity; 0 for none")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    logging.basicConfig()
    files = sorted(arguments.images.iterdir())[: arguments.count]
    images = [file.read_bytes() for file in files]
    print(processor())
    model = uncap.load(arguments.model, precision=arguments.precision)
    regions = [
        {role: one.extract([one.read(image)[0]])[0] for role, one in model._vision.items()} for image in images[:16]
    ] * 4
    model.caption(images[0], guess=True)
    request = Request.of(model._bundle.recipe.decoding, {"guess": True})

    def rate_offline() -> tuple[list[str], float]:
        captions, detecting = offline(arguments.model, files, arguments.precision)
        return captions, 1 / (1 / detecting + timed(model._bundle.caption, regions, request)[0] / len(regions))

    expected, first = rate_offline()
    with server(arguments.model, arguments.precision) as (port, process):

        def caption(image: bytes) -> str:
            return str(post(port, image)[1]["results"][0]["caption"])

        caption(images[0])
        # Turn about, so that a drift in the machine's speed falls on both.
        turns = [(timed(caption, image), timed(partial(model.caption, guess=True), image)[0]) for image in images[1:50]]
        before = processor_seconds(process)
        with ThreadPoolExecutor(16) as pool:
            took, together = timed(lambda: list(pool.map(caption, images * 2)))
        used = processor_seconds(process) - before
        print("Processor time:", ", ".join(f"{part} {time / used.total():.0%}" for part, time in used.items()))
        alone = [text for (_, text), _ in turns]
        for name, got, wanted in (("one at a time", alone, expected[1:]), ("16 at once", together, expected * 2)):
            print(f"Same captions, {name}: {sum(map(str.__eq__, got, wanted))} of {len(got)}")
        rate = len(together) / took
        served, here = median(took for (took, _), _ in turns), median(took for _, took in turns)
        print(f"Median latency: {served:.3f} s served, {here:.3f} s in process: {served / here:.2f}×")
        refusals(port)
        if arguments.overload:
            overload(port, process, images[0], 10 * rate, arguments.overload)
    _, last = rate_offline()
    share = 2 * rate / (first + last)
    print(f"Images a second: {rate:.2f} served, and offline {first:.2f} before and {last:.2f} after: {share:.0%}")


if __name__ == "__main__":
    main()
