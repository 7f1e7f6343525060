"""The one image decoder: any ordinary picture file -> upright 8-bit RGB."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from uncap.models.core.errors import InputError

MAX_MEGAPIXELS = 200.0
BLANK_LEVELS = 4

pillow_heif.register_heif_opener()
# Odd metadata is no concern of the user's. A filter that came and went would not be safe among threads.
warnings.filterwarnings("ignore", module=r"PIL\.")

# Pillow would hand EPS to Ghostscript, which is no thing to do with strangers' files.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO")


class UnreadableImage(InputError):
    """The bytes hold no picture. The message is the reason, for the caller to put a name to."""


class ImageTooLarge(UnreadableImage):
    """Refused from its header alone."""


def decode(data: bytes, max_megapixels: float = MAX_MEGAPIXELS) -> Image.Image:
    """The first frame, recognised by content."""
    with opened(data, max_megapixels) as image:
        return normalise(image)


def decode_reduced(header: Image.Image, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """An opened image and its full upright size. A JPEG is decoded as small as leaves both sides `side`."""
    width, height = header.size
    if not isinstance(header, JpegImageFile):
        picture = normalise(header)
        return picture, picture.size
    header.draft(None, (side, side))
    turned = header.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return normalise(header), (height, width) if turned else (width, height)


@contextmanager
def opened(data: bytes, max_megapixels: float) -> Iterator[Image.Image]:
    """An image of which only the header has been read. Any failure inside the block is the image's."""
    if not data:
        raise UnreadableImage("the file is empty")
    # Pillow's own guard is one global, and would refuse images that our limit allows.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(max_megapixels * 1e6))
    too_large = f"it is over the limit of {max_megapixels:g} megapixels (limits.megapixels)"
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > max_megapixels * 1e6:
            raise ImageTooLarge(too_large)
        yield image
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLarge(too_large) from None
    except UnidentifiedImageError:
        page = data[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html"))
        raise UnreadableImage("it is a web page, not an image" if page else "it is in no known image format") from None
    except Exception as error:  # Each of Pillow's codecs fails in a way of its own.
        raise UnreadableImage(f"it is truncated or damaged ({error})") from None


def normalise(image: Image.Image) -> Image.Image:
    """Upright, 8-bit and RGB, with anything transparent composited on white. The argument is not changed."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Deep grey -> 8-bit grey, where Pillow's `convert` would clip."""
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    peak = float(levels.max())
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # 32-bit and float files state no range, so take the smallest usual one that holds them.
        usual = (1.0, 255.0, 65535.0) if image.mode == "F" else (255.0, 65535.0)
        white = next((top for top in usual if peak <= top), peak)
    grey = np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[levels == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def is_blank(image: Image.Image) -> bool:
    """One flat colour, give or take compression noise."""
    pixels = np.asarray(image.reduce(max(1, min(image.size) // 128)))
    return bool(np.ptp(pixels.reshape(-1, 3), axis=0).max() <= BLANK_LEVELS)
