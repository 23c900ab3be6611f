"""Turns the bytes of a file, in the encoding that it was saved in, into text."""

import codecs
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

UNICODE = ("utf-8-sig", "utf-16", "utf-32", "utf-8")
# A few names among numbers cannot tell code pages apart: offered more, detectors miss "Müller".
ENCODINGS = (*UNICODE, "cp1252")

_BLOCK_BYTES = 2**18
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def as_text(content: bytes) -> str:
    """The text of a small file."""
    return as_utf8(io.BytesIO(content)).read().decode()


def as_utf8(stream: IO[bytes], encodings: Sequence[str] = ENCODINGS) -> IO[bytes]:
    """Without a byte-order mark. Bytes that fit no character are spelt out, so names stay apart."""
    return io.BufferedReader(_Utf8(stream, encodings), _BLOCK_BYTES)


def _decoder(sample: bytes, encodings: Sequence[str]) -> codecs.IncrementalDecoder:
    """The last encoding is that of text that fits none."""
    import chardet  # slow to import, and most files are ASCII

    found = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=encodings, no_match_encoding=encodings[-1]
    )
    return codecs.getincrementaldecoder(found["encoding"] or "utf-8")("backslashreplace")


class _Utf8(io.RawIOBase):
    """Converts a file of any size as it is read. Its first block that is not ASCII decides."""

    def __init__(self, stream: IO[bytes], encodings: Sequence[str]) -> None:
        self._stream, self._encodings, self._position = stream, encodings, 0
        self._ready = io.BytesIO()
        self._decoder: codecs.IncrementalDecoder | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            block = self._stream.read(_BLOCK_BYTES)
            converted = self._converted(block)
            if not block and not converted:
                break
            self._ready = io.BytesIO(converted)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += self._position if whence == io.SEEK_CUR else 0
        if offset < self._position:
            self._stream.seek(0)
            self._position, self._ready, self._decoder = 0, io.BytesIO(), None
        while self._position < offset and self.read(min(offset - self._position, _BLOCK_BYTES)):
            pass
        return self._position

    def close(self) -> None:
        self._stream.close()
        super().close()

    def _converted(self, block: bytes) -> bytes:
        if not self._decoder:
            if block.isascii():
                return block
            self._decoder = _decoder(block, self._encodings)
        return self._decoder.decode(block, final=not block).encode()


def json_documents(text: str) -> Iterator[Any]:
    """Each of the JSON texts that were appended to one another. Raises as `json.loads` does."""
    decoder, position = json.JSONDecoder(strict=False), 0
    while start := _NOT_SPACE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document
