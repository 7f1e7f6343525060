"""What an input may cost before it is refused."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from uncap.models.core.config import Config, configure
from uncap.models.vision.images import MAX_MEGAPIXELS


class Limits(Config):
    megapixels: float = Field(default=MAX_MEGAPIXELS, gt=0)
    """The largest image."""
    line_megabytes: float = Field(default=1, gt=0)
    """The longest line of a text file that is not JSON."""
    expansion: float = Field(default=200, ge=1)
    """How many times its size a compressed file or an archive member may unpack to, beyond 16 MB."""
    json_depth: int = Field(default=64, ge=1, le=500)
    """How deeply JSON may nest."""
    failed_share: float = Field(default=0.5, ge=0, le=1)
    """A command fails if more than this share of the images is unreadable, once that is ten or all of them."""

    def most_unpacked(self, packed: int) -> int:
        return max(16 << 20, int(packed * self.expansion))


class _OnlyLimits(Config):
    limits: Limits = Limits()


def limits_from(settings: Mapping[str, Any]) -> Limits:
    return configure(_OnlyLimits, settings).limits
