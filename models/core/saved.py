"""What each part of a bundle saves of itself."""

from typing import Any, NamedTuple

from torch import Tensor


class Saved(NamedTuple):
    document: dict[str, Any]
    tensors: dict[str, Tensor]
