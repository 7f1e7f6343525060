"""The fast path: CLIP and SigLIP on our own layers. They are read as transformers saves them."""

import math
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from tokenizers import Encoding, Tokenizer
from torch import Tensor
from torch.nn import functional

from uncap.models.core.checkpoints import checksum, load_tensors, read_json
from uncap.models.core.errors import InputError
from uncap.models.core.ragged import Ragged
from uncap.models.core.threads import at_once, side_by_side
from uncap.models.core.weights import pin
from uncap.models.encoders.base import PublishedEncoder
from uncap.models.encoders.folders import processor_settings
from uncap.models.encoders.layers import ACTIVATIONS, Layers
from uncap.models.encoders.towers import Tower
from uncap.models.images.decoding import is_blank
from uncap.models.text.generic import generic_terms
from uncap.models.vision.base import VisionIdentity, standardise

_SIDES = ("vision", "text")


class TwoTowers(PublishedEncoder):
    """Each tower is loaded when it is first used."""

    quantises = prefers_int8 = True
    usual: ClassVar[dict[str, dict[str, Any]]]
    """For "vision", "text" and "processor", the values that a config file may leave out."""
    landmarks: ClassVar[tuple[str, ...]]
    """Tensors at both ends of both towers. A checkpoint without them is laid out otherwise, or is not whole."""
    causal: ClassVar[bool]

    def __init__(self, identity: VisionIdentity, precision: str, device: torch.device) -> None:
        super().__init__(identity, precision, device)
        self.stored = load_tensors(self.folder)
        self.vision, self.text = (
            Tower(self.stored, f"{side}_model.", self._config(self.folder, side), device) for side in _SIDES
        )
        for tower in (self.vision, self.text):
            if not tower.stored or tower.config["hidden_act"] not in ACTIVATIONS:
                raise InputError(f"{identity.weights} lacks a tower that uncap can run. Name a whole {identity.name}.")
        self.processor = self.usual["processor"] | processor_settings(self.folder)

    @classmethod
    def _config(cls, folder: Path, side: str) -> dict[str, Any]:
        """In early CLIP files, `vision_config_dict` overrides `vision_config`."""
        config = read_json(folder / "config.json")
        return cls.usual[side] | (config.get(f"{side}_config_dict") or config.get(f"{side}_config") or {})

    @classmethod
    def runs(cls, weights: str) -> bool:
        folder, _ = cls.fetch(weights)
        processor, names = processor_settings(folder), load_tensors(folder)
        kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or cls.__name__
        return (
            re.fullmatch(rf"{cls.__name__}(ImageProcessor\w*|FeatureExtractor)?", kind, re.IGNORECASE) is not None
            and all(processor.get(step, True) for step in ("do_resize", "do_rescale", "do_normalize"))
            and math.isclose(processor.get("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-4)
            and all(cls._config(folder, side)["hidden_act"] in ACTIVATIONS for side in _SIDES)
            and all(name in names for name in cls.landmarks)
            and cls._reads(folder, processor)
        )

    @classmethod
    def identify(cls, name: str, weights: str) -> VisionIdentity:
        folder, revision = cls.fetch(weights)
        return VisionIdentity(
            name=name,
            weights=pin(weights),
            revision=revision,
            checksum=checksum(folder),
            size=cls._config(folder, "vision")["image_size"],
            regions=0,
            preprocessing=cls.preprocessing,
            selection="whole-image-1",
        )

    @classmethod
    def operations(cls, identity: VisionIdentity) -> tuple[float, float]:
        """Two for each token and each weight of the layers."""
        tensors = load_tensors(cls.locate(identity))
        image, sentence = (
            2
            * len(tensors.get(f"{side}_model.embeddings.position_embedding.weight", ()))
            * sum(tensor.numel() for name, tensor in tensors.items() if name.startswith(f"{side}_model.encoder."))
            for side in _SIDES
        )
        return image, sentence

    def prepare(self, image: Image.Image) -> Tensor | None:
        if is_blank(image):
            return None
        return torch.from_numpy(np.array(self._squared(image, self.processor.get("resample", 3)))).permute(2, 0, 1)

    def _patches(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) from 0 to 1 -> (batch, patches, a patch's standardised pixels)."""
        pixels = standardise(pixels, self.processor["image_mean"], self.processor["image_std"])
        patch = self.vision.stored["embeddings.patch_embedding.weight"].shape[-1]
        grid = pixels.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 1, 4, 5)
        return grid.flatten(3).flatten(1, 2)

    def _embedded_patches(self, pixels: Tensor) -> Tensor:
        """(batch, patches, width), without a bias or positions."""
        return functional.linear(self._patches(pixels), self.vision["embeddings.patch_embedding.weight"].flatten(1))

    @cached_property
    def image_layers(self) -> Layers:
        def probe() -> Tensor:
            with files("skimage").joinpath("data", "astronaut.png").open("rb") as file:
                pixels = self.prepare(Image.open(file).convert("RGB"))
            assert pixels is not None
            return self._image_tokens(pixels[None] / 255)

        return self.vision.layers(self.dtype, f"vision-{self.cache_key}", probe)

    @cached_property
    def text_layers(self) -> Layers:
        def probe() -> Tensor:
            terms = generic_terms()
            return self._text_tokens([f"a {terms[n]} is next to a {terms[-n]}." for n in range(1, 80, 20)])[0]

        return self.text.layers(self.dtype, f"text-{self.cache_key}", probe, self.causal)

    def _extract(self, pixels: Tensor) -> Tensor:
        return self._unit(self._image_vectors(pixels))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        tokenizer, longest = self._tokenizer(), self.text.config["max_position_embeddings"]
        tokenizer.encode_special_tokens = True  # A sentence that holds "<eos>" means those five characters.
        tokenizer.enable_truncation(longest)
        if self.causal:
            tokenizer.enable_padding()  # A sentence is read before its padding.
        else:  # The padded positions take part, and the tower was trained with all of them.
            pad = read_json(self.folder / "tokenizer_config.json").get("pad_token", "<pad>")
            pad = pad["content"] if isinstance(pad, dict) else pad
            tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), pad_token=pad, length=longest)
        return tokenizer

    def _tokenizer(self) -> Tokenizer:
        try:
            return Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        except Exception as error:  # The library raises no narrower kind.
            raise InputError(f"{self.folder / 'tokenizer.json'} is damaged ({error}). Download it again.") from None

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

    def embed(self, sentences: Sequence[str]) -> Tensor:
        most = 512 if self.device.type == "cuda" else 16 if self.dtype == torch.int8 else 4
        return self._embed(sentences, self._text_states, most, [0] * len(sentences))

    @torch.inference_mode()
    def _embed(
        self, sentences: Sequence[str], states_of: Callable[[list[str]], Tensor], most: int, kinds: Sequence[int]
    ) -> Tensor:
        """In batches of at most so many sentences, all of one kind."""
        if not sentences:
            return torch.empty(0, self.width, dtype=torch.float16)
        _ = self.text_layers  # Now, or each thread would build its own.
        size = min(most, math.ceil(len(sentences) / at_once(self.device)))
        alike = defaultdict[int, list[int]](list)
        for row, kind in enumerate(kinds):
            alike[kind].append(row)
        batches = [rows[start : start + size] for rows in alike.values() for start in range(0, len(rows), size)]

        @torch.inference_mode()
        def vectors(rows: list[int]) -> Tensor:
            states = states_of([sentences[row] for row in rows])
            return self._text_vectors(self.text.norm("final_layer_norm", states)).cpu()

        batches.sort(key=len, reverse=True)  # So that the threads end together.
        found = torch.cat(side_by_side(vectors, batches, self.device))
        return self._unit(found[torch.tensor([row for rows in batches for row in rows]).argsort()]).half()

    def _text_states(self, sentences: list[str]) -> Tensor:
        return self.text_layers(*self._text_tokens(sentences))

    @classmethod
    @abstractmethod
    def _reads(cls, folder: Path, processor: dict[str, Any]) -> bool:
        """Whether its tokenizer and its way of resizing are the family's usual ones."""

    @abstractmethod
    def _squared(self, image: Image.Image, resample: int) -> Image.Image: ...

    @abstractmethod
    def _image_tokens(self, pixels: Tensor) -> Tensor:
        """(batch, 3, size, size) from 0 to 1 -> the input of the image layers."""

    @abstractmethod
    def _image_vectors(self, pixels: Tensor) -> Tensor: ...

    @abstractmethod
    def _text_vectors(self, states: Tensor) -> Tensor: ...
