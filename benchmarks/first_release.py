"""Today's default beside the first release's, which used a detector: the same commands, with no options.

Each side starts with the weights on disk and nothing else cached. Get the first release with
`git worktree add DIR bfff3ad`.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uncap
from scoring import Scorer
from sets import DataSet, parser_with_sets, read_sets
from timing import Line, print_table, seconds

_CAPTION_A_STORE = """
import sys, time, uncap
for _ in range(2):
    start = time.perf_counter()
    count = len(uncap.caption(sys.argv[1], store=sys.argv[2]))
print(count / (time.perf_counter() - start))
"""


@dataclass(frozen=True)
class Release:
    source: Path
    folder: Path

    def python(self, *words: object) -> str:
        places = {"PYTHONPATH": str(self.source), "XDG_CACHE_HOME": str(self.folder / "cache")}
        return subprocess.check_output([sys.executable, *map(str, words)], env=os.environ | places, text=True)

    def fit(self, data: DataSet) -> float:
        start, inputs = time.perf_counter(), ("--images", data.path("images"), "--sentences", data.path("sentences"))
        self.python("-m", "uncap", "fit", *inputs, "--out", self.folder / "run", "--store", self.folder / "store")
        return time.perf_counter() - start

    def caption(self, *words: object) -> str:
        return self.python("-m", "uncap", "caption", "--model", self.folder / "run/model", *words)

    def store_rate(self) -> float:
        """With the model's loading, and without Python's own start."""
        return float(self.python("-c", _CAPTION_A_STORE, self.folder / "run/model", self.folder / "store"))

    def cider(self, data: DataSet, scorer: Scorer) -> float:
        self.caption("--images", data.path("test"), "--out", out := self.folder / "captions.csv")
        captions = {
            row["image_id"]: row["caption"] for row in csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines())
        }
        return float(scorer([captions[name] for name in scorer.ids])["figures"]["CIDEr"])


def measure(name: str, data: DataSet, sides: list[Release], scored: bool) -> Iterator[Line]:
    theirs, ours = sides
    yield f"{name}: a cold fit", "s", theirs.fit(data), ours.fit(data)
    yield f"{name}: captioning its store", "images/s", theirs.store_rate(), ours.store_rate()
    image = min(data.path("test").iterdir())
    first, now = seconds(*(partial(side.caption, image) for side in sides))
    yield f"{name}: one image, from the command line", "s", first, now
    if scored:
        scorer = Scorer(data)
        yield f"{name}: the test images", "CIDEr", theirs.cider(data, scorer), ours.cider(data, scorer)


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="+", metavar="SET")
    parser.add_argument("--first", type=Path, required=True, help="a checkout of the first release")
    parser.add_argument("--scored", action="store_true", help="also caption the test images")
    arguments = parser.parse_args()
    sources = {"first": arguments.first.absolute() / "src", "now": Path(uncap.__file__).parents[1]}
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        folder = Path(tempfile.mkdtemp(prefix=f"first-release-{name}-", dir=arguments.work.absolute()))
        sides = [Release(source, folder / side) for side, source in sources.items()]
        print_table(measure(name, read_sets(arguments)[name], sides, arguments.scored), "first release")


if __name__ == "__main__":
    main()
