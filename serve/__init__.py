"""The captioning service on Ray Serve: ingress -> vision models -> captioner."""

from typing import Any


def app(args: dict[str, Any]) -> Any:
    """The application builder for `serve run` and `serve deploy`, under the import path uncap.serve:app."""
    from uncap.serve.graph import build

    return build(args)
