"""Images that Pillow cannot read, or would read too dark: deep and many-banded ones, JPEG XL, and camera RAW."""

import importlib.util
import io
import logging
import math
import re
import struct
from collections.abc import Callable, Sequence

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

RAW_EXTRA = "pip install 'uncap[raw]'"

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RAW = re.compile(rb"II\*\0....CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|....ftypcrx ", re.DOTALL)
_DEEP_COLOUR_PNG = re.compile(rb"\x89PNG.{8}IHDR(.{8})\x10[\2\4\6]", re.DOTALL)
_JPEG_XL = re.compile(rb"\xff\x0a|\0\0\0\x0cJXL .*?jxl(?:c|p....)\xff\x0a", re.DOTALL)
_DNG_VERSION, _NO_DATA = 50706, 42113
_COLOURS = {PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # It reports every odd tag.


class Unsettled(Exception):
    """The image is sound, but reading it takes a setting or an extra."""


class Raster(Image.Image):
    """A header, and a function that decodes the image. cost: its pixels, or more if they take over 8 bytes each."""

    def __init__(self, size: tuple[int, int], read: Callable[[], Image.Image], cost: float = 0) -> None:
        super().__init__()
        self._size, self._mode, self.read, self.cost = size, "RGB", read, max(cost, math.prod(size))


def eight_bits(levels: np.ndarray) -> np.ndarray:
    """A file seldom says what range it uses, so this is the smallest usual one that holds all but stray pixels."""
    if levels.dtype == np.uint8:
        return levels
    sample = levels.reshape(-1)[:: levels.size // 1_000_003 * 6 + 1].astype(np.float64)
    sample = sample[(sample > -9999) & (sample < 1e30)]  # Beyond these, and as NaN, a level marks missing data.
    low, peak = np.quantile(sample, (0.001, 0.999), method="nearest") if sample.size else (0, 0)
    black = low if low < -abs(peak) / 4 else 0
    if levels.dtype.kind in "ui" and not black:
        unused = max(0, int(max(peak, 0)).bit_length() - 7) // 2 * 2  # Sensors give 8, 10, 12, 14 or 16 bits.
        return (levels >> unused).clip(0, min(255, np.iinfo(levels.dtype).max)).astype(np.uint8)
    usual = (top for top in (1, 255, 1023, 4095, 16383, 65535) if top / 4 <= peak <= top * 1.1 and not black)
    span = next(usual, peak - black) or 1
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num((levels.astype(np.float32) - np.float32(black)) * np.float32(255 / span), copy=False)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _picture(levels: np.ndarray, colours: int | None = None, premultiplied: bool = False) -> Image.Image:
    """(height, width, bands): one, three or four colours, and then perhaps alpha."""
    levels = np.atleast_3d(levels)
    colours = colours or (1 if levels.shape[2] < 3 else 3)
    planes = [Image.fromarray(plane) for plane in np.moveaxis(eight_bits(levels[..., :colours]), 2, 0)]
    image = Image.merge({1: "L", 3: "RGB", 4: "CMYK"}[colours], planes).convert("RGB")
    if levels.shape[2] == colours:
        return image
    alpha = Image.fromarray(eight_bits(levels[..., colours]))
    return Image.merge("RGBa" if premultiplied else "RGBA", [*image.split(), alpha]).convert("RGBA")


def _tiff(page: tifffile.TiffPage, bands: Sequence[int]) -> Raster | None:
    count, colours = page.samplesperpixel, _COLOURS.get(PHOTOMETRIC(page.photometric))
    alpha = page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    if colours is None or page.bitspersample in (1, 2, 4):
        return None
    if bands and count > 1 and count >= max(bands):
        chosen, colours = [band - 1 for band in bands], len(bands)
    elif colours == 1 and count > 3 and not (count == 4 and EXTRASAMPLE.UNASSALPHA in page.extrasamples[-1:]):
        raise Unsettled(f"it has {count} bands; pick three of them with a setting such as limits.bands=[3,2,1]")
    elif colours == 1 and count >= 3:
        chosen, colours = list(range(count)), 3
    elif page.dtype == np.uint8 and count == colours:
        return None
    else:
        chosen = list(range(colours + alpha))

    def read() -> Image.Image:
        # The axes are planes of bands, depth, height, width, and bands that lie together.
        levels = np.concatenate(page.asarray(squeeze=False, maxworkers=1)[:, 0], axis=2)[..., chosen]
        if missing := page.tags.get(_NO_DATA):
            levels[levels == float(missing.value)] = 0
        image = _picture(levels, colours, page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,))
        image = image.point(lambda level: 255 - level) if page.photometric == PHOTOMETRIC.MINISWHITE else image
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof(ExifTags.Base.Orientation, 1)
        return image

    cost = max(page.nbytes, math.prod(page.chunks) * np.dtype(page.dtype).itemsize) / 8
    return Raster((page.imagewidth, page.imagelength), read, cost)


def _jpeg_xl_size(header: bytes) -> tuple[int, int]:
    """The SizeHeader of ISO 18181-1, since the library tells no size without decoding."""
    bits = int.from_bytes(header, "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if small else take((9, 13, 18, 30)[take(2)]) + 1

    small = take(1)
    height, ratio = side(), take(3)
    return int(height * (1, 1.2, 4 / 3, 1.5, 16 / 9, 1.25, 2)[ratio - 1]) if ratio else side(), height


def reads_raw() -> bool:
    return importlib.util.find_spec("rawpy") is not None


def _raw(data: bytes) -> Raster:
    if not reads_raw():
        raise Unsettled(f"it is camera RAW, which needs {RAW_EXTRA}")
    import rawpy

    raw = rawpy.imread(io.BytesIO(data))
    size = raw.sizes.raw_width, raw.sizes.raw_height
    return Raster(size, lambda: Image.fromarray(raw.postprocess(use_camera_wb=True)))


def _deep_png(data: bytes) -> Image.Image:
    image = _picture(imagecodecs.png_decode(data))
    image.info["exif"] = Image.open(io.BytesIO(data)).info.get("exif", b"")
    return image


def open_raster(data: bytes, bands: Sequence[int]) -> Raster | None:
    """None leaves the image to Pillow."""
    if _RAW.match(data):
        return _raw(data)
    if found := _DEEP_COLOUR_PNG.match(data):
        return Raster(struct.unpack(">II", found[1]), lambda: _deep_png(data))
    if found := _JPEG_XL.match(data):
        size = _jpeg_xl_size(data[found.end() :][:10])
        return Raster(size, lambda: _picture(imagecodecs.jpegxl_decode(data, index=0, numthreads=1)))
    if not data.startswith(_TIFF):
        return None
    page = tifffile.TiffFile(io.BytesIO(data)).pages.first
    # Most RAW files are TIFFs whose first page is a thumbnail.
    if _DNG_VERSION in page.tags or any(p.photometric == PHOTOMETRIC.CFA for p in (page, *(page.pages or ()))):
        return _raw(data)
    return _tiff(page, bands)
