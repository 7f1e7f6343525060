"""What a long file of sentences costs, and what retrieving from more of them gains.

`cost` trains the default from sentences alone, on a file and on its first tenth. Beyond the real sentences, the file is
SYNTHETIC. The encoder is tiny and the training brief, since neither grows with the file and both would hide what does.
`gain` captions a set's test images with one model that keeps different numbers of sentences.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from machine import processor
from rows import Row, RowRunner
from scale import spliced
from scoring import Scorer, lead
from seeded import write_tiny_encoder
from sets import DataSet, parser_with_sets, read_sets
from uncap.models.wording.request import Request

_BRIEF = ("training.epochs=1", "training.max_epoch=1000", "matching.embedded=500", "reranking.sentences=2000")


def peak_gigabytes(pid: int) -> float:
    """The most that this process has ever held, by Linux's count."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) / 2**20 for line in lines if line.startswith("VmHWM")), default=0)


def train(folder: Path, lines: list[str], settings: list[str]) -> list[float]:
    """The seconds and the command's own peak memory, once the file is read and at the end."""
    (file := folder / f"{len(lines)}.txt").write_text("\n".join(lines))
    inputs = [f"--sentences={file}", f"--encoder={folder / 'encoder'}", f"--out={file.with_suffix('')}"]
    command, start, peak = [sys.executable, "-m", "uncap", "train", *inputs, *_BRIEF, *settings], time.monotonic(), 0.0
    variables, read = os.environ | {"XDG_CACHE_HOME": f"{file}.cache"}, []
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        for line in run.stderr or ():
            print(line, end="", file=sys.stderr)
            with contextlib.suppress(OSError):
                peak = max(peak, peak_gigabytes(run.pid))
            if line.startswith("Sentences:"):
                read = [time.monotonic() - start, peak]
    if run.returncode:
        raise SystemExit("uncap train failed.")
    return [*read, time.monotonic() - start, peak]


def cost(data: DataSet, arguments: argparse.Namespace) -> None:
    lines = spliced(data.path("sentences").read_text().splitlines(), arguments.lines)
    with tempfile.TemporaryDirectory() as name:
        write_tiny_encoder(Path(name, "encoder"), "siglip")
        small, large = (train(Path(name), some, arguments.more) for some in (lines[: len(lines) // 10], lines))
    print(f"{processor()}\n\n| | {len(lines) // 10:,} sentences | {len(lines):,} | ratio |\n" + "|---" * 4 + "|")
    names = ("seconds to read", "GB to read", "seconds in all", "GB in all")
    for title, first, second in zip(names, small, large, strict=True):
        print(f"| {title} | {first:.3g} | {second:.3g} | {second / first:.2f}× |")


def gain(data: DataSet, arguments: argparse.Namespace) -> None:
    data.require("encoder")
    runner, scorer, first = RowRunner(), Scorer(data), dict[bool, np.ndarray]()
    images = list(data.parts("test", "encoder").features(scorer.ids))
    print("| sentences | --guess | CIDEr | lead | right words | wrong words | seconds |\n" + "|---" * 7 + "|")
    for kept in arguments.kept:
        row = Row(data, {"seed": 0}, at_test={"reranking.sentences": kept})
        bundle = runner.prepared(row).calibrated(runner.bundle(row))
        for guess in (False, True):
            start = time.process_time()
            captions = bundle.caption(images, Request.of(bundle.recipe.decoding, {"guess": guess}))
            seconds, result = time.process_time() - start, scorer([caption.text for caption in captions])
            each, figures = np.array(result["each"]), result["figures"]
            cider = f"{figures['CIDEr']:.3f} | {lead(each - first.setdefault(guess, each))}"
            words = f"{figures['Right_words']:.2f} | {figures['Wrong_words']:.2f}"
            print(f"| {len(bundle.datastore):,} | {guess} | {cider} | {words} | {seconds:.1f} |", flush=True)


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("what", choices=["cost", "gain"])
    parser.add_argument("set")
    parser.add_argument("--lines", type=int, default=3_000_000, help="for cost: the sentences of the long file")
    parser.add_argument("--with", dest="more", nargs="+", default=[], metavar="KEY=VALUE", help="for cost: settings")
    parser.add_argument("--kept", type=int, nargs="+", default=[50_000, 200_000], help="for gain")
    arguments = parser.parse_args()
    {"cost": cost, "gain": gain}[arguments.what](read_sets(arguments)[arguments.set], arguments)


if __name__ == "__main__":
    main()
