"""Reads what is posted, within limits that hold however it is sent."""

import asyncio
import contextlib
import json
import zlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from fastapi import HTTPException, Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from hostbench.errors import CouldNotTell, Unreadable
from hostbench.tools.safe_json import MAX_DEPTH, refuse_deep

MAX_BYTES = 32 * 2**20
# Parsed, a few bytes of brackets take a hundred. Those within strings count too.
MAX_SEPARATORS = 1_000_000
MAX_POSTS = 1000
MAX_HELD_BYTES = 256 * 2**20
SECONDS_TO_SEND = 30
_GZIP_MARK, _GZIP_FORMAT = b"\x1f\x8b", 16 + zlib.MAX_WBITS
_STEP_BYTES = 2**20


class Bodies:
    """Counts the posts that are under way, and the bytes that they hold."""

    def __init__(self) -> None:
        self._posts = self._held_bytes = 0

    @contextlib.asynccontextmanager
    async def holding(self, request: Request) -> AsyncIterator[bytearray]:
        """Unpacked. It counts until the request has its answer."""
        _refuse_by_headers(request)
        if self._posts >= MAX_POSTS:
            raise CouldNotTell(f"{MAX_POSTS:,} posts are waiting, which is the limit. Try again.")
        body = bytearray()
        self._posts += 1
        try:
            await self._fill(body, request)
            yield body
        finally:
            self._posts -= 1
            self._held_bytes -= len(body)

    async def _fill(self, body: bytearray, request: Request) -> None:
        try:
            async with asyncio.timeout(SECONDS_TO_SEND):
                async for piece in _unpacked(_sent(request)):
                    self._add(body, piece)
                    await asyncio.sleep(0)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, f"The body did not arrive in {SECONDS_TO_SEND} s.") from error
        except zlib.error as error:
            raise HTTPException(400, "The gzip body is damaged or cut short.") from error

    def _add(self, body: bytearray, piece: bytes) -> None:
        _refuse_over_limit(len(body) + len(piece))
        if self._held_bytes + len(piece) > MAX_HELD_BYTES:
            limit = f"{MAX_HELD_BYTES // 2**20} MiB"
            raise CouldNotTell(f"{limit} of posts are waiting, which is the limit. Try again.")
        body += piece
        self._held_bytes += len(piece)


def parse_json(body: bytearray) -> Any:
    if len(body) > MAX_SEPARATORS and sum(map(body.count, b"[{,")) > MAX_SEPARATORS:
        limit = f"{MAX_SEPARATORS:,} commas and opening brackets"
        raise HTTPException(413, f"The body is over the limit of {limit}.")
    try:
        document = _loads(body)
        refuse_deep(document if isinstance(document, dict | list) else [])
    except (RecursionError, Unreadable) as error:
        too_deep = f"The JSON nests deeper than the limit of {MAX_DEPTH} levels."
        raise HTTPException(400, too_deep) from error
    except ValueError as error:
        raise HTTPException(400, f"The body is not one JSON document: {error}.") from error
    return document


def _loads(body: bytearray) -> Any:
    """pydantic's parser takes half the time. Python's also reads a byte order mark and UTF-16."""
    try:
        return from_json(body)
    except ValueError:
        return json.loads(body)


def _refuse_by_headers(request: Request) -> None:
    if request.headers.get("content-encoding", "").lower() not in ("", "identity", "gzip"):
        raise HTTPException(415, "Send the body plain, or with Content-Encoding: gzip.")
    if (length := request.headers.get("content-length", "")).isdecimal():
        _refuse_over_limit(int(length))


def _refuse_over_limit(size: int) -> None:
    if size > MAX_BYTES:
        limit = f"{MAX_BYTES // 2**20} MiB"
        raise HTTPException(413, f"The body is over the limit of {limit}, packed or unpacked.")


async def _sent(request: Request) -> AsyncIterator[bytes]:
    """The first chunk is long enough to tell gzip by."""
    size, chunk = 0, b""
    async for more in request.stream():
        _refuse_over_limit(size := size + len(more))
        chunk += more
        if size >= len(_GZIP_MARK) or not more:
            yield chunk
            chunk = b""


async def _unpacked(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """By its first bytes: people post a .gz file without saying so, and proxies unpack."""
    gzip, is_first = None, True
    async for chunk in chunks:
        if is_first and chunk.startswith(_GZIP_MARK):
            gzip = zlib.decompressobj(_GZIP_FORMAT)
        is_first = False
        for piece in _inflated(gzip, chunk) if gzip else [chunk]:
            yield piece
    if gzip and not gzip.eof:
        raise zlib.error


def _inflated(gzip: "zlib._Decompress", chunk: bytes) -> Iterator[bytes]:
    while piece := gzip.decompress(chunk, _STEP_BYTES):
        yield piece
        chunk = gzip.unconsumed_tail
    if gzip.unused_data:
        raise zlib.error
