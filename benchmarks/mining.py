"""Why OC's attributes and relationships add little: how right the mined regions are, and what right ones would gain.

It reads the real captions of the training images, and the references, to diagnose. No method does.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import Image
from torch import Tensor

from quality import rows_of
from rows import Row, RowRunner, train
from scoring import Scorer, lead
from sets import parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.models.core.ragged import Ragged, even_sample
from uncap.models.matching.grounding import Grounding
from uncap.models.pairing.base import TermInputs
from uncap.models.pairing.mining import find, images_of
from uncap.models.pairing.object_centric import ObjectCentric, ObjectCentricConfig, Want
from uncap.models.text.english import COLOURS, singular
from uncap.models.text.parser import parse
from uncap.models.text.terms import known_as
from uncap.models.text.words import split
from uncap.models.training.examples import Examples
from uncap.models.vision.encoders.base import EncoderConfig
from uncap.models.vision.regions import Regions
from uncap.models.vision.registry import identify_encoder, load_encoder
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_records
from uncap.pipelines.stored.parts import Parts

_CROPS = 300
_FREQUENCY_WEIGHT = 0.15


@dataclass(frozen=True)
class Described:
    """Some images. named: for each, how many of its captions have each want. standard, slots: (images, terms)."""

    named: Sequence[Counter[Want]]
    standard: Tensor
    slots: Tensor
    boxes: Tensor

    @classmethod
    def of(cls, parts: Parts, ids: Sequence[str], texts: Sequence[Sequence[str]], grounding: Grounding) -> "Described":
        numbers = {term.name: number for number, term in enumerate(grounding.terms)}

        def wants(text: str) -> list[Want]:
            graph = parse(tuple(split(text)))
            names = [(f"{quality} {known_as(numbers, name)}",) * 2 for name, quality in graph.qualities]
            names += [(known_as(numbers, first), known_as(numbers, last)) for first, _, last in graph.triplets]
            return [(numbers[first], numbers[last]) for first, last in names if first in numbers and last in numbers]

        regions = Regions.stack([image["detector"] for image in parts.features(ids)]).to(torch.float32)
        best = (grounding.scorer.best(regions[part]) for part in torch.arange(len(ids)).split(64))
        logits, slots = map(torch.cat, zip(*best, strict=True))
        named = [Counter(want for text in some for want in wants(text)) for some in texts]
        return cls(named, grounding.standardise(logits), slots, regions.boxes)


class TrueRegions(ObjectCentric):
    """An attribute's or a relationship's regions come from the images whose own captions name it."""

    def __init__(self, config: ObjectCentricConfig, images: Described) -> None:
        super().__init__(config)
        self.images, self.holders = images, defaultdict(list)
        self.right: dict[str, float] = {}
        for place, wants in enumerate(images.named):
            for want in wants:
                self.holders[want].append(place)

    def mine(self, wants: Sequence[Want], inputs: TermInputs) -> Ragged:
        mined, rows, scored = super().mine(wants, inputs), [], defaultdict(list)
        for number, want in enumerate(wants):
            ours, true, kind = mined.row(number), self.holders[want], inputs.grounding.terms[want[0]].kind
            if want[0] == want[1] and kind == "object":
                rows.append(ours)
                continue
            if ours:
                right = np.isin(images_of(torch.tensor(ours)), true).mean()
                scored["relationships" if kind == "object" else "attributes"] += [right] * len(true)
            places = torch.tensor(true, dtype=torch.long)
            rows.append(find(places, self.images.slots[places][:, want]).tolist())
        self.right = {name: float(np.mean(shares)) for name, shares in scored.items()}
        return Ragged.of(rows)


def colour_terms(grounding: Grounding) -> dict[str, dict[str, int]]:
    """Object -> colour -> the term of both."""
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for number, term in enumerate(grounding.terms):
        colour, _, name = term.name.partition(" ")
        if term.kind == "attribute-object" and colour in COLOURS:
            found[name][colour] = number
    return dict(found)


def recoloured(caption: str, choose: Callable[[str], str | None]) -> str:
    """The colours before each object give way to the one that is chosen for it, if any is."""
    words = split(caption)
    joined = [w == "and" and {*words[max(0, n - 1) : n + 2]} - COLOURS == {"and"} for n, w in enumerate(words)]
    marked = groupby(zip(words, joined, strict=True), key=lambda pair: pair[0] in COLOURS or pair[1])
    runs = [(coloured, [word for word, _ in run]) for coloured, run in marked]
    written = []
    for (coloured, run), (_, after) in zip(runs, [*runs[1:], (False, [""])], strict=True):
        written += [colour] if coloured and (colour := choose(singular(after[0]))) else run
    return " ".join(written)


class Colours:
    """An object's colour in an image, by the detector and by the image's captions."""

    def __init__(self, images: Described, grounding: Grounding) -> None:
        self.images, self.terms = images, colour_terms(grounding)
        self.merit = images.standard + _FREQUENCY_WEIGHT * grounding.shares.log()

    def detected(self, image: int, name: str) -> str | None:
        terms = self.terms.get(name, {})
        return max(terms, key=lambda colour: float(self.merit[image, terms[colour]]), default=None)

    def true(self, image: int, name: str) -> str | None:
        votes = {colour: self.images.named[image][term, term] for colour, term in self.terms.get(name, {}).items()}
        return max(filter(votes.get, votes), key=votes.__getitem__, default=None)


def judge_crops(colours: Colours, files: Sequence[Path], grounding: Grounding) -> None:
    """The detector beside the encoder on a region's crop, where captions give the object a colour."""
    numbers = {term.name: number for number, term in enumerate(grounding.terms)}
    cases = [(n, name) for n in range(len(files)) for name in colours.terms if colours.true(n, name)]
    encoder, right = load_encoder(identify_encoder(EncoderConfig()), device=torch.device("cpu")), defaultdict(list)
    cases, prompts = [cases[place] for place in even_sample(len(cases), _CROPS).tolist()], {}
    for image, name in cases:
        terms, picture = colours.terms[name], Image.open(files[image]).convert("RGB")
        box = colours.images.boxes[image, colours.images.slots[image, numbers[name]]] * torch.tensor(picture.size * 2)
        pixels = encoder.prepare(picture.crop((*box[:2].floor().tolist(), *box[2:].ceil().tolist())))
        if pixels is None:
            continue
        if name not in prompts:
            prompts[name] = encoder.embed([f"a photo of a {colour} {name}." for colour in terms]).float()
        fits = prompts[name] @ encoder.extract([pixels])[0].features[0].float()
        for judge, colour in (("detector", colours.detected(image, name)), ("encoder", [*terms][fits.argmax()])):
            right[judge].append(colours.images.named[image][(terms[str(colour)],) * 2] > 0)
    for judge, hits in right.items():
        print(f"The {judge} names a colour that the captions give in {np.mean(hits):.0%} of {len(hits)} regions.")


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("--tables", type=Path, default=Path(__file__).with_name("tables.yaml"))
    arguments = parser.parse_args()
    table = yaml.safe_load(arguments.tables.read_text())["tables"]["oc-length"]
    *_, plain, richer = rows_of(table, read_sets(arguments), None, None).values()
    runner, data = RowRunner(), richer[0].data
    data.require("detector")
    runner([row for row in (*plain, *richer) if not row.result.exists()])
    prepared, scorer, captions = runner.prepared(richer[0]), Scorer(data), defaultdict(list)
    assert prepared.grounded and prepared.images.parts
    grounding, ids, test = prepared.grounded.grounding, prepared.images.ids, data.parts("test", "detector")
    for record in read_records(Location.of(data.path("pairs")), Limits()).kept:
        captions[record.key].append(record.text)
    pool = Described.of(prepared.images.parts, ids, [captions[name] for name in ids], grounding)
    colours = Colours(Described.of(test, scorer.ids, list(scorer.texts.values()), grounding), grounding)

    def stored(row: Row, part: str) -> Any:
        return json.loads(row.result.read())[part]

    def report(name: str, runs: Sequence[Sequence[str]]) -> None:
        each = np.mean([scorer(list(texts))["each"] for texts in runs], axis=0)
        objects = np.mean([stored(row, "each") for row in plain], axis=0)
        print(f"{name}: CIDEr {each.mean():.3f}, lead over objects alone {lead(each - objects)}", flush=True)

    written = [list(stored(row, "captions").values()) for row in richer]
    report("With both", written)
    for name, choose in (("The detector's colours", colours.detected), ("The references' colours", colours.true)):
        report(name, [[recoloured(text, partial(choose, n)) for n, text in enumerate(texts)] for texts in written])
    judge_crops(colours, [data.path("test") / name for name in scorer.ids], grounding)

    pairing, images, written = TrueRegions(richer[0].recipe.pairing, pool), list(test.features(scorer.ids)), []
    pairs = pairing.pair_by_terms(prepared.grounded.term_inputs(None, None))
    print(", ".join(f"{share:.0%} of the regions mined for {name} are right" for name, share in pairing.right.items()))
    examples = Examples.of(prepared.tokens, pairs, prepared.text.corpus.held_out())
    for row in richer:
        bundle = prepared.assemble(row.recipe, *train(row.recipe, prepared, examples))
        written.append([caption.text for caption in bundle.caption(images)])
    report("Trained on true regions", written)


if __name__ == "__main__":
    main()
