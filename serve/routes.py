"""The routes that caption: our own, Hugging Face's and OpenAI's."""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from uncap.serve.bodies import chat_images, parse_object, read_body, read_uploads
from uncap.serve.guards import Refusal
from uncap.serve.schemas import Captions, Error, GeneratedText, HuggingFaceError, Options, Result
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


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _takes(content: dict[str, Any], query: Sequence[str] = ()) -> dict[str, Any]:
    """Bodies are read by hand, so that the limits apply as they stream in; this describes them for OpenAPI."""
    parameters = [{"name": name, "in": "query", "schema": _OPTIONS[name]} for name in query]
    return {"requestBody": {"required": True, "content": content}, "parameters": parameters}


def _refusals(shape: type) -> dict[int | str, dict[str, Any]]:
    return {"4XX": {"model": shape}, 503: {"model": shape}}


def _texts(results: Sequence[Result]) -> list[str]:
    """The other protocols have no status for an image, so an unreadable one fails its request."""
    for number, result in enumerate(results, 1):
        if result.status == "unreadable":
            raise Refusal(400, f"Image {number} cannot be captioned: {result.reason}.")
    return [result.caption for result in results]


def _completion(model: str, text: str, document: dict[str, Any]) -> Response:
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
    words, message = len(text.split()), {"role": "assistant", "content": text}
    usage = {"prompt_tokens": 0, "completion_tokens": words, "total_tokens": words}
    if not document.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
    # A beam search knows its first word only once it knows its last, so the caption is one chunk.
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    ]
    if isinstance(asked := document.get("stream_options"), dict) and asked.get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [*(json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return Response("".join(f"data: {event}\n\n" for event in events), media_type="text/event-stream")


def caption_routes(service: Service) -> APIRouter:
    router, config, started = APIRouter(), service.config, int(time.time())
    own = _RAW | {
        "multipart/form-data": {"schema": _object(file=_list(_BINARY), **_OPTIONS)},
        "application/json": {"schema": _object(image=_BASE64, images=_list(_BASE64), **_OPTIONS)},
    }
    hugging_face = _RAW | {"application/json": {"schema": _object(inputs=_BASE64)}}
    part = _object(type={"type": "string"}, image_url=_object(url=_BASE64))
    messages = _list(_object(role={"type": "string"}, content=_list(part)))
    chat = {
        "application/json": {"schema": _object(model=_OPTIONS["model"], messages=messages, stream={"type": "boolean"})}
    }

    @router.post("/v1/captions", openapi_extra=_takes(own, list(_OPTIONS)), responses=_refusals(Error))
    async def captions(request: Request) -> Captions:
        """Captions one image or many: a form with `file` fields, raw bytes, or base64 in JSON."""
        with service.admission.request():
            uploads, fields = await read_uploads(request, config, service.admission)
            options = service.options(dict(request.query_params) | fields)
            return Captions(model=service.model_called(options.model), results=await service.caption(uploads, options))

    @router.post("/models/{name:path}", openapi_extra=_takes(hugging_face), responses=_refusals(HuggingFaceError))
    async def image_to_text(name: str, request: Request) -> list[GeneratedText]:
        """Hugging Face's image-to-text task. Generation parameters are ignored."""
        with service.admission.request():
            uploads, _ = await read_uploads(request, config, service.admission)
            results = await service.caption(uploads, Options(model=name, regions=False))
            return [GeneratedText(generated_text=text) for text in _texts(results)]

    @router.post("/v1/chat/completions", openapi_extra=_takes(chat), responses=_refusals(Error))
    async def chat_completion(request: Request) -> Response:
        """OpenAI's chat completions: a line for each data-URL image of the last message. The prompt is ignored."""
        with service.admission.request():
            document = parse_object(await read_body(request, config, service.admission))
            options = service.options({"model": document.get("model"), "regions": False})
            results = await service.caption(chat_images(document, config), options)
            return _completion(service.model_called(options.model), "\n".join(_texts(results)), document)

    @router.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        """For the page: a picture that a browser cannot show, as one that it can."""
        with service.admission.request():
            image = await read_body(request, config, service.admission)
            return Response(await service.preview(image), media_type="image/jpeg")

    @router.get("/v1/models", responses=_refusals(Error))
    async def models() -> dict[str, Any]:
        """The models, as OpenAI lists them."""
        facts = {"object": "model", "created": started, "owned_by": "uncap"}
        return {"object": "list", "data": [{"id": name} | facts for name in service.models.names]}

    return router
