"""`uncap find`: from a text or a picture to a store's best images, and a page of them."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.encoders.base import Encoder
from uncap.models.images.decoding import UnreadableImage
from uncap.models.text.cleaning import plain
from uncap.models.vision.base import VisionIdentity
from uncap.models.vision_models import identify_encoder, load_encoder, options_for
from uncap.pipelines.find.index import Hit, Index
from uncap.pipelines.formats.ids import EXTENSION, canonical
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.objects import content_of, is_one_image, name_of
from uncap.pipelines.formats.sources import Listing, named_files
from uncap.pipelines.formats.text import require_file
from uncap.pipelines.outputs.places import check_page, protect, store_files
from uncap.pipelines.pages import render
from uncap.pipelines.pages.pictures import LARGEST, Pictures
from uncap.pipelines.progress import count
from uncap.pipelines.settings import Settings
from uncap.pipelines.stored.parts import open_parts, part_in
from uncap.pipelines.stored.store import Store

log = logging.getLogger(__name__)

_MOST_SHOWN = 200
_PICTURE_NAME = re.compile(f"{EXTENSION}$", re.IGNORECASE)


class _Query(NamedTuple):
    """title: for the page. file: the picture's, if it is one."""

    embedding: Tensor
    title: str
    file: Location | None = None


def embedded_part(location: Location, model: VisionIdentity | None) -> Store:
    """The part of a store with this encoder's embeddings, or with any encoder's."""
    held = open_parts(location)
    part = next((part for part in held if part.model.same_as(model)), None) if model else part_in(held, "encoder")
    if part is not None:  # A store's truth is its length, which reads every shard.
        return part
    wanted, options = (f" by {model}", f" {options_for(model)}") if model else ("", "")
    raise InputError(
        f"{location} holds {' and '.join(str(part.model) for part in held)}, and no embeddings{wanted}. "
        f"Add them with uncap extract --images SRC --out {location}{options}."
    )


@lru_cache(maxsize=1)
def _index(location: Location, model: VisionIdentity, shards: tuple[str, ...]) -> Index:
    """Shards never change, so a store that has is loaded again."""
    return Index(Store(location, model, list(shards), []))


_encoder = lru_cache(maxsize=1)(load_encoder)


def _by_words(text: str, encoder: Encoder) -> _Query:
    if not (words := plain(text.encode(errors="replace").decode())):
        raise InputError("the query is empty. Give some words, or a picture.")
    return _Query(encoder.embed_whole([words])[0], f"Pictures of “{words}”")


def _by_picture(picture: Any, encoder: Encoder, limits: Limits) -> _Query:
    name, file = name_of(picture) or "the given picture", None
    try:
        if isinstance(content := content_of(picture), Location):
            require_file(file := content)
            content = file.read()
        if isinstance(content, Image.Image):
            pixels = encoder.prepare(content)
        else:
            pixels, _ = encoder.read(content, limits.megapixels, limits.bands)
    except (UnreadableImage, PermissionError) as error:
        raise InputError(f"{name} cannot be read: {error}. Mend it, or give another picture.") from None
    if pixels is None:
        raise InputError(f"{name} is blank. Give another picture.")
    return _Query(encoder.extract([pixels])[0], f"Pictures like {name}", file)


def _by_id(name: str, store: Store) -> _Query:
    wanted = canonical(name)
    for shard in store.shards:
        for known, embedding in zip(*store.embeddings_in(shard), strict=True):
            if canonical(known) == wanted:
                return _Query(embedding, f"Pictures like {known}")
    raise InputError(f"{name} is neither a file nor a picture in {store.location}. Check the path, or give words.")


def _query(given: Any, store: Store, model: VisionIdentity, precision: str, limits: Limits) -> _Query:
    """A text is words unless it ends as a picture's name does, so that a folder called `boats` changes nothing."""
    if not is_one_image(given):
        raise InputError(f"the query is a {type(given).__name__}. Give one text, or one picture.")
    if isinstance(given, str) and not _PICTURE_NAME.search(given):
        return _by_words(given, _encoder(model, precision))
    if isinstance(given, str) and not Location.of(given).exists():
        return _by_id(given, store)
    return _by_picture(given, _encoder(model, precision), limits)


def _page(query: _Query, hits: Sequence[Hit], store: Store, limits: Limits) -> bytes:
    shown = hits[:_MOST_SHOWN]
    pictures = Pictures(Store(store.location, store.model, list({hit.shard for hit in shown}), []), limits)
    cards = [
        {"hit": hit, "picture": pictures.whole(hit.id, LARGEST), "shape": pictures.shape(hit.id)}
        | {"source": pictures.source(hit.id)}
        for hit in shown
    ]
    if missing := [hit.id for hit, card in zip(shown, cards, strict=True) if not card["picture"]]:
        log.warning(
            f"The page lacks {count(len(missing), 'picture')}, such as {missing[0]}: moved or changed since "
            "extraction. Run uncap extract again."
        )
    example = None
    if query.file:
        example = Pictures(Listing(named_files([query.file.uri])), limits).whole(query.file.uri)
    return render("found.html", title=query.title, example=example, cards=cards, found=len(hits))


def find_images(
    location: Location, given: Any, top: int, html: Location | None, settings: Settings, precision: str
) -> list[dict[str, Any]]:
    """The `top` images that fit a text or a picture best, best first, each with its cosine as the score."""
    named = identify_encoder(settings.encoder) if settings.encoder.weights else None
    store = embedded_part(location, named)
    query = _query(given, store, named or store.model, precision, settings.limits)
    if html:
        protect([*store_files(open_parts(location)), query.file], [html])
        check_page(html)
    hits = _index(store.location, store.model, tuple(store.shards)).best(query.embedding, top)
    if html:
        html.write(_page(query, hits, store, settings.limits))
    return [{"image_id": hit.id, "score": round(hit.score, 4)} for hit in hits]
