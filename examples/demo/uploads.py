"""Reads an upload of limited size: the request's whole body, or the one field of a form."""

from collections.abc import AsyncGenerator
from typing import Any

from fastapi import HTTPException, Request
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

FORM = "multipart/form-data"


def upload_schema(field: str) -> dict[str, Any]:
    """For OpenAPI, since FastAPI cannot see what a route reads from the request itself."""
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {field: file}, "required": [field]}
    content = {"application/octet-stream": {"schema": file}, FORM: {"schema": form}}
    return {"requestBody": {"required": True, "content": content}}


async def read_upload(request: Request, limit: int) -> bytes:
    chunks = _limited(request, limit)
    if request.headers.get("content-type", "").lower().startswith(FORM):
        upload = await _only_field(MultiPartParser(request.headers, chunks))
    else:
        upload = b"".join([chunk async for chunk in chunks])
    if not upload:
        raise HTTPException(400, "The body is empty.")
    return upload


async def _limited(request: Request, limit: int) -> AsyncGenerator[bytes]:
    size = 0
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > limit:
                raise HTTPException(413, f"The body is larger than {limit:,} bytes.")
            yield chunk
    except ClientDisconnect:
        raise HTTPException(400, "The upload was cut off.") from None


async def _only_field(parser: MultiPartParser) -> bytes:
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"The form cannot be read: {error.message}") from None
    try:
        if len(fields := form.multi_items()) != 1:
            raise HTTPException(400, f"The form must have one field, not {len(fields)}.")
        [(_, value)] = fields
        return value.encode() if isinstance(value, str) else await value.read()
    finally:
        await form.close()
