"""Image files that Pillow cannot write."""

import io

import numpy as np
import tifffile
from skimage import data

PIXELS = np.ascontiguousarray(data.astronaut()[:384:8, ::8])


def tiff(levels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, levels, **options)
    return file.getvalue()


def dng(grey):
    """What a sensor behind a Bayer filter records of a grey scene, with the tags that the format requires."""
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    return tiff(grey.astype(np.uint16) * 256, photometric="cfa", extratags=[*pattern, (50706, "B", 4, (1, 4, 0, 0))])
