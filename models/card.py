"""A bundle's model card."""

import hashlib
import re

import yaml

from uncap.models.bundle import Bundle
from uncap.models.text.tokenizers import FIRST_TOKEN
from uncap.models.vision_models import kind_of

NOT_NAMED = "(its maker's own copy)"
"""What an exported model has for the place of weights that are not from the hub."""
REPEATS = (
    "Any captioner can repeat sentences of its corpus, names and other private details included, even if its files "
    "hold none of them as text."
)
_SEAL = "<!-- uncap keeps this card up to date until you edit it. {} -->\n"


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
    source = f", from {facts['sentences_file']}" if "sentences_file" in facts else ""
    rows = {
        "Method": f"{recipe.method}, seed {recipe.seed}",
        "Matching": f"by {recipe.matching.by}",
        **_vision(bundle),
        "Images": f"{images:,}, {captions}" if images else "none",
        "Sentences": f"{facts['trained_sentences']:,} trained on{source}",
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
    rows |= {"Concept extractor": f"trained on the labels of {facts['labels']}"} if facts.get("labels") else {}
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


def _contents(bundle: Bundle) -> str:
    """What whoever has the folder can read in it."""
    held = []
    if len(bundle.datastore):
        held.append("Sentences of the corpus, word for word, which guide and rank its captions.")
    elif len(bundle.datastore.matcher):
        held.append("For many sentences of the corpus, an embedding or a list of words, but not the text.")
    if bundle.datastore.terms is not None:
        held.append(
            "The concepts of each of many sentences of the corpus, unless it is trained with `pairing.voters=0`."
        )
    if bundle.captioner:
        held.append("The words of the corpus, and weights that learned to write its sentences.")
    if bundle.recipe.decoding.blocked:
        held.append("The blocked words.")
    if bundle.expansion:
        held.append("The training images' embeddings, which say roughly what they show.")
    if bundle.pairs:
        held.append("The captions of `--pairs`, with the embeddings of their images.")
    if bundle.corrections:
        held.append("Reviewed captions, with the names and embeddings of their images.")
    advice = (
        "It was made by `uncap export`, and holds no file name, path, correction or image embedding."
        if bundle.facts.get("exported")
        else "It also names files and folders of its maker's. **Do not hand on this folder.** For a copy without names,"
        " corrections, images' embeddings or the sentences' text, run `uncap export --model THIS_FOLDER --out DIR`."
    )
    return "".join(f"- {line}\n" for line in held) + f"\n{advice}\n\n{REPEATS}"


def _sealed(text: str) -> str:
    return text + _SEAL.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def is_unedited(card: str) -> bool:
    """Whether it is as `model_card` gave it. Git may have changed its line ends."""
    card = card.replace("\r\n", "\n")
    return card == _sealed(card[: card.rfind("<!--")])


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
    return _sealed(f"""---
{_front_matter(bundle)}---

# An image captioner trained {pairing}

uncap trained this model. To use it, run `uncap caption --model THIS_FOLDER
photo.jpg`, or call `uncap.load("THIS_FOLDER").caption(["photo.jpg"])`. If it is on the Hugging Face hub, its name
there will do for the folder.

| | |
|---|---|
{table}{known}

## What its files hold

{_contents(bundle)}

## Limits

- It has not been scored against references unless its maker says so; `uncap evaluate` does that.
- It writes only words of its corpus, and can repeat its sentences, biases and offensive language.
- It guesses actions, counts, ages and genders from what is usual in the corpus, and is often wrong. Review its
  captions before anyone relies on them, as alternative text for example.{missed}
- The licences of the images, the sentences and the pretrained models apply to this model too.

""")
