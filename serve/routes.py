"""The routes that caption: our own, Hugging Face's and OpenAI's."""

import time
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response

from uncap.serve import openai
from uncap.serve.bodies import parse_object, read_body, read_uploads
from uncap.serve.guards import Refusal
from uncap.serve.schemas import Captions, Error, GeneratedText, HuggingFaceError, Options
from uncap.serve.service import Service

_BINARY = {"type": "string", "format": "binary"}
_BASE64 = {"type": "string", "description": "An image in base64, or as a data URL."}
_RAW = {"application/octet-stream": {"schema": _BINARY}}
_OPTIONS = {
    name: {
        key: value for key, value in (schema | schema.get("anyOf", [{}])[0]).items() if key not in ("anyOf", "default")
    }
    for name, schema in Options.model_json_schema()["properties"].items()
}
_AS_TEXT = {
    name: {"type": "string", "description": f"{one['description']} As JSON."}
    if one["type"] in ("array", "object")
    else one
    for name, one in _OPTIONS.items()
}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _takes(content: dict[str, Any], query: Sequence[str] = ()) -> dict[str, Any]:
    """Bodies are read by hand, so that the limits apply as they stream in; this describes them for OpenAPI."""
    parameters = [{"name": name, "in": "query", "schema": _AS_TEXT[name]} for name in query]
    return {"requestBody": {"required": True, "content": content}, "parameters": parameters}


def _refusals(shape: type) -> dict[int | str, dict[str, Any]]:
    return {"4XX": {"model": shape}, 503: {"model": shape}}


def caption_routes(service: Service) -> APIRouter:
    router, config, started = APIRouter(), service.config, int(time.time())
    own = _RAW | {
        "multipart/form-data": {"schema": _object(file=_list(_BINARY), **_AS_TEXT)},
        "application/json": {"schema": _object(image=_BASE64, images=_list(_BASE64), **_OPTIONS)},
    }
    hugging_face = _RAW | {"application/json": {"schema": _object(inputs=_BASE64)}}

    def conversation(key: str, url: dict[str, Any], *numbers: str) -> dict[str, Any]:
        part = _object(type={"type": "string"}, text={"type": "string"}, image_url=url)
        fields = {key: _list(_object(role={"type": "string"}, content=_list(part))), "stream": {"type": "boolean"}}
        fields |= {name: {"type": "integer", "minimum": 1} for name in numbers}
        return _takes({"application/json": {"schema": _object(model=_OPTIONS["model"], **fields)}})

    chat = conversation("messages", _object(url=_BASE64), "n", "max_tokens", "max_completion_tokens")

    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "uncap"}

    @router.post("/v1/captions", openapi_extra=_takes(own, list(_OPTIONS)), responses=_refusals(Error))
    async def captions(request: Request) -> Captions:
        """Captions one image or many: a form with `file` fields, raw bytes, or base64 in JSON."""
        with service.admission.request():
            uploads, fields = await read_uploads(request, config, service.admission)
            options = await service.resolved(service.options(dict(request.query_params) | fields))
            return Captions(model=options.model or "", results=await service.caption(uploads, options))

    async def complete(request: Request, named: dict[str, str]) -> Response:
        with service.admission.request():
            document = parse_object(await read_body(request, config, service.admission)) | named
            return openai.completion(*await openai.answer(service, document, document.get("messages")), document)

    @router.post("/v1/chat/completions", openapi_extra=chat, responses=_refusals(Error))
    async def chat_completion(request: Request) -> Response:
        """OpenAI's chat completions: a line for each data-URL image. The prompt may name a style or a length."""
        return await complete(request, {})

    @router.post(
        "/v1/responses", openapi_extra=conversation("input", _BASE64, "max_output_tokens"), responses=_refusals(Error)
    )
    async def responses(request: Request) -> Response:
        """The same through OpenAI's responses. None is stored."""
        with service.admission.request():
            document = parse_object(await read_body(request, config, service.admission))
            given = document.get("input")
            messages = [{"content": document.get("instructions")}, *(given if isinstance(given, list) else ())]
            model, [choice] = await openai.answer(service, document | {"n": 1}, messages)
            return openai.response(model, choice, document)

    @router.post("/models/{name:path}/v1/chat/completions", openapi_extra=chat, responses=_refusals(HuggingFaceError))
    async def hugging_face_chat(name: str, request: Request) -> Response:
        """Where Hugging Face's client sends a chat completion."""
        return await complete(request, {"model": name})

    @router.post("/models/{name:path}", openapi_extra=_takes(hugging_face), responses=_refusals(HuggingFaceError))
    async def image_to_text(name: str, request: Request) -> list[GeneratedText]:
        """Hugging Face's image-to-text task. Of its `parameters`, those that are our options apply."""
        with service.admission.request():
            uploads, fields = await read_uploads(request, config, service.admission)
            given = parameters if isinstance(parameters := fields.get("parameters"), dict) else {}
            ours = openai.our_options(given)
            options = await service.resolved(service.options(ours | {"model": name, "regions": False}))
            return [
                GeneratedText(generated_text=texts[0])
                for texts in openai.texts_of(await service.caption(uploads, options))
            ]

    @router.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        """For the page: a picture that a browser cannot show, as one that it can."""
        with service.admission.request():
            image = await read_body(request, config, service.admission)
            return Response(await service.preview(image), media_type="image/jpeg")

    @router.get("/v1/models", responses=_refusals(Error))
    async def models() -> dict[str, Any]:
        """The models, as OpenAI lists them. Each style is one too, called NAME:STYLE."""
        return {"object": "list", "data": list(map(described, await service.offered()))}

    @router.get("/v1/models/{name:path}", responses=_refusals(Error))
    async def model(name: str) -> dict[str, Any]:
        """One of them."""
        if name not in await service.offered():
            raise Refusal(404, f"There is no model called {name[:80]}. /v1/models lists them.")
        return described(name)

    return router
