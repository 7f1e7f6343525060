"""What uncap offers to programs, as a flat list of facts. A release adds its own to tests/released.txt:

python tests/surface.py | sort -u -o tests/released.txt - tests/released.txt
"""

import inspect
import typing
from types import SimpleNamespace

from pydantic import BaseModel
from typer.main import get_command

import uncap
import uncap.serve
from uncap.cli.commands import app
from uncap.models.core.config import keys_of
from uncap.models.methods import METHODS
from uncap.pipelines.steps.model import Model
from uncap.pipelines.steps.settings import CommandSettings
from uncap.serve import schemas
from uncap.serve.config import Arguments, ServeSettings
from uncap.serve.guards import Gate
from uncap.serve.service import Service
from uncap.serve.web import create_app


def _commands():
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            words = "/".join(parameter.opts) if parameter.param_type_name == "option" else "ARGUMENT"
            many = " repeated" if parameter.multiple or parameter.nargs == -1 else ""
            yield f"command {name} {words} {'flag' if getattr(parameter, 'is_flag', False) else 'value'}{many}"
            if parameter.multiple:  # It may still be given once.
                yield f"command {name} {words} value"
            if not parameter.required:
                yield f"command {name} {words} optional"


def _functions():
    functions = {name: getattr(uncap, name) for name in uncap.__all__ if name != "__version__"}
    for name, function in (functions | {"Model.caption": Model.caption, "serve.app": uncap.serve.app}).items():
        for place, parameter in enumerate(inspect.signature(function).parameters.values()):
            yield f"function {name} takes {parameter.name}"
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                yield f"function {name} takes {parameter.name} in place {place}"
            if parameter.default is not parameter.empty:
                yield f"function {name} takes {parameter.name}={parameter.default!r}"


def _settings():
    yield from (f"setting {key}" for key in keys_of(CommandSettings))
    yield from (f"service setting {key}" for key in keys_of(ServeSettings))
    yield from (f"service argument {key}" for key in Arguments.model_fields)
    for name, method in METHODS.items():
        yield from (f"method {name} setting {key}" for key in keys_of(method.recipe))
        yield from (f"method {name} preset {preset}" for preset in method.presets)


def _routes():
    service = Service(SimpleNamespace(names=["default"]), ServeSettings())
    for path, verbs in create_app(service, Gate((), False)).openapi()["paths"].items():
        for verb, route in verbs.items():
            yield f"route {verb} {path}"
            yield from (f"route {verb} {path} query {one['name']}" for one in route.get("parameters", ()))
            for kind, body in route.get("requestBody", {}).get("content", {}).items():
                yield f"route {verb} {path} body {kind}"
                yield from (f"route {verb} {path} body {kind} {key}" for key in body["schema"].get("properties", ()))
    for name, schema in vars(schemas).items():
        if isinstance(schema, type) and issubclass(schema, BaseModel) and schema is not BaseModel:
            for key, field in schema.model_fields.items():
                yield f"field {name}.{key}"
                if typing.get_origin(field.annotation) is typing.Literal:
                    yield from (f"field {name}.{key} value {value}" for value in typing.get_args(field.annotation))


def surface():
    return {*_commands(), *_functions(), *_settings(), *_routes()}


def demands():
    """What a caller cannot leave out."""
    for name, command in get_command(app).commands.items():
        for one in (one for one in command.params if one.required):
            flag = "ARGUMENT" if one.param_type_name == "argument" else one.opts[0]
            yield f"command {name} {flag} value{' repeated' * one.multiple}"
    for name in set(uncap.__all__) - {"__version__"}:
        parameters = inspect.signature(getattr(uncap, name)).parameters.values()
        yield from (f"function {name} takes {one.name}" for one in parameters if one.default is one.empty)


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
