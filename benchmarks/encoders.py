"""What other encoders buy and cost, with no training: each retrieves from the same sentences for the same images.

Every sentence goes through the encoder, and no training image is used. The first encoder is the one to beat.
"""

import argparse
import random
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from torch import Tensor

from machine import processor
from scoring import Scorer, lead
from sets import DataSet, parser_with_sets, read_sets
from timing import own_clock, seconds
from uncap.models.bundle import Bundle
from uncap.models.encoders.base import Encoder, EncoderConfig
from uncap.models.methods import make_recipe
from uncap.models.metrics.truth import verdicts
from uncap.models.vision_models import identify_encoder, load_encoder
from uncap.models.wording.request import Request
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.train.corpora import TextFiles, read_corpus
from uncap.pipelines.train.prepare import TrainingImages
from uncap.pipelines.train.stage import prepare

_SETS = ("fashion", "birds", "flickr8k", "coco", "aerial", "textures", "scans", "xray")
_ENCODERS = (Encoder.default_weights, "google/siglip2-large-patch16-256")
_FIGURES = ("CIDEr with --guess", "right words", "wrong words")


@cache
def loaded(weights: str) -> Encoder:
    return load_encoder(identify_encoder(EncoderConfig(weights=weights)))


def retrieval(encoder: Encoder, data: DataSet, sentences: int | None) -> Bundle:
    settings = {"method": "retrieval", "matching.images": 0, "matching.embedded": None, "corpus.max_texts": sentences}
    recipe = make_recipe(settings | {"corpus.language": data.language})
    text = read_corpus(TextFiles(data.file("sentences")), recipe, Limits())
    return prepare(TrainingImages({"encoder": encoder.identity}), text, recipe).assemble(recipe, None, {})


def embedded(encoder: Encoder, data: DataSet, names: Sequence[str]) -> list[Tensor]:
    return encoder.extract([encoder.read((data.path("test") / name).read_bytes())[0] for name in names])


def figures(bundle: Bundle, embeddings: Sequence[Tensor], sample: Sequence[int], scorer: Scorer) -> np.ndarray:
    """(figures, images). The other images get no caption, but CIDEr still weighs words by all of the references."""

    def written(guess: bool) -> list[str]:
        request = Request.of(bundle.recipe.decoding, {"guess": guess})
        found = dict(zip(sample, bundle.caption([{"encoder": one} for one in embeddings], request), strict=True))
        return [found[place].text if place in found else "" for place in range(len(scorer.ids))]

    judged = verdicts(dict(zip(scorer.texts, written(False), strict=True)), scorer.texts, scorer.language).values()
    words = zip(*((len(verdict.right), len(verdict.wrong)) for verdict in judged), strict=True)
    return np.array([scorer(written(True))["each"], *words])[:, sample]


def compare(name: str, data: DataSet, arguments: argparse.Namespace) -> None:
    scorer, first = Scorer(data), None
    sample = random.Random(0).sample(range(len(scorer.ids)), min(arguments.images or len(scorer.ids), len(scorer.ids)))
    for weights in arguments.encoders:
        bundle = retrieval(encoder := loaded(weights), data, arguments.sentences)
        found = figures(bundle, embedded(encoder, data, [scorer.ids[n] for n in sample]), sample, scorer)
        leads = [""] * len(found) if first is None else [f", {lead(each)}" for each in found - first]
        cells = (f"{each.mean():.3f}{more}" for each, more in zip(found, leads, strict=True))
        print(f"| {name} | {len(sample)} | {weights} | {' | '.join(cells)} |", flush=True)
        first = found if first is None else first


def costs(data: DataSet, encoders: Sequence[str]) -> None:
    names, sentences = Scorer(data).ids[:4], data.path("sentences").read_text().splitlines()[:16]
    ways = [
        way
        for one in map(loaded, encoders)
        for way in (partial(embedded, one, data, names), partial(one.embed, sentences))
    ]
    times = iter(seconds(*ways, clock=own_clock()))
    for weights in encoders:
        image, sentence = next(times) / len(names), next(times) / len(sentences)
        print(f"{weights} in {loaded(weights).dtype}: {image:.3f} s an image, and {sentence:.3f} s a sentence.")


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="*", default=_SETS, metavar="SET")
    parser.add_argument("--encoders", nargs="+", default=_ENCODERS)
    parser.add_argument("--images", type=int, help="a sample of this many test images; by default all")
    parser.add_argument("--sentences", type=int, help="an even sample of this many; by default all")
    arguments = parser.parse_args()
    sets = read_sets(arguments)
    print(processor())
    costs(sets[arguments.names[0]], arguments.encoders)
    print(f"\nLeads have 95% intervals.\n\n| set | images | encoder | {' | '.join(_FIGURES)} |")
    print("|---" * (3 + len(_FIGURES)) + "|")
    for name in arguments.names:
        compare(name, sets[name], arguments)


if __name__ == "__main__":
    main()
