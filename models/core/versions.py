"""The header that every stored format carries, and the way from an older version to today's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from uncap.models.core.errors import InputError

Document = dict[str, Any]


@dataclass(frozen=True)
class StoredFormat:
    """upgrades: from version 1 to 2, from 2 to 3, and so on."""

    name: str
    upgrades: Sequence[Callable[[Document], Document]] = ()

    @property
    def version(self) -> int:
        return 1 + len(self.upgrades)

    @property
    def header(self) -> Document:
        return {"format": f"uncap {self.name}", "format_version": self.version}

    def describes(self, document: Any) -> bool:
        return isinstance(document, dict) and document.get("format") == self.header["format"]

    def version_of(self, document: Any, where: object) -> int:
        if not self.describes(document) or not isinstance(version := document.get("format_version"), int):
            raise InputError(f"{where} is not an uncap {self.name}. Check the path.")
        if version > self.version:
            raise InputError(
                f"{where} is a {self.name} of format version {version}, and this uncap "
                f"reads up to version {self.version}. Upgrade uncap."
            )
        return int(version)

    def read(self, document: Any, where: object) -> Document:
        """The document as today's version would have written it."""
        for upgrade in self.upgrades[self.version_of(document, where) - 1 :]:
            document = upgrade(document)
        return dict(document) | self.header
