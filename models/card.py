"""A bundle's model card."""

import re

import yaml

from uncap.models.bundle import Bundle
from uncap.models.text.tokenizers import FIRST_TOKEN
from uncap.models.vision.registry import kind_of


def _text(value: object) -> str:
    """Users' words, kept from being read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(str(value).split()))


def _vision(bundle: Bundle) -> dict[str, str]:
    rows = {}
    for role, model in bundle.vision.items():
        rows[role.capitalize()] = f"{model}, {kind_of(model).track}"
        rows[f"{role.capitalize()} weights"] = f"{model.weights}, revision {model.revision or 'none'}"
    return rows


def _training(bundle: Bundle) -> dict[str, str]:
    if bundle.captioner is None:
        return {}
    last, tokenizer = bundle.facts["last_epoch"], bundle.captioner.tokenizer
    rows = {
        "Vocabulary": f"{len(tokenizer) - FIRST_TOKEN:,} {tokenizer.name}",
        "Parameters": f"{sum(parameter.numel() for parameter in bundle.captioner.parameters()):,}",
        "Training": f"{last['step']:,} steps, to the end of epoch {last['epoch']}",
    }
    return rows | ({"Held-out loss": f"{last['held_out_loss']:.3f} a token"} if "held_out_loss" in last else {})


def describe(bundle: Bundle) -> dict[str, str]:
    facts, recipe, coverage = bundle.facts, bundle.recipe, bundle.facts.get("coverage")
    captions = f"with {facts['pairs']:,} captions" if facts["pairs"] else "without captions"
    images = coverage["images"] if coverage else facts["images"]
    rows = {
        "Method": f"{recipe.method}, seed {recipe.seed}",
        "Matching": f"by {recipe.matching.by}",
        **_vision(bundle),
        "Images": f"{images:,}, {captions}" if images else "none",
        "Sentences": f"{facts['trained_sentences']:,} trained on, from {facts['sentences_file']}",
        "Sentences inside": f"{kept:,} of the corpus, word for word" if (kept := len(bundle.datastore)) else "none",
        "Blocked words": f"{len(recipe.decoding.blocked):,}",
    }
    rows |= {"Styles": ", ".join(bundle.datastore.style_names)} if bundle.datastore.style_names else {}
    rows |= {"Reviewed captions": f"{len(bundle.corrections.captions):,}"} if bundle.corrections else {}
    if coverage:
        rows["Language"] = recipe.corpus.language
        rows["Object terms"] = f"{coverage['found_terms']:,} of {coverage['terms']:,} found in the images"
    if "training_coverage" in facts:
        rows["Object coverage"] = f"{facts['training_coverage']:.1%} of the objects named were shown in training"
    rows |= {"Concept extractor": f"trained on the labels of {facts['labels']}"} if facts["labels"] else {}
    return rows | ({"Settings": facts["chosen"]} if "chosen" in facts else {}) | _training(bundle)


def _front_matter(bundle: Bundle) -> str:
    """What the Hugging Face hub reads. The language is known only where one was needed or named."""
    facts: dict[str, object] = {"library_name": "uncap", "pipeline_tag": "image-to-text"}
    facts["tags"] = ["image-captioning", "unpaired", bundle.recipe.method]
    if published := [model.weights for model in bundle.vision.values() if model.revision]:
        facts["base_model"] = published
    if bundle.grounding or bundle.recipe.corpus.language != "en":
        facts["language"] = [bundle.recipe.corpus.language]
    return yaml.safe_dump(facts, sort_keys=False)


def model_card(bundle: Bundle) -> str:
    table = "\n".join(f"| {name} | {_text(value)} |" for name, value in describe(bundle).items())
    known = missed = ""
    if coverage := bundle.facts.get("coverage"):
        found, missing = (_text(", ".join(row[0] for row in coverage[key][:20])) for key in ("found", "missing"))
        known = f"\n\nThe objects that it knows best: {found}."
        missed = (
            f"\n- Frequent terms that no training image held, and that it therefore cannot see: {missing or 'none'}."
        )
    pairing = "with some pairs" if bundle.facts["pairs"] or bundle.corrections else "without pairs"
    inside = (
        "\n- Its files hold sentences of the corpus, which guide and rank its captions. If the corpus is private,"
        " train with `reranking.sentences=0`."
    )
    kept = inside if len(bundle.datastore) else ""
    if bundle.datastore.terms is not None:
        kept += (
            "\n- Its files list the concepts of each of many sentences of the corpus. If the corpus is private,"
            " train with `pairing.voters=0`."
        )
    if bundle.expansion:
        kept += (
            "\n- Its files hold the training images' embeddings, which say roughly what they show. If the images are"
            " private, train with `reranking.expansion=0`."
        )
    return f"""---
{_front_matter(bundle)}---

# An image captioner trained {pairing}

uncap trained this model. To use it, run `uncap caption --model THIS_FOLDER
photo.jpg`, or call `uncap.load("THIS_FOLDER").caption(["photo.jpg"])`. If it is on the Hugging Face hub, its name
there will do for the folder.

| | |
|---|---|
{table}{known}

## Limits

- It has not been scored against references unless its maker says so; `uncap evaluate` does that.
- It writes only words of its corpus, and can repeat its sentences, biases and offensive language.{kept}
- It guesses actions, counts, ages and genders from what is usual in the corpus, and is often wrong. Review its
  captions before anyone relies on them, as alternative text for example.{missed}
- The licences of the images, the sentences and the pretrained models apply to this model too.
"""
