"""Self-contained HTML pages. Templates escape every value, so users' text stays text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> bytes:
    loader = PackageLoader("uncap.pipelines.pages", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False}
    environment.filters["thousands"] = "{:,}".format
    return environment.get_template(template).render(values).encode(errors="backslashreplace")
