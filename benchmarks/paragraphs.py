"""What a paragraph adds to one sentence; and, where the references are reports, how like them it is."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, permutations
from pathlib import Path

import numpy as np

from rows import Row, RowRunner
from scoring import Scorer
from sets import DataSet, parser_with_sets, read_sets
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.metrics.truth import verdicts
from uncap.models.text.words import split
from uncap.models.wording.request import Request
from uncap.pipelines.stored.bundles import read_bundle

_SETS = ("flickr8k", "birds", "xray")
_FINDINGS = {
    "cardiomegaly": r"cardiomegaly|enlarge\w* (?:of the )?(?:heart|cardi)|(?:heart|cardiac)[\w ]{0,30} enlarged",
    "effusion": r"effusion",
    "pneumothorax": r"pneumothora",
    "edema": r"edema|congestion",
    "opacity": r"opacit|consolidat|infiltrate|airspace disease|pneumonia",
    "atelectasis": r"atelecta",
    "granuloma": r"granulom",
    "nodule": r"nodul|\bmass",
    "scar": r"\bscar|cicatri|fibrosis",
    "emphysema": r"emphysem|hyper(?:inflat|expan|disten)",
    "fracture": r"fracture",
    "spine": r"degenerative|spondylosis|osteophyte|scoliosis|vertebrae|\bspine",
}
"""How a report or a label of labels.csv names each. None of this is known to the model."""
_DENIAL = re.compile(r"\b(?:no|not|without|negative for|free of|clear of)\b")
_NORMAL = {
    "cardiomegaly": r"(?:heart|cardi[ao]\w*)\b.*\b(?<!upper limits of )(?:normal|unremarkable)|normal (?:heart|cardi)",
    "opacity": r"lungs (?:are |appear )?clear|clear lungs",
}


def sentences(text: str) -> list[str]:
    return [part for part in re.split(r"[.!?。](?!\d)", text.lower()) if split(part)]


def most_shared(text: str) -> float:
    """The greatest share of one sentence's words that another has."""
    pairs = permutations(map(split, sentences(text)), 2)
    return max((sum(word in theirs for word in ours) / len(ours) for ours, theirs in pairs), default=0.0)


def findings(report: str) -> tuple[set[str], set[str]]:
    """Those that it affirms, and those that it denies. A denial holds to the end of its sentence."""
    affirmed, denied = set[str](), set[str]()
    for sentence in sentences(report):
        denial = _DENIAL.search(sentence)
        denied.update(name for name, normal in _NORMAL.items() if re.search(normal, sentence))
        for name, pattern in _FINDINGS.items():
            if found := re.search(pattern, sentence):
                (denied if denial and denial.start() < found.end() else affirmed).add(name)
    return affirmed, denied


def constant_report(reports: Sequence[str]) -> str:
    """The corpus's text whose words and pairs of words are nearest to the mean of all."""
    grams = [{*words, *pairwise(words)} for words in map(split, reports)]
    centre = defaultdict[object, float](float)
    for some in grams:
        for gram in some:
            centre[gram] += len(some) ** -0.5
    return reports[int(np.argmax([sum(map(centre.__getitem__, some)) / max(1, len(some)) ** 0.5 for some in grams]))]


def of_reports(texts: list[str], scorer: Scorer, labels: Path) -> dict[str, float]:
    with labels.open(encoding="utf-8") as opened:
        labelled = {row["image"]: findings(row["label"].replace(";", ". "))[0] for row in csv.DictReader(opened)}
    true, (affirmed, denied) = [labelled[name] for name in scorer.ids], zip(*map(findings, texts), strict=True)
    hits = sum(len(ours & theirs) for ours, theirs in zip(affirmed, true, strict=True))
    scores = scorer(texts)["figures"]
    return {name: value for name, value in scores.items() if name in ("Bleu_4", "ROUGE_L", "CIDEr", "Distinct")} | {
        "words": scores["Words"],
        "sentences": float(np.mean([len(sentences(text)) for text in texts])),
        "contradict themselves": float(np.mean([bool(a & d) for a, d in zip(affirmed, denied, strict=True)])),
        "F1 of findings": 2 * hits / (sum(map(len, affirmed)) + sum(map(len, true))),
    }


def gain(one: list[str], many: list[str], scorer: Scorer) -> dict[str, float]:
    """Over all images, and the ratio and the rise again over the second half."""
    figures, counts = dict[str, float](), []
    for texts in (one, many):
        judged = verdicts(dict(zip(scorer.texts, texts, strict=True)), scorer.texts, scorer.language).values()
        counts.append(np.array([[len(verdict.right), len(verdict.wrong)] for verdict in judged]))
    for part, first in (("", 0), (", second half", len(one) // 2)):
        (right, wrong), (more_right, more_wrong) = (some[first:].mean(axis=0) for some in counts)
        shares = wrong / (right + wrong), more_wrong / (more_right + more_wrong)
        if not first:
            figures |= {"right": right, "right in a paragraph": more_right}
            figures |= {"wrong share": shares[0], "wrong share in a paragraph": shares[1]}
        figures |= {f"times as many{part}": more_right / right, f"points more wrong{part}": 100 * np.diff(shares)[0]}
    written = [len(sentences(text)) for text in many if text]
    figures |= {"sentences": float(np.mean(written)), "with two to six": float(np.mean(np.isin(written, range(2, 7))))}
    return figures | {"most shared": max(map(most_shared, many))}


def measured(
    bundle: Bundle, data: DataSet, scorer: Scorer, guess: bool
) -> tuple[dict[str, dict[str, float]], dict[str, list[str]]]:
    images, written = list(data.parts("test", "encoder").features(scorer.ids)), dict[str, list[str]]()

    def texts(guess: bool, whole: bool) -> list[str]:
        request = Request.of(bundle.recipe.decoding, {"guess": guess, "length": "paragraph" if whole else None})
        found = [caption.text for caption in bundle.caption(images, request)]
        return written.setdefault("--guess " * guess + ("paragraph" if whole else "sentence"), found)

    if data.facts.get("labelled") == "findings":
        return {"--guess": of_reports(texts(True, True), scorer, data.path("labels"))}, written
    return {"--guess" if guess else "default": gain(texts(guess, False), texts(guess, True), scorer)}, written


def main() -> None:
    parser = parser_with_sets(__doc__)
    parser.add_argument("names", nargs="*", default=_SETS, metavar="SET")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", type=Path, help="a folder with a bundle for each set, to use instead of training")
    parser.add_argument("--guess", action="store_true", help="reports are always written so")
    arguments = parser.parse_args()
    sets = read_sets(arguments)
    for name in arguments.names:
        data, runner, runs = sets[name], RowRunner(), []
        data.require("encoder")
        scorer = Scorer(data)
        for seed in range(1 if arguments.models else arguments.seeds):
            row = Row(data, {"seed": seed})
            if arguments.models:
                bundle = read_bundle(Location.of(arguments.models / name))
            else:
                bundle = runner.prepared(row).calibrated(runner.bundle(row))
            figures, written = measured(bundle, data, scorer, arguments.guess)
            runs.append(figures)
        (arguments.work / f"paragraphs-{name}.json").write_text(json.dumps({"images": scorer.ids} | written))
        rows = {kind: {key: np.mean([run[kind][key] for run in runs]) for key in runs[0][kind]} for kind in runs[0]}
        if data.facts.get("labelled") == "findings":
            constant = constant_report(data.path("sentences").read_text(encoding="utf-8").splitlines())
            others = {"constant": [constant] * len(scorer.ids), "references": [t[0] for t in scorer.texts.values()]}
            rows |= {kind: of_reports(texts, scorer, data.path("labels")) for kind, texts in others.items()}
        for kind, found in rows.items():
            print(f"{name}, {kind}: " + ", ".join(f"{key} {value:.3f}" for key, value in found.items()), flush=True)


if __name__ == "__main__":
    main()
