"""Captioning with a bundle in this process."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from itertools import islice, repeat
from typing import Any, Literal, NamedTuple, Unpack, overload

import numpy as np
from PIL import Image
from torch import Tensor

from uncap.cluster.errors import Unavailable
from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle, Caption
from uncap.models.captioners.base import BATCH
from uncap.models.core.devices import best_device, check_precision
from uncap.models.core.errors import InputError
from uncap.models.images.decoding import UnreadableImage
from uncap.models.vision.base import Role, VisionIdentity, VisionModel
from uncap.models.vision_models import load_vision
from uncap.models.wording.facts import Fact, facts_of
from uncap.models.wording.options import ModelOptions
from uncap.models.wording.request import ImageFacts, Request
from uncap.pipelines.caption.file_facts import facts_in_files
from uncap.pipelines.caption.requests import ColumnsAsked, columns_asked, facts_by_image, options_of, request_of
from uncap.pipelines.formats.captions import words_of
from uncap.pipelines.formats.facts import used
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.objects import content_of, image_column, is_one_image, name_of, undecoded
from uncap.pipelines.formats.sources import fingerprint
from uncap.pipelines.formats.text import require_file
from uncap.pipelines.formats.variants import SharedFacts
from uncap.pipelines.stored.bundles import bundle_files, parse_bundle

ImageInput = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor | Mapping[str, Any]
Details = dict[str, Any]


class _Read(NamedTuple):
    """pixels: for each vision model."""

    pixels: list[Tensor | None]
    size: tuple[int, int]
    known: ImageFacts


class Model:
    """A trained captioner and its vision models, in this process. Made by `uncap.load`."""

    def __init__(self, bundle: Bundle, vision: Mapping[Role, VisionIdentity], precision: str) -> None:
        check_precision(precision)
        self._bundle, self._identities, self._precision = bundle, vision, precision

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (tuple(bundle_files(self._bundle).items()), tuple(self._identities.items()), self._precision)

    @cached_property
    def _vision(self) -> dict[Role, VisionModel]:
        self._bundle.to(best_device())
        return {role: load_vision(model, self._precision) for role, model in self._identities.items()}

    @property
    def styles(self) -> list[str]:
        """The first is the default."""
        return list(self._bundle.datastore.style_names)

    @overload
    def caption(  # type: ignore[overload-overlap]
        self, images: ImageInput, *, details: Literal[False] = False, **options: Unpack[ModelOptions]
    ) -> str: ...
    @overload
    def caption(
        self, images: Iterable[ImageInput], *, details: Literal[False] = False, **options: Unpack[ModelOptions]
    ) -> list[str]: ...
    @overload
    def caption(self, images: ImageInput, *, details: Literal[True], **options: Unpack[ModelOptions]) -> Details: ...  # type: ignore[overload-overlap]
    @overload
    def caption(
        self, images: Iterable[ImageInput], *, details: Literal[True], **options: Unpack[ModelOptions]
    ) -> list[Details]: ...
    def caption(self, images: Any, *, details: bool = False, **options: Unpack[ModelOptions]) -> Any:
        """One image's caption, or a list of the captions of several.

        The caption is empty where nothing was detected or its confidence is too low, and an unreadable image raises
        ValueError. With `details`, each image gets a dict with its status instead, and none fails another.
        """
        found = [each for [each] in self._results(images, options, [options], details)]
        return found[0] if is_one_image(images) else found

    def describe(
        self, images: Any, columns: ColumnsAsked, *, details: bool = False, **options: Unpack[ModelOptions]
    ) -> Any:
        """Several captions of an image by their names, from one pass of the encoder; for several images, a list.

        `columns` has each one's own options, as in {"title": {"length": "short"}, "text": {"length": "paragraph"}}.
        """
        asked = {name: options_of(name, own, options) for name, own in columns_asked(columns)}
        results = self._results(images, options, list(asked.values()), details)
        found = [dict(zip(asked, each, strict=True)) for each in results]
        return found[0] if is_one_image(images) else found

    def _results(
        self, images: Any, known: ModelOptions, asked: Sequence[ModelOptions], details: bool
    ) -> Iterator[list[Any]]:
        """Each image's, for each set of options."""
        recipe = self._bundle.recipe
        requests = [request_of(recipe.decoding, options, Limits(), keywords=details) for options in asked]
        for request in requests:
            self._bundle.check(request)
        listed: Iterable[Any] = [images] if is_one_image(images) else undecoded(images)
        facts: Iterable[tuple[Fact, ...]] = repeat(())
        if known.get("facts") is not None:
            facts = _facts(listed := list(listed), known)
        elif use := known.get("use"):
            facts = facts_in_files(listed := list(listed), use, recipe.decoding.translate or recipe.corpus.language)
        for captions, size in self._captions(zip(listed, facts, strict=False), requests, strict=not details):
            yield [_details(one, size) if details else one.text * (one.status == "ok") for one in captions]

    def __call__(self, batch: Mapping[str, Any], column: str | None = None, **options: Any) -> dict[str, Any]:
        """For `map_batches`: the batch with a caption, a status and a confidence. `use` names its columns of facts."""
        columns = {name: batch[name] for name in batch}
        if (use := options.pop("use", None)) and options.get("facts") is None:
            names = used(list(columns), [use] if isinstance(use, str) else use, "the batch")
            options["facts"] = [
                dict(zip(names, row, strict=True)) for row in zip(*map(columns.get, names), strict=True)
            ]
        results = self.caption(list(columns[column or image_column(list(columns))]), details=True, **options)
        return columns | {name: [result[name] for result in results] for name in ("caption", "status", "confidence")}

    def _read(self, image: Any, facts: tuple[Fact, ...]) -> _Read:
        content, models, name = content_of(image), self._vision.values(), name_of(image) or ""
        if isinstance(content, Image.Image):
            return _Read([model.prepare(content) for model in models], content.size, ImageFacts(facts, "", name))
        if isinstance(content, Location):
            require_file(content)
            content = content.read()
        pixels, sizes = zip(*(model.read(content) for model in models), strict=True)
        return _Read(list(pixels), sizes[0], ImageFacts(facts, fingerprint(content), name))

    def _outcome(self, number: int, image: Any, facts: tuple[Fact, ...], strict: bool) -> _Read | Caption:
        try:
            return self._read(image, facts)
        except (InputError, Unavailable, UnreadableImage, OSError, TypeError) as error:
            if not strict:
                return Caption("unreadable", reason=str(error).rstrip("."))
            if isinstance(error, TypeError):
                raise TypeError(f"image {number}: {error}") from None
            if isinstance(error, UnreadableImage):
                name = name_of(image) or f"image {number}"
                raise InputError(f"{name} cannot be captioned: {error}. Mend it or leave it out.") from None
            raise

    def _captions(
        self, images: Iterable[tuple[Any, tuple[Fact, ...]]], requests: Sequence[Request], strict: bool
    ) -> Iterator[tuple[list[Caption], tuple[int, int] | None]]:
        models = self._vision
        outcomes = (self._outcome(number, *image, strict) for number, image in enumerate(images, 1))
        while batch := list(islice(outcomes, BATCH)):
            read = [outcome for outcome in batch if isinstance(outcome, _Read)]
            found = (model.extract([one.pixels[side] for one in read]) for side, model in enumerate(models.values()))
            features = [dict(zip(models, image, strict=True)) for image in zip(*found, strict=True)]
            each = [iter(self._bundle.caption(features, request, [one.known for one in read])) for request in requests]
            for one in batch:
                yield (list(map(next, each)), one.size) if isinstance(one, _Read) else ([one] * len(each), None)


@lru_cache(maxsize=1)
def _received(
    files: Sequence[tuple[str, bytes]], vision: Sequence[tuple[Role, VisionIdentity]], precision: str
) -> Model:
    """A worker that is sent the model with each of its tasks loads it once."""
    return Model(parse_bundle(dict(files).__getitem__, "a worker"), dict(vision), precision)


def _facts(images: Sequence[Any], options: ModelOptions) -> list[tuple[Fact, ...]]:
    """From a table or a dict by the images' names, a list with a dict for each image, or one dict for all."""
    given, use = options["facts"], options.get("use") or ()
    by_name = isinstance(given, Mapping) and any(isinstance(row, Mapping) for row in given.values())
    if by_name or isinstance(given, str | os.PathLike):
        names = [name_of(image) or "" for image in images]
        if not any(names):
            raise InputError("these images have no names to find their facts by. Give a list with a dict for each.")
        found = facts_by_image(list(dict.fromkeys(names)), options, None, Limits())
        return list(_row_by_row(names, found))
    rows = [given] * len(images) if isinstance(given, Mapping) else [row or {} for row in given or ()]
    if len(rows) != len(images) or not all(isinstance(row, Mapping) for row in rows):
        raise InputError(f"there are {len(images):,} images. Give facts as a table, or as a list of as many dicts.")
    names = used(list({name: None for row in rows for name in row}), [use] if isinstance(use, str) else use, "facts")
    return facts_of([{name: row.get(name) for name in names or row} for row in rows])


def _row_by_row(names: Sequence[str], found: Mapping[str, tuple[Fact, ...]]) -> Iterator[tuple[Fact, ...]]:
    """An image that is given once for each of its rows in the table gets each row's facts in turn."""
    times, seen = Counter(names), Counter[str]()
    for name in names:
        facts = found[name]
        if isinstance(facts, SharedFacts) and len(facts.rows) == times[name]:
            facts = facts.variants[facts.rows[seen[name]]]
        yield facts
        seen[name] += 1


def _details(caption: Caption, size: tuple[int, int] | None) -> Details:
    """As the HTTP route gives them, with boxes in pixels."""
    width, height = size or (None, None)
    scale = (size or (0, 0)) * 2
    boxes = ([round(share * side, 1) for share, side in zip(r.box, scale, strict=True)] for r in caption.regions)
    return {
        "status": caption.status,
        "caption": caption.text,
        "score": caption.score,
        "confidence": caption.confidence,
        "reviewed": caption.reviewed,
        "words": words_of(caption),
        "tags": caption.tags,
        "alternatives": [{"caption": text, "score": score} for text, score in caption.alternatives],
        "regions": [asdict(region) | {"box": box} for region, box in zip(caption.regions, boxes, strict=True)],
        "width": width,
        "height": height,
        "reason": caption.reason,
    }
