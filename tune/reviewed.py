"""The corrections that a sweep is given: which pictures they are about, and the judge that they make."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.config import digest
from uncap.models.core.errors import InputError
from uncap.models.vision.base import Features, Role
from uncap.models.vision_models import kind_of
from uncap.pipelines.formats.corrections import Correction
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.progress import count
from uncap.pipelines.review.corrected_images import identified
from uncap.pipelines.review.stage import correct, corrected, corrections_in
from uncap.pipelines.settings import Settings
from uncap.pipelines.stored.corrections import History
from uncap.pipelines.stored.parts import Parts, held_parts
from uncap.pipelines.stored.runs import Run
from uncap.pipelines.train.prepare import Prepared
from uncap.tune.objective import Judge

FEWEST = 20


@dataclass(frozen=True)
class Review:
    """given: each with its image's fingerprint. weights: where the encoder's are, if the user has said."""

    file: Location
    given: Sequence[Correction]
    store: Location
    weights: Mapping[Role, str | None]
    limits: Limits

    @classmethod
    def read(cls, file: Location, store: Location, styles: Sequence[str], settings: Settings) -> Review:
        """Takes whatever `uncap train --corrections` does, and refuses before any training what it can."""
        given, parts = corrections_in(file, settings.limits), held_parts(store)
        if isinstance(given, History):
            given = [one for one in given.standing(styles) if one.style in (styles or [""])]
        reads_images = all(kind_of(part.model).reads_images for part in parts)
        found = identified(given, file, parts, reads_images, settings.limits)
        given = [
            *{(one.name, one.fingerprint, one.style, one.length): one for one in found}.values()
        ]  # The last counts.
        review = cls(file, given, store, {"encoder": settings.encoder.weights}, settings.limits)
        review._require(len({one.fingerprint for one in given if one.text}))
        return review

    def _require(self, pictures: int) -> None:
        if pictures < FEWEST:
            raise InputError(
                f"{self.file} has {count(pictures, 'picture')} that a sweep can judge on, and it needs {FEWEST}. "
                "Copies count once, and pictures of --pairs not at all. Review more, or use uncap train --corrections."
            )

    @property
    def digest(self) -> str:
        """The files may move, and be renamed."""
        return digest(sorted((one.fingerprint, one.style, one.length, one.text, one.struck) for one in self.given))

    def judge(self, bundle: Bundle, prepared: Prepared) -> Judge:
        """`bundle` is any model of the sweep. A picture whose caption the trials train on cannot judge them."""
        held = corrected(bundle, self.given, self.file, [self.store], self.weights, self.limits).corrections
        parts, marks = prepared.images.parts, [one.fingerprint for one in held.captions] if held else []
        assert held and parts
        ids = prepared.images.ids
        paired = {parts.first.entries[ids[place]].fingerprint for place in prepared.partners.tolist() if place >= 0}
        stored = _stored(parts, set(marks)) if "detector" in bundle.vision else {}
        images: dict[int, Features] = {}
        for row, (mark, embedding) in enumerate(zip(marks, held.embeddings, strict=True)):
            if mark in stored or ("detector" not in bundle.vision and embedding.any()):
                images[row] = stored.get(mark) or {"encoder": embedding.clone()}
        fit = {row: image for row, image in images.items() if held.captions[row].text and marks[row] not in paired}
        judge = Judge.cross_validated(held, fit, bundle.datastore.style_names)
        self._require(len(judge.images))
        return judge

    def give_to(self, run: Run) -> None:
        correct(run, self.file, self.given, (), self.store, self.weights, self.limits)


def _stored(parts: Parts, marks: Collection[str]) -> dict[str, Features]:
    """By their fingerprints."""
    names = {mark: name for name in parts.ids if (mark := parts.first.entries[name].fingerprint) in marks}
    return dict(zip(names, parts.features([*names.values()]), strict=True))
