"""What the default's shortcuts cost together: int8, merged tokens, smaller JPEGs, the student and the shortlist.

The other side embeds every picture at its full size, and every sentence, in floats. That is slow, and so is cached.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rows import Row, RowRunner, train
from scoring import Scorer, lead
from sets import DataSet, parser_with_sets, read_sets
from uncap.models.core.config import digest
from uncap.models.core.devices import Precision
from uncap.models.core.weights import remembered
from uncap.models.images.decoding import decode
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision_models import load_encoder
from uncap.models.wording.request import Request
from uncap.pipelines.train.prepare import Prepared

_PART = 500


class Exact:
    def __init__(self, identity: VisionIdentity, precision: Precision) -> None:
        self._encoder = load_encoder(identity, precision)

    def _in_parts(self, items: Sequence[str], embed: Callable[[Sequence[str]], Tensor]) -> Tensor:
        def kept(part: Sequence[str]) -> Tensor:
            key = f"exact/{digest(self._encoder.cache_key, part)}"
            return remembered(key, lambda: {"rows": embed(part)})["rows"]

        return torch.cat([kept(items[start : start + _PART]) for start in range(0, len(items), _PART)])

    def sentences(self, sentences: Sequence[str]) -> Tensor:
        rows = {sentence: row for row, sentence in enumerate(sorted(set(sentences)))}
        return self._in_parts(list(rows), self._encoder.embed)[[rows[sentence] for sentence in sentences]]

    def images(self, folder: Path, names: Sequence[str]) -> Tensor:
        def embed(files: Sequence[str]) -> Tensor:
            pixels = [self._encoder.prepare(decode(Path(file).read_bytes())) for file in files]
            return torch.stack(self._encoder.extract(pixels))

        return self._in_parts([str(folder / name) for name in names], embed)


def compare(data: DataSet, seeds: int, precision: Precision) -> str:
    data.require("encoder")
    runner, scorer, rows = RowRunner(), Scorer(data), [Row(data, {"seed": seed}) for seed in range(seeds)]
    usual = runner.prepared(rows[0])
    assert usual.embeddings
    exact, names = (
        Exact(usual.images.vision["encoder"], precision),
        [usual.images.ids[n] for n in usual.embeddings.places],
    )
    images, sentences = exact.images(data.path("images"), names).float(), exact.sentences(usual.text.corpus.sentences)
    prepared = Prepared(usual.text, usual.images, None, replace(usual.embeddings, images=images, sentences=sentences))
    test = exact.images(data.path("test"), scorer.ids)
    recipes = [row.recipe.with_settings({"reranking.shortlist": None}) for row in rows]
    request = Request.of(recipes[0].decoding, {"guess": True})
    bundles = (prepared.assemble(recipe, *train(recipe, prepared)) for recipe in recipes)
    slow = [[one.text for one in bundle.caption([{"encoder": one} for one in test], request)] for bundle in bundles]
    fast = [runner.captions(row, scorer)[0] for row in rows]
    theirs, ours = np.array([scorer(texts)["each"] for texts in chain(slow, fast)]).reshape(2, seeds, -1)
    means = (f"{side.mean():.3f} ± {side.mean(axis=1).std(ddof=1):.3f}" for side in (theirs, ours))
    return f"{' | '.join(means)} | {lead((ours - theirs).mean(axis=0))} | {ours.mean() / theirs.mean():.1%}"


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="+", metavar="SET")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32", help="of the side without shortcuts")
    arguments = parser.parse_args()
    print("| set | CIDEr, exact | the default | lead, 95% interval | share |\n" + "|---" * 5 + "|")
    for name in arguments.names:
        print(f"| {name} | {compare(read_sets(arguments)[name], arguments.seeds, arguments.precision)} |", flush=True)


if __name__ == "__main__":
    main()
