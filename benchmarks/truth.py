"""How true the default's captions are, beside those of --guess. Run again, it trains nothing anew."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

import truth_checks
from rows import Row, RowRunner
from scoring import Scorer, area_under_curve
from sets import DataSet, parser_with_sets, read_sets
from uncap.models.bundle import Bundle, Caption
from uncap.models.metrics.truth import verdicts
from uncap.models.text.cleaning import clean
from uncap.models.text.english import FUNCTION_WORDS
from uncap.models.text.words import split
from uncap.models.wording.request import Request

_SETS = ("flickr8k", "coco", "aerial", "birds", "fashion", "textures", "scans", "xray")
_STRANGERS = {"fashion": "birds", "aerial": "flickr8k"}
_READER, _READ = "distilbert/distilgpt2", 200


@cache
def _reader() -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoTokenizer.from_pretrained(_READER), AutoModelForCausalLM.from_pretrained(_READER).eval()


@cache
@torch.inference_mode()
def _loss(text: str) -> float:
    tokenizer, model = _reader()
    tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text), *tokenizer.encode("\n")]])
    return float(model(tokens, labels=tokens).loss)


def fluency(texts: Sequence[str], corpus: Sequence[str]) -> dict[str, float]:
    """A language model's loss a token on some captions, and on a sentence of the corpus as long as each."""
    by_length, chance = defaultdict(list), random.Random(0)
    for sentence in corpus:
        by_length[len(split(sentence))].append(sentence)
    ours = [text for text in texts[:_READ] if text]
    theirs = [chance.choice(by_length[min(by_length, key=lambda n: abs(n - len(split(text))))]) for text in ours]
    return {"loss": float(np.mean([*map(_loss, ours)])), "corpus's loss": float(np.mean([*map(_loss, theirs)]))}


def of_support(captions: Sequence[Caption], scorer: Scorer) -> dict[str, float]:
    """How well support tells the words that a reference has from the others, and confidence the captions."""
    judged = verdicts({i: one.text for i, one in zip(scorer.texts, captions, strict=True)}, scorer.texts).values()
    right, wrong = (
        [
            word.support
            for one, verdict in zip(captions, judged, strict=True)
            for word in one.words
            if word.word.lower() in verdict[side]
        ]
        for side in (0, 1)
    )
    written = [(one.confidence, not verdict.wrong) for one, verdict in zip(captions, judged, strict=True) if one.text]
    figures = dict(zip(("mean confidence", "without a wrong word"), np.mean(written, axis=0).tolist(), strict=True))
    if sure := sum(support >= 0.9 for support in right + wrong):
        figures["right at 0.9"] = sum(support >= 0.9 for support in right) / sure
    return figures | {"area": area_under_curve(right, wrong)}


def repeating(texts: Sequence[str]) -> float:
    """The share of these texts that have a content word twice in one sentence."""
    sentences = [[[word for word in split(one) if word not in FUNCTION_WORDS] for one in clean(text)] for text in texts]
    return float(np.mean([any(len(set(words)) < len(words) for words in some) for some in sentences if some] or 0))


def measured(bundle: Bundle, data: DataSet, scorer: Scorer, corpus: Sequence[str], guess: bool) -> dict[str, Any]:
    images, request = (
        list(data.parts("test", "encoder").features(scorer.ids)),
        Request.of(bundle.recipe.decoding, {"guess": guess}),
    )
    bundle.warmed().caption(images[:64], request)
    start = time.process_time()
    captions = bundle.caption(images, request)
    seconds, texts = time.process_time() - start, [caption.text for caption in captions]
    result, by_file = scorer(texts), dict(zip(scorer.ids, texts, strict=True))
    figures = result["figures"] | of_support(captions, scorer) | {"seconds": seconds}
    figures |= {"repeating": repeating(texts), "corpus repeating": repeating(corpus[:: len(corpus) // 2000 + 1])}
    if "brands" in data.facts:
        figures |= truth_checks.titles(by_file, dict(zip(scorer.ids, scorer.texts.values(), strict=True)), corpus)
    if check := data.facts.get("labelled"):
        figures |= getattr(truth_checks, check)(by_file, data.path("labels"))
    each = [list(map(len, verdict)) for verdict in verdicts(result["captions"], scorer.texts).values()]
    return {"figures": figures, "each": each, "captions": by_file}


def one_seed(runner: RowRunner, sets: dict[str, DataSet], name: str, seed: int) -> dict[str, Any]:
    """The first seed also gives the fluency, and what a model does without its sentences or without training."""
    data, scorer, row = sets[name], Scorer(sets[name]), Row(sets[name], {"seed": seed})
    prepared = runner.prepared(row)
    models, corpus = {"default": prepared.calibrated(runner.bundle(row))}, prepared.text.corpus.sentences
    found = {"--guess": measured(models["default"], data, scorer, corpus, True)}
    if not seed:
        models["exported"] = replace(models["default"].without_sentences(), expansion=None)
        models["no training"] = runner.bundle(Row(data, {"method": "retrieval", "matching.images": 0}))
    for kind, bundle in models.items():
        found[kind] = measured(bundle, data, scorer, corpus, False)
        if other := _STRANGERS.get(name):
            strangers = bundle.caption(list(sets[other].parts("test", "encoder").features()))
            found[kind]["figures"][f"{other} declined"] = np.mean([one.status != "ok" for one in strangers])
    if not seed:
        found["default"]["figures"] |= fluency(list(found["default"]["captions"].values()), corpus)
    return found


def kept(runs: Sequence[dict[str, Any]], half: bool) -> str:
    """The default's right and wrong words as shares of those of --guess, with 95% intervals over the images."""
    ours, theirs = (np.mean([run[kind]["each"] for run in runs], axis=0) for kind in ("default", "--guess"))
    first = len(ours) // 2 * half
    draws = np.random.default_rng(0).integers(first, len(ours), (1000, len(ours) - first))
    low, high = np.quantile(ours[draws].sum(axis=1) / theirs[draws].sum(axis=1), [0.025, 0.975], axis=0)
    shares = ours[first:].sum(axis=0) / theirs[first:].sum(axis=0)
    return ", ".join(
        f"{side} {shares[n]:.0%} ({low[n]:.0%} to {high[n]:.0%})" for n, side in enumerate(("right", "wrong"))
    )


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="*", default=_SETS, metavar="SET")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    sets = read_sets(arguments)
    for name in arguments.names:
        for data in (sets[name], sets[_STRANGERS.get(name, name)]):
            data.require("encoder")
        runner = RowRunner()
        runs = [one_seed(runner, sets, name, seed) for seed in range(arguments.seeds)]
        (arguments.work / f"truth-{name}.json").write_text(json.dumps(runs))
        print(f"\n{name}: {kept(runs, False)}; second half: {kept(runs, True)}")
        for kind, first in runs[0].items():
            having = (
                [run[kind]["figures"][key] for run in runs if key in run.get(kind, {}).get("figures", ())]
                for key in first["figures"]
            )
            means = zip(first["figures"], map(np.mean, having), strict=True)
            print(
                f"  {kind}: "
                + ", ".join(f"{key} {value:.3f}" for key, value in means if not key.startswith(("Bleu", "ROUGE"))),
                flush=True,
            )


if __name__ == "__main__":
    main()
