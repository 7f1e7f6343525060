"""Translating English captions with T5: OC's "Baseline-translate" (section 4.4)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from uncap.models.core.weights import fetch, quiet_loading

_FILES = ("config.json", "model.safetensors", "tokenizer.json")
_LANGUAGES = {"fr": "French", "de": "German", "ro": "Romanian"}


@lru_cache(maxsize=1)
def _translator(weights: str) -> tuple[Any, Any]:
    from transformers import PreTrainedTokenizerFast, T5ForConditionalGeneration

    folder, _ = fetch(weights, _FILES)
    with quiet_loading():
        special = {"pad_token": "<pad>", "eos_token": "</s>"}
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"), **special)
        return tokenizer, T5ForConditionalGeneration.from_pretrained(folder).eval()


def translate(texts: Sequence[str], language: str, weights: str) -> list[str]:
    """An empty text stays empty."""
    tokenizer, network = _translator(weights)
    prompts = [f"translate English to {_LANGUAGES[language]}: {text}" for text in texts]
    tokens = tokenizer(prompts, padding=True, return_tensors="pt")
    room = max(64, 2 * tokens["input_ids"].shape[1] + 16)
    written = network.generate(tokens["input_ids"], attention_mask=tokens["attention_mask"], max_new_tokens=room)
    translated = tokenizer.batch_decode(written, skip_special_tokens=True)
    return [text and theirs.strip() for text, theirs in zip(texts, translated, strict=True)]
