"""XMP sidecars, as photo managers read them: Dublin Core's description and keywords, and IPTC's alternative text."""

import re
from collections.abc import Sequence
from typing import Any

from lxml import etree

from uncap.cluster.storage import Location
from uncap.models.core.errors import InputError

_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
}
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}">\n</rdf:RDF>\n</x:xmpmeta>'
_NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_DESCRIPTION, _ALT_TEXT, _KEYWORDS = "dc:description", "Iptc4xmpCore:AltTextAccessibility", "dc:subject"


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{_NAMESPACES[prefix]}}}{local}"


class Sidecar:
    """One that is there keeps all that it holds, in the form that it has."""

    def __init__(self, file: Location) -> None:
        self.file, parser = file, etree.XMLParser(resolve_entities=False)
        data = (file.read() if file.exists() else b"").lstrip(b" \r\n\t") or _EMPTY.encode()
        try:
            self._root = etree.fromstring(data, parser)
            self._rdf = next(self._root.iter(_tag("rdf:RDF")))
        except (etree.XMLSyntaxError, StopIteration) as error:
            cause = str(error).partition(" (<string>")[0] or "it holds no RDF"
            raise InputError(f"{file} is not an XMP sidecar ({cause}). Mend it or move it away.") from None

    def _found(self, path: str) -> list[Any]:
        return list(self._rdf.xpath(path, namespaces=_NAMESPACES))

    def _has(self, name: str) -> bool:
        return bool(self._found(f"*/{name}[normalize-space()] | */@{name}[normalize-space()]"))

    @property
    def described(self) -> bool:
        return self._has(_DESCRIPTION)

    def _array(self, name: str, kind: str) -> Any:
        """The property's items. A plain value, which some programs write, becomes the first of them."""
        if arrays := self._found(f"*/{name}/*[self::rdf:Alt or self::rdf:Bag or self::rdf:Seq]"):
            return arrays[0]
        values = [owner.attrib.pop(_tag(name)) for owner in self._found(f"*[@{name}]")]
        for element in self._found(f"*/{name}"):
            values.append(element.text or "")
            element.getparent().remove(element)
        prefix, about = name.partition(":")[0], self._found("*/@rdf:about") or [""]
        owner = etree.SubElement(
            self._rdf, _tag("rdf:Description"), {_tag("rdf:about"): about[0]}, {prefix: _NAMESPACES[prefix]}
        )
        owner.tail, array = "\n", etree.SubElement(etree.SubElement(owner, _tag(name)), _tag(kind))
        for value in filter(str.strip, values):
            etree.SubElement(array, _tag("rdf:li"), {_LANGUAGE: "x-default"} if kind == "rdf:Alt" else {}).text = value
        return array

    def describe(self, caption: str, keywords: Sequence[str], overwrite: bool) -> None:
        """Keywords are added. A text that is there is replaced only to `overwrite`, and its translations stay."""
        for name in (name for name in (_DESCRIPTION, _ALT_TEXT) if overwrite or not self._has(name)):
            array = self._array(name, "rdf:Alt")
            for item in [item for item in array if item.get(_LANGUAGE, "x-default") == "x-default"]:
                array.remove(item)
            array.insert(0, item := etree.Element(_tag("rdf:li"), {_LANGUAGE: "x-default"}))
            item.text = _NOT_IN_XML.sub(" ", caption)
        if keywords:
            array = self._array(_KEYWORDS, "rdf:Bag")
            held = {(item.text or "").casefold() for item in array}
            for keyword in (keyword for keyword in keywords if keyword.casefold() not in held):
                etree.SubElement(array, _tag("rdf:li")).text = _NOT_IN_XML.sub(" ", keyword)
        self.file.write(etree.tostring(self._root.getroottree(), encoding="utf-8") + b"\n")
