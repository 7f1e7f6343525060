"""Corrections: a run takes in the captions that a person has reviewed, or withdraws them. It needs no Ray."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence

from uncap.cluster.storage import Location
from uncap.models.bundle import Bundle
from uncap.models.core.config import refuse_unknown
from uncap.models.core.errors import InputError
from uncap.models.text.words import split
from uncap.models.vision.base import Role, VisionIdentity
from uncap.models.vision_models import kind_of
from uncap.pipelines.formats.corrections import Correction, read_corrections
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.progress import count
from uncap.pipelines.review.corrected_images import as_files, identified
from uncap.pipelines.review.publish import history_of, publish, with_corrections
from uncap.pipelines.stored.bundles import read_bundle, vision_of
from uncap.pipelines.stored.corrections import History, same_file
from uncap.pipelines.stored.parts import held_parts
from uncap.pipelines.stored.runs import Run

log = logging.getLogger(__name__)


def corrections_in(file: Location, limits: Limits) -> list[Correction] | History:
    """A run, or its history, stands for the corrections that it has."""
    history = Run(file).corrections_history if file.is_folder() else file
    return History.read(history) if History.is_in(history) else read_corrections(file, limits)


def _encoder(bundle: Bundle, weights: Mapping[Role, str | None]) -> VisionIdentity | None:
    return vision_of(bundle, weights)["encoder"] if "encoder" in bundle.vision else None


def _placed(
    bundle: Bundle,
    history: History,
    corrections: Sequence[Correction],
    file: Location,
    stores: Sequence[Location | None],
    limits: Limits,
) -> list[Correction]:
    """Each with its image's fingerprint, and this model's name for its style. The last of the stores is asked first."""
    styles = list(bundle.datastore.style_names)
    names = {style: history.style_among(style, styles) for style in {one.style for one in corrections}}
    if unknown := set(names.values()) - {"", *styles}:
        raise InputError(f"{file} corrects another model's captions: {refuse_unknown('style', min(unknown), styles)}")
    parts = [part for place in dict.fromkeys(stores[::-1]) for part in held_parts(place)]
    reads_images = all(kind_of(model).reads_images for model in bundle.vision.values())
    return [one._replace(style=names[one.style]) for one in identified(corrections, file, parts, reads_images, limits)]


def corrected(
    bundle: Bundle,
    corrections: Sequence[Correction],
    file: Location,
    stores: Sequence[Location | None],
    weights: Mapping[Role, str | None],
    limits: Limits,
) -> Bundle:
    """A model that belongs to no run, with these corrections and no others."""
    placed = _placed(bundle, History(file, []), corrections, file, stores, limits)
    return with_corrections(bundle, placed, stores, _encoder(bundle, weights), limits)


def _withdrawal(one: Correction) -> Correction:
    return one._replace(text="", struck=(), withdrawn=True)


def _withdrawals(history: History, styles: Sequence[str], images: Sequence[str], limits: Limits) -> list[Correction]:
    """In every style. An image is given as its file, or by the name or the fingerprint that the history has for it."""
    standing, withdrawn = history.standing(styles), list[Correction]()
    files = as_files([Correction(name, "") for name in images], Location.of("--withdraw"), limits)
    for name in images:

        def meant(among: Sequence[Correction], name: str = name) -> list[Correction]:
            if (file := files.get(Correction(name, ""))) is None:
                return [one for one in among if name in (one.name, one.source, one.fingerprint)]
            copies = [one for one in among if one.fingerprint == file.fingerprint]
            own = [one for one in copies if same_file(one, file)]
            return own or copies or [one for one in among if one.source == file.source]

        if not (found := meant(standing)) and not meant(history.given()):
            raise InputError(f"{name} has no correction to withdraw. {history.file} lists those that there are.")
        if len(marks := sorted({one.fingerprint for one in found})) > 1:
            raise InputError(
                f"{count(len(marks), 'corrected image')} are called {name}. Give --withdraw the file's path, or the "
                f"fingerprint that {history.file} has for it, such as {marks[0]}."
            )
        withdrawn += map(_withdrawal, found)
    return withdrawn


def _taken_back(given: Sequence[Correction], standing: Sequence[Correction]) -> list[Correction]:
    """Withdrawals of what a page showed as reviewed. That may have been given for another length; or, if
    it is that the picture has no usable caption, in another style.
    """
    by_picture, withdrawn = defaultdict[str, list[Correction]](list), list[Correction]()
    for old in standing:
        by_picture[old.fingerprint].append(old)
    for one in (one for one in given if one.withdrawn):
        copies = by_picture[one.fingerprint]
        own = [old for old in copies if same_file(one, old)] or copies * (len({old.name for old in copies}) == 1)
        exact = [old for old in own if (old.style, old.length) == (one.style, one.length)]
        shown = (
            old for old in own if tuple(split(old.text)) == one.struck and (old.style == one.style or not old.text)
        )
        withdrawn += map(_withdrawal, exact or shown)
    return withdrawn


def correct(
    run: Run,
    file: Location | None,
    corrections: Sequence[Correction] | History,
    withdraw: Sequence[str],
    store: Location | None,
    weights: Mapping[Role, str | None],
    limits: Limits,
) -> None:
    """Withdraws first, and then takes in what `file` held. The caller has claimed the run, which has a model."""
    trained_on = (run.config() or {})["inputs"].get("images")
    stores = [run.store, Location.of(trained_on["source"]) if trained_on else None, store]
    history, bundle = history_of(run), read_bundle(run.model)
    styles, encoder = list(bundle.datastore.style_names), _encoder(bundle, weights)
    withdrawn = _withdrawals(history, styles, withdraw, limits)
    if isinstance(corrections, History):
        given = corrections.standing(styles)
    else:
        given = _placed(bundle, history, corrections, file, stores, limits) if file else []
    history.add(withdrawn, "--withdraw")
    taken_back, given = _taken_back(given, history.standing(styles)), [one for one in given if not one.withdrawn]
    history.add(taken_back, file.uri if file else "")
    history.add(history.news_in(given, styles), file.uri if file else "")
    held = publish(run, history, bundle, stores, encoder, limits).corrections
    done = [f"gave up {count(len(withdrawn) + len(taken_back), 'caption')}"] * bool(withdraw or taken_back)
    done += [f"took in {count(len(given), 'caption')}"] * bool(file)
    log.info(f"The model {' and '.join(done)}, and now has {len(held.captions) if held else 0:,}.")
