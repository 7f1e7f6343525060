"""The header that every stored format carries."""

from dataclasses import dataclass
from typing import Any

from uncap.models.core.errors import InputError


@dataclass(frozen=True)
class StoredFormat:
    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"uncap {self.name}", "format_version": self.version}

    def describes(self, document: Any) -> bool:
        return isinstance(document, dict) and document.get("format") == self.header["format"]

    def check(self, document: Any, where: object) -> None:
        if not self.describes(document) or not isinstance(document.get("format_version"), int):
            raise InputError(f"{where} is not an uncap {self.name}. Check the path.")
        if document["format_version"] > self.version:
            raise InputError(
                f"{where} is a {self.name} of format version {document['format_version']}, and this uncap "
                f"reads up to version {self.version}. Upgrade uncap."
            )
