"""The model bundle: all that captioning needs, and the one path from regions to a caption."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from uncap.models.captioners.base import BATCH, Captioner
from uncap.models.core.errors import InputError
from uncap.models.core.versions import StoredFormat
from uncap.models.decoding.search import Beam, DecodingConfig, Rules, beam_search
from uncap.models.matching.datastore import SentenceDatastore
from uncap.models.matching.grounding import Grounding
from uncap.models.methods import Recipe, make_recipe
from uncap.models.pairing.conditioning import CaptionerSpec, Conditioning
from uncap.models.text.blocking import BlockList
from uncap.models.text.spelling import Spelling
from uncap.models.text.terms import Term
from uncap.models.text.translation import translate
from uncap.models.text.vocabulary import Vocabulary
from uncap.models.text.words import TOKENISER_VERSION
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision.regions import Regions
from uncap.models.vision.registry import back_end, options_for

FORMAT = StoredFormat("model bundle", 1)
MANIFEST = "bundle.json"
_FILES = ("captioner.safetensors", "terms.safetensors", "sentences.safetensors", "text.json")

Status = Literal["ok", "nothing_detected", "unreadable"]


@dataclass(frozen=True)
class Detection:
    """A region behind a caption, under its likeliest term. The box is in fractions of the image."""

    term: str
    score: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True)
class Caption:
    """The text is empty unless the status is "ok"."""

    status: Status
    text: str = ""
    score: float | None = None
    alternatives: list[tuple[str, float]] = field(default_factory=list)
    regions: list[Detection] = field(default_factory=list)
    reason: str | None = None


@dataclass(frozen=True)
class Bundle:
    recipe: Recipe
    detector: VisionIdentity
    features: int
    vocabulary: Vocabulary
    unfinished: Sequence[str]
    spelling: Spelling
    grounding: Grounding
    datastore: SentenceDatastore
    captioner: Captioner
    facts: dict[str, Any]
    """What it was trained on and how that went, for people to read."""

    def files(self) -> dict[str, bytes]:
        """The bundle's files, the manifest last."""
        manifest: dict[str, Any] = FORMAT.header | {
            "settings": self.recipe.model_dump(mode="json"),
            "detector": self.detector.model_dump(),
            "features": self.features,
            "tokeniser_version": TOKENISER_VERSION,
            "facts": self.facts,
        }
        text = {
            "vocabulary": self.vocabulary.words,
            "unfinished": list(self.unfinished),
            "spelling": self.spelling.model_dump(),
            "terms": [term.model_dump() for term in self.grounding.terms],
        }
        files = {
            "captioner.safetensors": save(self.captioner.state_dict()),
            "terms.safetensors": save(self.grounding.tensors()),
            "sentences.safetensors": save(self.datastore.tensors()),
            "text.json": json.dumps(text, ensure_ascii=False).encode(),
        }
        manifest["sha256"] = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        return files | {MANIFEST: json.dumps(manifest, indent=2, ensure_ascii=False).encode()}

    @classmethod
    def read(cls, read: Callable[[str], bytes], where: object) -> Bundle:
        """`read` gives the bytes of one of the bundle's files."""
        try:
            manifest = json.loads(read(MANIFEST))
            FORMAT.check(manifest, where)
            files = {name: read(name) for name in _FILES}
            if wrong := [n for n, data in files.items() if hashlib.sha256(data).hexdigest() != manifest["sha256"][n]]:
                raise ValueError(f"{wrong[0]} is not the file that {MANIFEST} describes")
            return cls._parse(manifest, files.__getitem__)
        except InputError:
            raise
        except (
            FileNotFoundError,
            KeyError,
            RuntimeError,
            SafetensorError,
            ValueError,
            ValidationError,
        ) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"the bundle {where} is damaged ({cause}). Copy the whole folder again.") from error

    @classmethod
    def _parse(cls, manifest: dict[str, Any], read: Callable[[str], bytes]) -> Bundle:
        recipe, detector = make_recipe(manifest["settings"]), VisionIdentity(**manifest["detector"])
        text = json.loads(read("text.json"))
        vocabulary = Vocabulary(text["vocabulary"])
        terms = [Term(**term) for term in text["terms"]]
        captioner = recipe.build_captioner(CaptionerSpec.of(manifest["features"], vocabulary, terms))
        captioner.load_state_dict(load(read("captioner.safetensors")))
        grounding = Grounding.from_tensors(detector.name, terms, load(read("terms.safetensors")))
        return cls(
            recipe=recipe,
            detector=detector,
            features=manifest["features"],
            vocabulary=vocabulary,
            unfinished=text["unfinished"],
            spelling=Spelling(**text["spelling"]),
            grounding=grounding,
            datastore=SentenceDatastore.from_tensors(load(read("sentences.safetensors")), grounding),
            captioner=captioner.eval(),
            facts=manifest["facts"],
        )

    def require(self, other: VisionIdentity, bundle: object, store: object) -> None:
        """Refuses regions from another detector, which would give fluent nonsense."""
        if not self.detector.same_as(other):
            raise InputError(
                f"{bundle} was trained on {self.detector}, but {store} holds regions from {other}.\n"
                f"Caption the images themselves (--images), or extract them again with {options_for(self.detector)}."
            )

    def warm_up(self) -> None:
        """Builds what the first caption would otherwise wait for."""
        widths = (self.features, back_end(self.detector.name).cue_width(self.grounding.scorer.queries))
        features, cues = (torch.ones(1, width) for width in widths)
        self.caption([Regions.of(features, torch.zeros(1, 4), torch.ones(1), cues)])

    @torch.inference_mode()
    def caption(self, images: Sequence[Regions], decoding: DecodingConfig | None = None) -> list[Caption]:
        """One caption for each image's regions."""
        return [
            caption
            for start in range(0, len(images), BATCH)
            for caption in self._caption(Regions.stack(images[start : start + BATCH]), decoding or self.recipe.decoding)
        ]

    def _caption(self, regions: Regions, decoding: DecodingConfig) -> list[Caption]:
        seen = self.grounding.sight(regions.to(torch.float32))
        shown = self.recipe.build_pairing().condition(seen, self.grounding)
        if len(self.datastore):
            datastore, config = self.datastore, self.recipe.reranking
            near = datastore.neighbours(self.grounding.term_scores(seen.logits), config)
            beams = self.search(shown, decoding, datastore.logit_bias(near, len(self.vocabulary), config))
            beams = datastore.rerank(beams, near, config)
        else:
            beams = self.search(shown, decoding)
        captions = []
        for found, detections in zip(beams, self._name(shown.regions), strict=True):
            written = [(self.spelling.write(self.vocabulary.decode(beam.tokens)), beam.score) for beam in found]
            if detections and written:
                captions.append(Caption("ok", *written[0], alternatives=written[1:], regions=detections))
            else:
                captions.append(Caption("nothing_detected", reason="nothing that the model knows was found in it"))
        if decoding.translate:
            texts = translate([caption.text for caption in captions], decoding.translate, decoding.translator)
            captions = [replace(one, text=text, alternatives=[]) for one, text in zip(captions, texts, strict=True)]
        return captions

    def search(
        self, conditioning: Conditioning, decoding: DecodingConfig, logit_bias: Tensor | None = None
    ) -> list[list[Beam]]:
        device = next(self.captioner.parameters()).device
        rules = Rules(self._unfinished.to(device), BlockList(decoding.blocked).token_runs(self.vocabulary))
        return beam_search(self.captioner, conditioning.to(device), decoding, rules, logit_bias)

    def _name(self, shown: Regions) -> list[list[Detection]]:
        grounding = self.grounding
        terms, logits = grounding.name(shown)
        named = shown.mask & (logits >= grounding.scorer.levels.found_logit)
        columns = (terms, logits.sigmoid(), shown.boxes, named)
        return [
            [
                Detection(grounding.terms[term].name, score, tuple(box))
                for term, score, box, wanted in zip(*image, strict=True)
                if wanted
            ]
            for image in zip(*(column.tolist() for column in columns), strict=True)
        ]

    @cached_property
    def _unfinished(self) -> Tensor:
        mask = torch.zeros(len(self.vocabulary), dtype=torch.bool)
        mask[self.vocabulary.encode(self.unfinished)] = True
        return mask
