"""Fits the weights of word support to the first half of each set's test images, and tries each set on the others'.

The more references an image has, the likelier that one holds a true word. Their number is therefore one of the inputs,
and the constant is given for 2.5 of them.
"""

import math

import torch
from torch import Tensor

from rows import Row, RowRunner
from scoring import Scorer
from sets import DataSet, parser_with_sets, read_sets
from uncap.models.matched.support import WordSupport
from uncap.models.matched.word_kinds import Kind
from uncap.models.matching.base import ImageFeatures
from uncap.models.text.words import split

_SETS = ("flickr8k", "aerial", "birds", "fashion", "textures", "scans", "xray")
_INPUTS = ("share", "along", "rate", "spread", "constant")
_LEAST_SHARE, _REFERENCES = 0.08, 2.5


def examples(data: DataSet) -> tuple[Tensor, Tensor]:
    """(words, inputs) for the ordinary words that some of an image's best sentences hold, and whether each is right."""
    bundle, scorer = RowRunner().bundle(Row(data, {"method": "retrieval"})), Scorer(data)
    lexicon, matcher, half = bundle.lexicon, bundle.datastore.matcher.by_embeddings, len(scorer.ids) // 2
    assert lexicon and matcher
    images = data.parts("test", "encoder").features(scorer.ids[:half])
    seen, support = (
        ImageFeatures.embedded(torch.stack([one["encoder"] for one in images])),
        WordSupport(lexicon, matcher),
    )
    shares, references = support.shares(support.nearest(seen)), list(scorer.texts.values())[:half]
    right, evidence = torch.zeros_like(shares[0]), support.evidence(seen, shares)
    for flags, texts in zip(right, references, strict=True):
        flags[[lexicon.numbers[word] for text in texts for word in split(text) if word in lexicon.numbers]] = 1
    counted = math.log(sum(map(len, references)) / half / _REFERENCES)
    inputs = [torch.as_tensor(value).expand_as(right) for value in (*(getattr(evidence, n) for n in _INPUTS), counted)]
    wanted = (shares[0] > _LEAST_SHARE) & (lexicon.kinds == Kind.ORDINARY)
    return torch.stack(inputs, dim=2)[wanted].double(), right[wanted].double()


def logistic_regression(sets: list[tuple[Tensor, Tensor]]) -> Tensor:
    """By Newton's method. Every set counts alike."""
    weights = torch.zeros(len(_INPUTS) + 1, dtype=torch.float64)
    for _ in range(8):
        chances = [(inputs @ weights).sigmoid() for inputs, _ in sets]
        slope = sum(x.T @ (y - p) / len(y) for (x, y), p in zip(sets, chances, strict=True))
        curve = sum(x.T * (p * (1 - p)) @ x / len(p) for (x, _), p in zip(sets, chances, strict=True))
        weights += torch.linalg.solve(curve, slope)
    return weights


def main() -> None:
    sets = read_sets(parser_with_sets(__doc__).parse_args())
    found = {name: examples(sets[name]) for name in _SETS}
    weights = zip((*_INPUTS, "references"), logistic_regression([*found.values()]).tolist(), strict=True)
    print(", ".join(f"{name} {weight:.2f}" for name, weight in weights))
    for name, (inputs, right) in found.items():
        chances = (inputs @ logistic_regression([found[other] for other in found if other != name])).sigmoid()
        print(
            f"{name}: fitted to the other sets, it expects {chances.mean():.0%} to be right, and {right.mean():.0%} are"
        )


if __name__ == "__main__":
    main()
