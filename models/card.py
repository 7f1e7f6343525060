"""A bundle's model card."""

import re

from uncap.models.bundle import Bundle
from uncap.models.vision.registry import back_end


def _text(value: object) -> str:
    """Users' words, kept from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(str(value).split()))


def describe(bundle: Bundle) -> dict[str, str]:
    facts, coverage = bundle.facts, bundle.facts["coverage"]
    last, detector = facts["last_epoch"], bundle.detector
    rows = {
        "Method": f"{bundle.recipe.method}, seed {bundle.recipe.seed}",
        "Detector": f"{detector}, {back_end(detector.name).track}",
        "Detector weights": f"{detector.weights}, revision {detector.revision or 'none'}",
        "Images": f"{coverage['images']:,}, "
        + (f"with {facts['pairs']:,} captions" if facts["pairs"] else "without captions"),
        "Sentences": f"{facts['trained_sentences']:,} trained on, from {facts['sentences_file']}",
        "Language": bundle.recipe.corpus.language,
        "Sentences inside": f"{len(bundle.datastore):,} of the corpus, word for word"
        if len(bundle.datastore)
        else "none",
        "Blocked words": f"{len(bundle.recipe.decoding.blocked):,}",
        "Object terms": f"{coverage['found_terms']:,} of {coverage['terms']:,} found in the images",
        "Object coverage": f"{facts['training_coverage']:.1%} of the objects named were shown in training",
        "Vocabulary": f"{len(bundle.vocabulary.words):,} words",
        "Parameters": f"{sum(parameter.numel() for parameter in bundle.captioner.parameters()):,}",
        "Training": f"{last['step']:,} steps, to the end of epoch {last['epoch']}",
    }
    rows |= {"Concept extractor": f"trained on the labels of {facts['labels']}"} if facts["labels"] else {}
    rows |= {"Settings": facts["chosen"]} if "chosen" in facts else {}
    return rows | ({"Held-out loss": f"{last['held_out_loss']:.3f} a word"} if "held_out_loss" in last else {})


def model_card(bundle: Bundle) -> str:
    table = "\n".join(f"| {name} | {_text(value)} |" for name, value in describe(bundle).items())
    coverage = bundle.facts["coverage"]
    known = _text(", ".join(row[0] for row in coverage["found"][:20]))
    missed = _text(", ".join(row[0] for row in coverage["missing"][:20]))
    pairing = "with some pairs" if bundle.facts["pairs"] else "without pairs"
    inside = (
        "\n- Its files hold sentences of the corpus, which guide and rank its captions. If the corpus is private,"
        " train with `reranking.sentences=0`."
    )
    kept = inside if len(bundle.datastore) else ""
    return f"""---
library_name: uncap
pipeline_tag: image-to-text
---

# An image captioner trained {pairing}

uncap trained this model. To use it, run `uncap caption --model THIS_FOLDER
photo.jpg`, or call `uncap.load("THIS_FOLDER").caption(["photo.jpg"])`.

| | |
|---|---|
{table}

The objects that it knows best: {known}.

## Limits

- It has not been scored against references unless its maker says so; `uncap evaluate` does that.
- It writes only words of its corpus, and can repeat its sentences, biases and offensive language.{kept}
- It guesses actions, counts, ages and genders from what is usual in the corpus, and is often wrong. Review its
  captions before anyone relies on them, as alternative text for example.
- Frequent terms that no training image held, and that it therefore cannot see: {missed or "none"}.
- The licences of the images, the sentences and the detector apply to this model too.
"""
