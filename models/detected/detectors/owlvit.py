"""OWL-ViT, the open-vocabulary detector.

A region's logit for a term is (e · q + shift) × scale. Its features are e, the normalised class embedding, and
its cues are shift and scale; q is the normalised text embedding of "a photo of a TERM".
"""

import json
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from uncap.models.core.errors import InputError
from uncap.models.core.weights import quiet_loading, remembered
from uncap.models.detected.detectors.base import Detector
from uncap.models.encoders.layers import Layers, Shape, quantised
from uncap.models.vision.base import SQUARE, VisionIdentity, standardise
from uncap.models.vision.regions import Regions, corners

_MEAN, _DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_LAYERS = "owlvit.vision_model.encoder.layers."
_EXACT = "0.down"  # Its input has such outliers that, in 8 bits, it would make over half of the whole tower's error.
# A config file may leave out what has its usual value.
_VISION = {
    "hidden_act": "quick_gelu",
    "layer_norm_eps": 1e-5,
    "patch_size": 32,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
}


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
    preprocessing = SQUARE
    selection = "generic-terms-1"
    track = "open vocabulary"
    found_logit = -5.0
    sure_logit = -2.3
    absent_logit = -25.0
    quantises = True

    def __init__(self, identity: VisionIdentity, precision: str, device: torch.device) -> None:
        """The image side needs no transformers, whose import alone takes seconds."""
        super().__init__(identity, precision, device)
        config = _VISION | json.loads((self.folder / "config.json").read_text())["vision_config"]
        stored = load_file(self.folder / "model.safetensors")
        if config["hidden_act"] != "quick_gelu" or "class_head.dense0.weight" not in stored:
            raise InputError(f"{identity.weights} is not an OWL-ViT detector that uncap can run. Name a published one.")
        layers = {name.removeprefix(_LAYERS): value for name, value in stored.items() if name.startswith(_LAYERS)}
        self._tensors = {
            name.removeprefix("owlvit.vision_model."): value.to(device, torch.float32, copy=True)
            for name, value in stored.items()
            if not name.startswith((_LAYERS, "owlvit.text"))
        }
        self._epsilon, self._patch = config["layer_norm_eps"], config["patch_size"]
        shape = Shape(config["num_hidden_layers"], config["num_attention_heads"], self._epsilon, "quick_gelu")
        if self.dtype == torch.int8:
            made = remembered(f"int8-3-{self.cache_key}", lambda: quantised(layers, shape, [_EXACT]))
            self._layers = Layers.in_integers(made, shape)
        else:
            self._layers = Layers.in_floats(layers, shape, self.dtype, device)
        self._side = identity.size // self._patch

    @property
    def widths(self) -> tuple[int, int]:
        return len(self._tensors["class_head.dense0.bias"]), 2

    def _linear(self, name: str, rows: Tensor) -> Tensor:
        return functional.linear(rows, self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"])

    def _norm(self, name: str, rows: Tensor) -> Tensor:
        gain, shift = self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"]
        return functional.layer_norm(rows, gain.shape, gain, shift, self._epsilon)

    @cached_property
    def _positions(self) -> Tensor:
        """(1 + patches, width): the position embeddings, stretched to our grid, with the class token in the first."""
        first, rest = self._tensors["embeddings.position_embedding.weight"].tensor_split([1])
        grid = rest.T.unflatten(1, (math.isqrt(len(rest)), -1))[None]
        stretched = functional.interpolate(grid, (self._side,) * 2, mode="bicubic")[0].flatten(1).T
        return torch.cat([first + self._tensors["embeddings.class_embedding"], stretched])

    @cached_property
    def _box_prior(self) -> Tensor:
        """(patches, 4) logits of a box as large as its patch, and centred on the patch's far corner."""
        ends = torch.arange(1, self._side + 1, device=self.device) / self._side
        boxes = functional.pad(torch.cartesian_prod(ends, ends).flip(1), (0, 2), value=1 / self._side)
        return (boxes + 1e-4).log() - (1e-4 - boxes).log1p()

    def _tokens(self, pixels: Tensor) -> Tensor:
        """(batch, patches, width): each patch's state, as the heads read it."""
        side, patch = self._side, self._patch
        patches = standardise(pixels, _MEAN, _DEVIATION)[..., : side * patch, : side * patch]
        patches = patches.reshape(-1, 3, side, patch, side, patch).permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        with self._autocast():
            embedded = functional.linear(patches, self._tensors["embeddings.patch_embedding.weight"].flatten(1))
        states = self._norm("pre_layernorm", functional.pad(embedded, (0, 0, 1, 0)) + self._positions)
        states = self._norm("post_layernorm", self._layers(states))
        return self._norm("layer_norm", states[:, 1:] * states[:, :1])

    def _extract(self, pixels: Tensor) -> Regions:
        tokens = self._tokens(pixels)
        shift, scale = (self._linear(f"class_head.logit_{name}", tokens) for name in ("shift", "scale"))
        candidates = Regions.of(
            features=functional.normalize(self._linear("class_head.dense0", tokens), dim=-1),
            boxes=self._box_prior.expand(len(tokens), -1, -1),
            scores=shift[..., 0],
            cues=torch.cat([shift, functional.elu(scale) + 1], dim=-1),
        )
        logits = self.logits(candidates, self.generic_queries)
        slots = select(logits, self.identity.regions)
        # The box head runs on the regions that are kept, and on no others.
        kept, hidden = candidates.gather(slots), tokens.take_along_dim(slots[..., None], dim=1)
        for name in ("dense0", "dense1"):
            hidden = functional.gelu(self._linear(f"box_head.{name}", hidden))
        boxes = corners((self._linear("box_head.dense2", hidden) + kept.boxes).sigmoid())
        return Regions.of(kept.features, boxes, logits.amax(dim=2).gather(1, slots).sigmoid(), kept.cues)

    @cached_property
    def _text_tower(self) -> Any:
        from transformers import OwlViTForObjectDetection

        with quiet_loading():
            model = OwlViTForObjectDetection.from_pretrained(self.folder, dtype=torch.float32).owlvit
        del model.vision_model
        return model.eval().to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import CLIPTokenizer

        with quiet_loading():
            return CLIPTokenizer.from_pretrained(self.folder)

    @torch.inference_mode()
    def embed(self, phrases: Sequence[str]) -> Tensor:
        model = self._text_tower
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
