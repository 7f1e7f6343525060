"""The term list: a term on each line, and after a tab the English to look for, if that differs."""

from uncap.cluster.storage import Location
from uncap.models.errors import InputError
from uncap.models.text.cleaning import plain
from uncap.models.text.terms import Term
from uncap.models.text.words import join, split
from uncap.pipelines.formats.limits import Limits
from uncap.pipelines.formats.text import read_text


def read_terms(file: Location, limits: Limits) -> list[Term]:
    terms: dict[str, Term] = {}
    for number, line in enumerate(read_text(file, limits).split("\n"), 1):
        written, _, phrase = line.strip().partition("\t")
        name = join(split(plain(written)))
        if not name or written.startswith("#"):
            continue
        if "," in written.rstrip(",") or ";" in written.rstrip(";"):
            raise InputError(f"line {number} of {file} lists several things. Put each term on a line of its own.")
        terms.setdefault(name, Term(name=name, phrase=plain(phrase).strip('"').lower() or name))
    if not terms:
        raise InputError(f"{file} holds no terms. Put one on each line, or leave out --terms.")
    return list(terms.values())
