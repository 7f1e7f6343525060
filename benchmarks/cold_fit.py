"""A first `uncap fit`, with no store and an empty cache, in this checkout and in another. Each set is run on both."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from machine import processor
from sets import DataSet, parser_with_sets, read_sets
from uncap.models.encoders.base import EncoderConfig
from uncap.models.vision_models import identify_encoder, kind_of


def read_once(data: DataSet, encoder: str | None) -> None:
    """So that neither checkout waits for the disk, or for a download."""
    identity = identify_encoder(EncoderConfig(weights=encoder))
    for folder in (kind_of(identity).locate(identity), data.path("images")):
        for file in filter(Path.is_file, folder.rglob("*")):
            file.read_bytes()


def fit(checkout: Path, data: DataSet, more: Sequence[str]) -> float:
    """Its seconds. Each line that it prints is shown with its time."""
    data.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data.work) as folder:
        variables = {"PYTHONPATH": str(checkout / "src"), "XDG_CACHE_HOME": f"{folder}/cache", "HF_HOME": HF_HOME}
        inputs = [f"--images={data.path('images')}", f"--sentences={data.path('sentences')}", f"--out={folder}/run"]
        command, start = [sys.executable, "-m", "uncap", "fit", *inputs, *more], time.monotonic()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "MALLOC_"))}
        with subprocess.Popen(command, cwd=folder, env=inherited | variables, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr or ():
                print(f"{checkout.name} {time.monotonic() - start:5.0f} s  {line}", end="", file=sys.stderr)
        if run.returncode:
            raise SystemExit(f"uncap fit failed in {checkout}.")
        return time.monotonic() - start


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="+", metavar="SET")
    parser.add_argument("--against", type=Path, required=True, help="the other checkout, such as a git worktree")
    parser.add_argument("--encoder")
    parser.add_argument("--with", dest="more", nargs="+", default=[], metavar="KEY=VALUE", help="settings for both")
    arguments = parser.parse_args()
    sets, ours, theirs = read_sets(arguments), Path(__file__).resolve().parents[1], arguments.against.resolve()
    if not (theirs / "src" / "uncap").is_dir():  # Python would quietly take the installed one.
        raise SystemExit(f"{theirs} is no checkout of uncap.")
    more = [*([f"--encoder={arguments.encoder}"] if arguments.encoder else []), *arguments.more]
    print(f"{processor()}\n\n| set | seconds, {theirs.name} | seconds, this checkout | ratio |\n" + "|---" * 4 + "|")
    for name in arguments.names:
        read_once(sets[name], arguments.encoder)
        before, now = (fit(checkout, sets[name], more) for checkout in (theirs, ours))
        print(f"| {name} | {before:.0f} | {now:.0f} | {now / before:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
