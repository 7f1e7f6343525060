"""The file that the review page saves. Any other table of images and their captions will do as well."""

from typing import NamedTuple

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError
from uncap.models.text.cleaning import plain
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.records import read_columns, read_records, require_images

_OF_THE_PAGE = ("image_id", "caption", "source", "fingerprint", "style")


class Correction(NamedTuple):
    """source: the file that held the image. fingerprint: a hash of the image's bytes. Either may be empty."""

    name: str
    text: str
    source: str = ""
    fingerprint: str = ""
    style: str = ""


def read_corrections(file: Location, limits: Limits) -> list[Correction]:
    """Of an image's several captions in one style, the last counts."""
    columns = read_columns(file, limits)
    if columns.keys() >= set(_OF_THE_PAGE):
        rows = zip(*(columns[name] for name in _OF_THE_PAGE), strict=True)
        found = [Correction(*(str(cell or "") for cell in row)) for row in rows]
    else:
        named = next((name for name in ("uncap_caption", "caption") if name in columns), None)
        records = read_records(file, limits, column=named).kept
        found = [Correction(one.image[0], one.text) for one in require_images(records, file, "corrections")]
    if not (found := [one._replace(text=" ".join(one.text.split())) for one in found if plain(one.text)]):
        raise InputError(f"{file} holds no corrections. Approve or edit some captions on the review page, and save.")
    return list({(one.name, one.style): one for one in found}.values())
