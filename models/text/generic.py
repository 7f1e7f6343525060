"""Everyday things that a picture may show, for where there is no corpus to name them."""

from importlib.resources import files


def generic_terms() -> list[str]:
    text = files("uncap.models.text").joinpath("generic_terms.txt").read_text(encoding="utf-8")
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    return [term.strip() for line in lines for term in line.split(",") if term.strip()]
