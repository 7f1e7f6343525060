"""OWL-ViT, the open-vocabulary detector.

A region's logit for a term is (e · q + shift) × scale. Its features are e, the normalised class embedding, and
its cues are shift and scale; q is the normalised text embedding of "a photo of a TERM".
"""

from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uncap.models.config import digest
from uncap.models.detectors.base import Detector, DetectorIdentity, standardise
from uncap.models.detectors.weights import quiet_loading, remembered
from uncap.models.regions import Regions, corners

_MEAN, _DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def generic_terms() -> list[str]:
    text = files("uncap.models.detectors").joinpath("generic_terms.txt").read_text(encoding="utf-8")
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    return [term.strip() for line in lines for term in line.split(",") if term.strip()]


def select(logits: Tensor, count: int) -> Tensor:
    """(batch, n, generic terms) logits -> the (batch, count) regions to keep, best first.

    Ranking by confidence alone fills the places with second-best boxes around the main subject. So a region
    is marked down by how far it trails the best region for the same term.
    """
    behind = logits.amax(dim=1, keepdim=True) - logits
    merit = (logits - 20 * behind).amax(dim=2)
    return merit.topk(min(count, merit.shape[1]), dim=1).indices


class OwlVit(Detector):
    default_weights = "google/owlvit-base-patch32"
    files = (*Detector.files, "vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json")
    preprocessing = "bicubic-square-1"
    selection = "generic-terms-1"
    track = "open vocabulary"
    found_logit = -5.0
    sure_logit = -2.3
    absent_logit = -25.0

    def __init__(self, identity: DetectorIdentity, precision: str, device: torch.device) -> None:
        from transformers import OwlViTForObjectDetection

        super().__init__(identity, precision, device)
        with quiet_loading():
            self.network = OwlViTForObjectDetection.from_pretrained(self.folder, dtype=torch.float32)
        self.network.eval().to(self.device)
        self._lower(self.network.owlvit.vision_model)

    @property
    def widths(self) -> tuple[int, int]:
        return self.network.class_head.dense0.out_features, 2

    def _detect(self, pixels: Tensor) -> Regions:
        with self._autocast():
            grid, _ = self.network.image_embedder(standardise(pixels, _MEAN, _DEVIATION), interpolate_pos_encoding=True)
        grid = grid.float()
        tokens, head = grid.flatten(1, 2), self.network.class_head
        candidates = Regions.of(
            features=functional.normalize(head.dense0(tokens), dim=-1),
            boxes=corners(self.network.box_predictor(tokens, grid, interpolate_pos_encoding=True)),
            scores=tokens.new_zeros(tokens.shape[:2]),
            cues=torch.cat([head.logit_shift(tokens), functional.elu(head.logit_scale(tokens)) + 1], dim=-1),
        )
        return self.best_of(candidates)

    def best_of(self, candidates: Regions) -> Regions:
        """Scores a batch of candidates against the generic terms, and keeps the best."""
        logits = self.logits(candidates, self._generic_queries)
        scored = Regions.of(candidates.features, candidates.boxes, logits.amax(dim=2).sigmoid(), candidates.cues)
        return scored.gather(select(logits, self.identity.regions))

    @cached_property
    def _generic_queries(self) -> Tensor:
        """Cached on disk, because the text tower would add seconds to every start."""
        terms = generic_terms()
        return remembered(digest(self.identity.checksum, terms), lambda: self.embed(terms)).to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import CLIPTokenizer

        with quiet_loading():
            return CLIPTokenizer.from_pretrained(self.folder)

    @torch.inference_mode()
    def embed(self, phrases: Sequence[str]) -> Tensor:
        model = self.network.owlvit
        longest = model.config.text_config.max_position_embeddings
        queries = [torch.empty(0, self.widths[0])]
        for start in range(0, len(phrases), 128):
            prompts = [f"a photo of a {phrase}" for phrase in phrases[start : start + 128]]
            tokens = self._tokenizer(prompts, padding=True, truncation=True, max_length=longest, return_tensors="pt")
            pooled = model.text_model(**tokens.to(self.device)).pooler_output
            queries.append(functional.normalize(model.text_projection(pooled), dim=-1).cpu())
        return torch.cat(queries)

    @staticmethod
    def cue_width(queries: Tensor) -> int:
        return 2

    @staticmethod
    def blend(summed: Tensor) -> Tensor:
        return functional.normalize(summed, dim=-1)

    @staticmethod
    def logits(regions: Regions, queries: Tensor) -> Tensor:
        shift, scale = regions.cues.float().split(1, dim=-1)
        return (regions.features.float() @ queries.T).add_(shift).mul_(scale)
