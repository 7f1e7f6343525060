"""A multilingual text encoder, which finds the English for words and phrases that no dictionary gave."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.core.weights import fetch, quiet_loading
from uncap.models.text.english import COLOURS, FUNCTION_WORDS, NUMBERS, is_known
from uncap.models.text.generic import generic_terms

FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")

_COMMON_WORDS = 5000
_LEAST_SIMILARITY = 0.6
_VISIBLE_BONUS = 0.03


class TextEncoder:
    def __init__(self, weights: str) -> None:
        from transformers import AutoModel, PreTrainedTokenizerFast

        folder, _ = fetch(weights, FILES)
        with quiet_loading():
            self._tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
            self._network = AutoModel.from_pretrained(folder, dtype=torch.float32).eval()

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """(texts, width), of unit length: the mean over each text's tokens."""
        parts = []
        for start in range(0, len(texts), 256):
            batch = list(texts[start : start + 256])
            tokens = self._tokenizer(batch, padding=True, truncation=True, max_length=32, return_tensors="pt")
            states = self._network(tokens["input_ids"], tokens["attention_mask"]).last_hidden_state
            parts.append((states * tokens["attention_mask"][..., None]).sum(dim=1))
        return functional.normalize(torch.cat(parts), dim=-1)

    @cached_property
    def _english(self) -> tuple[list[str], Tensor, Tensor]:
        """The candidates, their embeddings, and a head start for the words of things that can be seen."""
        visible = sorted({*generic_terms(), *COLOURS, *NUMBERS})
        vocabulary = self._tokenizer.get_vocab()
        # A tokeniser lists its pieces from the most frequent down.
        pieces = [piece.removeprefix("▁") for piece in sorted(vocabulary, key=vocabulary.get) if piece[0] == "▁"]
        common = [word for word in pieces if len(word) > 2 and word.isascii() and word.islower() and is_known(word)]
        words = list(dict.fromkeys([*visible, *sorted(FUNCTION_WORDS), *common[:_COMMON_WORDS]]))
        return words, self.embed(words), _VISIBLE_BONUS * (torch.arange(len(words)) < len(visible))

    def nearest_english(self, texts: Sequence[str]) -> dict[str, list[str]]:
        """The texts that have an English word close to them, as a dictionary."""
        words, embeddings, bonus = self._english
        best = (self.embed(texts) @ embeddings.T + bonus).max(dim=1)
        found = zip(texts, best.values.tolist(), best.indices.tolist(), strict=True)
        return {text: [words[number]] for text, similarity, number in found if similarity >= _LEAST_SIMILARITY}
