"""What the encoders of the CLIP and SigLIP families share. They are read as transformers saves them."""

import json
import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.nn import functional

from uncap.models.core.errors import InputError
from uncap.models.core.ragged import Ragged
from uncap.models.core.threads import side_by_side
from uncap.models.core.weights import checksum, fetch, pin
from uncap.models.text.generic import generic_terms
from uncap.models.vision.base import VisionIdentity, VisionModel, standardise
from uncap.models.vision.encoders.base import Encoder
from uncap.models.vision.encoders.towers import Tower
from uncap.models.vision.images import is_blank
from uncap.models.vision.layers import ACTIVATIONS, Layers
from uncap.models.vision.regions import Regions


class TwoTowers(Encoder):
    """Each tower is loaded when it is first used."""

    files = (*VisionModel.files, "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json")
    quantises = prefers_int8 = True
    usual: ClassVar[dict[str, dict[str, Any]]]
    """For "vision" and "text", the values that a config file may leave out."""
    causal: ClassVar[bool]

    def __init__(self, identity: VisionIdentity, precision: str, device: torch.device) -> None:
        super().__init__(identity, precision, device)
        config, self.stored = self._json("config"), load_file(self.folder / "model.safetensors")
        self.vision, self.text = (
            Tower(self.stored, f"{side}_model.", self.usual[side] | config.get(f"{side}_config", {}), device)
            for side in ("vision", "text")
        )
        for tower in (self.vision, self.text):
            if not tower.stored or tower.config["hidden_act"] not in ACTIVATIONS:
                raise InputError(f"{identity.weights} lacks a tower that uncap can run. Name a whole {identity.name}.")
        self.processor = self._json("preprocessor_config")

    def _json(self, name: str) -> dict[str, Any]:
        return dict(json.loads((self.folder / f"{name}.json").read_bytes()))

    @classmethod
    def identify(cls, name: str, weights: str) -> VisionIdentity:
        folder, revision = fetch(weights, cls.files)
        vision = cls.usual["vision"] | json.loads((folder / "config.json").read_bytes()).get("vision_config", {})
        return VisionIdentity(
            name=name,
            weights=pin(weights),
            revision=revision,
            checksum=checksum(folder / "model.safetensors"),
            size=vision["image_size"],
            regions=0,
            preprocessing=cls.preprocessing,
            selection="whole-image-1",
        )

    @classmethod
    def operations(cls, identity: VisionIdentity) -> tuple[float, float]:
        """Two for each token and each weight of the layers."""
        with safe_open(cls.locate(identity) / "model.safetensors", "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        image, sentence = (
            2
            * shapes.get(f"{side}_model.embeddings.position_embedding.weight", [0])[0]
            * sum(math.prod(shape) for name, shape in shapes.items() if name.startswith(f"{side}_model.encoder."))
            for side in ("vision", "text")
        )
        return image, sentence

    def prepare(self, image: Image.Image) -> Tensor | None:
        if is_blank(image):
            return None
        return torch.from_numpy(np.array(self._squared(image, self.processor.get("resample", 3)))).permute(2, 0, 1)

    def _patches(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) from 0 to 1 -> (batch, patches, width), without a bias or positions."""
        pixels = standardise(pixels, self.processor["image_mean"], self.processor["image_std"])
        weight = self.vision["embeddings.patch_embedding.weight"]
        patch = weight.shape[-1]
        grid = pixels.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
        return functional.linear(grid.flatten(3).flatten(1, 2), weight.flatten(1))

    @cached_property
    def image_layers(self) -> Layers:
        def probe() -> Tensor:
            with files("skimage").joinpath("data", "astronaut.png").open("rb") as file:
                pixels = self.prepare(Image.open(file).convert("RGB"))
            assert pixels is not None
            return self._image_tokens(pixels[None] / 255)

        return self.vision.layers(self.dtype, f"vision-{self.identity.checksum}", probe)

    @cached_property
    def text_layers(self) -> Layers:
        def probe() -> Tensor:
            terms = generic_terms()
            return self._text_tokens([f"a {terms[n]} is next to a {terms[-n]}." for n in range(1, 80, 20)])[0]

        return self.text.layers(self.dtype, f"text-{self.identity.checksum}", probe, self.causal)

    def _extract(self, pixels: Tensor) -> Regions:
        vectors = functional.normalize(self._image_vectors(self._image_tokens(pixels)), dim=-1)
        return Regions.whole(vectors)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        pad = self._json("tokenizer_config")["pad_token"]
        pad = pad["content"] if isinstance(pad, dict) else pad
        longest = self.text.config["max_position_embeddings"]
        tokenizer.encode_special_tokens = True  # A sentence that holds "<eos>" means those five characters.
        tokenizer.enable_truncation(longest)
        # Without a causal mask, the padded positions take part, and the tower was trained with all of them.
        tokenizer.enable_padding(
            pad_id=tokenizer.token_to_id(pad), pad_token=pad, length=None if self.causal else longest
        )
        return tokenizer

    def _encode(self, sentences: Sequence[str]) -> list[Encoding]:
        return list(self.tokenizer.encode_batch_fast([sentence.lower() for sentence in sentences]))

    def pieces(self, sentences: Sequence[str]) -> Ragged:
        parts = (self._encode(sentences[start : start + 4096]) for start in range(0, len(sentences), 4096))
        return Ragged.concatenate([Ragged.of(one.ids[: sum(one.attention_mask)] for one in part) for part in parts])

    def piece_vectors(self, pieces: Tensor) -> Tensor:
        return self.text.stored["embeddings.token_embedding.weight"][pieces].float()

    def _text_tokens(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The layers' input, and the place at which each sentence is read."""
        encoded = self._encode(sentences)
        ids = torch.tensor([one.ids for one in encoded])
        read = torch.tensor([sum(one.attention_mask) if self.causal else len(one.ids) for one in encoded]) - 1
        tokens = self.piece_vectors(ids).to(self.device)
        return tokens + self.text["embeddings.position_embedding.weight"][: ids.shape[1]], read.to(self.device)

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> Tensor:
        if not sentences:
            return torch.empty(0, self.widths[0], dtype=torch.float16)
        size, layers = 512 if self.device.type == "cuda" else 4, self.text_layers

        @torch.inference_mode()
        def vectors(start: int) -> Tensor:
            states = layers(*self._text_tokens(sentences[start : start + size]))
            return self._text_vectors(self.text.norm("final_layer_norm", states)).cpu()

        found = side_by_side(vectors, range(0, len(sentences), size), self.device)
        return functional.normalize(torch.cat(found).float(), dim=-1).half()

    @abstractmethod
    def _squared(self, image: Image.Image, resample: int) -> Image.Image: ...

    @abstractmethod
    def _image_tokens(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) from 0 to 1 -> the input of the image layers."""

    @abstractmethod
    def _image_vectors(self, tokens: Tensor) -> Tensor: ...

    @abstractmethod
    def _text_vectors(self, states: Tensor) -> Tensor: ...
