"""From a request's body to images, within the limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from python_multipart.exceptions import FormParserError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from sealegs.errors import brief, quoted
from sealegs.inputs.decoding import has_more_pixels
from sealegs.inputs.source import Item
from sealegs.server.gate import limited_body
from sealegs.server.limits import Limits, Refusal

FIELD, LABELS_FIELD = "files", "labels"
_OTHER_FIELDS = 1000
_HOW = f"upload each image as a file in the multipart field {FIELD}, as curl -F {FIELD}=@photo.jpg does"


class _Parser(MultiPartParser):
    ended = False

    def on_end(self) -> None:
        self.ended = True


@asynccontextmanager
async def uploaded_files(
    request: Request, limits: Limits
) -> AsyncIterator[tuple[list[UploadFile], list[str]]]:
    """Give the files, and the labels that came with them."""
    form, ended = await _read_form(request, limits)
    try:
        # The parser drops a last file that has no boundary after it.
        if not ended:
            raise Refusal(422, "the multipart body lacks its closing boundary")
        parts = form.multi_items()
        files = [part for name, part in parts if name == FIELD and isinstance(part, UploadFile)]
        # An image under another name would otherwise be dropped in silence.
        if not files or len(files) < sum(n == FIELD or isinstance(p, UploadFile) for n, p in parts):
            raise Refusal(422, _HOW)
        yield files, [label for label in form.getlist(LABELS_FIELD) if isinstance(label, str)]
    finally:
        await form.close()


async def checked_items(files: list[UploadFile], limits: Limits) -> list[Item]:
    """A file's name is only text, which comes back in its row."""
    return await run_in_threadpool(lambda: [_item(file, limits) for file in files])


async def _read_form(request: Request, limits: Limits) -> tuple[FormData, bool]:
    chunks = limited_body(request, limits.body_megabytes)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(422, _HOW)

    try:
        async with asyncio.timeout(limits.upload_seconds):
            parser = _Parser(
                request.headers, chunks, max_files=limits.images, max_fields=limits.images + _OTHER_FIELDS
            )
            return await parser.parse(), parser.ended
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, f"the upload did not end within {limits.upload_seconds:g} s") from None
    except (MultiPartException, FormParserError, UnicodeError) as error:
        cause = getattr(error, "message", None) or brief(error)
        if cause.startswith("Too many files"):
            raise Refusal(413, f"the request is over the limit of {limits.images} images") from None
        raise Refusal(422, f"the multipart body cannot be read: {cause}") from None


def _item(file: UploadFile, limits: Limits) -> Item:
    name, content = (file.filename or "").encode(errors="replace").decode(), file.file.read()
    if has_more_pixels(content, limits.megapixels * 1e6):
        raise Refusal(413, f"{quoted(name)} is over the limit of {limits.megapixels:g} million pixels")
    return Item.of_bytes(name, content, is_cached=False)
