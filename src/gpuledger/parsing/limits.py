"""Checks that refuse a file before it fills the memory. docs/limits.md states the figures."""

import io
import os
from pathlib import Path
from typing import IO, Any

from gpuledger.errors import InputError

MAX_LINE_BYTES = 64 * 2**20
MAX_DOCUMENT_BYTES = 4 * 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30  # of memory, to open one
MAX_ARCHIVE_BYTES = 256 * 2**20  # a larger zip is not tried as a workbook
MAX_UNPACKING_RATIO = 400  # repetitive telemetry reaches about 100 in gzip
ANY_RATIO_BYTES = 4 * 2**20
MAX_LISTED = 50_000_000  # names in all the lists of one block of rows
MAX_LISTED_AS_ROWS = 2_000_000  # the same, where each name becomes a row
MAX_COLUMN_BYTES = 2 * 2**30  # of Parquet, unpacked: in a row group, and in one block of rows

_STEP_BYTES = 2**18
_PACKED_STEP_BYTES = 2**15


class Damaged(EOFError):
    """Compressed data that cannot be unpacked."""


def unpacked(path: Path) -> IO[bytes]:
    """The content of a plain file, or of one in gzip, zstd, xz or bzip2."""
    # Opened by its descriptor it has no name, so that xopen goes by the content.
    packed = _SmallReads(io.FileIO(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))))
    start = packed.peek(4)[:4]
    if not start.isascii() or start.startswith(b"BZh"):
        from xopen import xopen  # slow to import, and most files are plain text

        if (stream := xopen(packed, "rb", threads=0)) is not packed:
            return io.BufferedReader(_Unpacked(stream, packed, path), _STEP_BYTES)
    (raw := packed.detach()).seek(0)
    return io.BufferedReader(raw)


def with_short_lines(stream: IO[bytes], path: Path) -> IO[bytes]:
    """The same stream, which raises InputError at a line of over `MAX_LINE_BYTES`."""
    return io.BufferedReader(_ShortLines(stream, path), _STEP_BYTES)


class _SmallReads(io.BufferedReader):
    """What a decompressor reads ahead counts as unpacked, and so would let a bomb go further."""

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[:_PACKED_STEP_BYTES])

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, _PACKED_STEP_BYTES))


class _Checked(io.RawIOBase):
    def __init__(self, stream: IO[bytes], path: Path) -> None:
        self._stream, self._path = stream, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), _STEP_BYTES))
        self._check(data)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()

    def _check(self, data: bytes) -> None:
        raise NotImplementedError


class _Unpacked(_Checked):
    def __init__(self, stream: IO[bytes], packed: IO[bytes], path: Path) -> None:
        super().__init__(stream, path)
        self._packed = packed

    def readinto(self, buffer: Any) -> int:
        try:
            return super().readinto(buffer)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each decompressor has an error of its own
            raise Damaged(error) from error

    def close(self) -> None:
        super().close()
        self._packed.close()

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def _check(self, data: bytes) -> None:
        # Against what has been read so far, so that a bomb is stopped at its start.
        if self._stream.tell() > max(ANY_RATIO_BYTES, MAX_UNPACKING_RATIO * self._packed.tell()):
            raise InputError(
                f"the compressed data unpacks to over {MAX_UNPACKING_RATIO} times its size",
                "Real records rarely do. If the file is right, unpack it first.",
                file=self._path,
            )


class _ShortLines(_Checked):
    _line_bytes = 0

    def _check(self, data: bytes) -> None:
        end = data.rfind(b"\n")
        end = data.rfind(b"\r") if end < 0 else end
        self._line_bytes = self._line_bytes + len(data) if end < 0 else len(data) - end - 1
        if self._line_bytes > MAX_LINE_BYTES:
            raise InputError(
                f"a line is over {MAX_LINE_BYTES // 2**20} MiB long",
                "Check that it is the right file, with one record on each line.",
                file=self._path,
            )
