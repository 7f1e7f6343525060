"""The self-critical reward beside pycocoevalcap's CIDEr, on a training batch of 50 with two captions each."""

import argparse
import timeit
from pathlib import Path

from pycocoevalcap.cider.cider_scorer import CiderScorer

from machine import processor
from uncap.models.metrics.cider import Cider
from uncap.models.text.corpus import Corpus, CorpusConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    tokens = Corpus(parser.parse_args().sentences.read_text().splitlines()[:150], CorpusConfig()).tokens()
    padded, texts = tokens.padded()[0], [" ".join(map(str, tokens.row(n))) for n in range(len(tokens))]
    size = len(texts) // 3
    candidates, references = padded[: 2 * size], padded[2 * size : 3 * size].repeat(2, 1)
    cider = Cider.of(references[:, None])

    def toolkit() -> list[float]:
        scorer = CiderScorer()
        for number in range(2 * size):
            scorer += (texts[number], [texts[2 * size + number % size]])
        return list(scorer.compute_score()[1])

    def ours() -> list[float]:
        return cider(candidates.view(2, size, -1), references[:size]).flatten().tolist()

    difference = max(abs(a - b) for a, b in zip(ours(), toolkit(), strict=True))
    fast, slow = (min(timeit.repeat(work, number=5, repeat=10)) for work in (ours, toolkit))
    print(f"{processor()}\nLargest difference {difference:.1e}; {slow / fast:.1f}× as fast.")


if __name__ == "__main__":
    main()
