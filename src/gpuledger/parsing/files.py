"""A file as people give it: compressed, piped, in a workbook, or in any common encoding."""

import io
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Self
from zoneinfo import ZoneInfo

import numpy as np

from gpuledger.catalog.models import ModelShape
from gpuledger.errors import InputError, Notice
from gpuledger.parsing import limits
from gpuledger.parsing.text import ENCODINGS, as_utf8

COMPRESSED = re.compile(r"\.(gz|zst|xz|bz2)$")  # the ending that compression adds to a name
HEAD_BYTES = 256 * 1024
PARQUET, ZIP, OLD_OFFICE = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how each starts
_FIRST_BYTES = 4096
_UTC = ZoneInfo("UTC")

_STANDARD_INPUT = "standard input"
_FOLDER_PREFIX = "gpuledger-pipe-"


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said about the files, by option or in the configuration."""

    timezone: ZoneInfo = _UTC  # for times that carry none
    node: str | None = None  # the host of files that name none
    columns: Mapping[str, str] = field(default_factory=dict)  # a table's header -> our column
    utilization_scale: float | None = None  # the value that means 100%, where the user stated it
    job: str | None = None  # the job of training logs
    model: ModelShape | None = None  # the model that they train
    seq_len: int | None = None
    currency: str = "USD"  # that amounts are billed in
    label_keys: Mapping[str, str] = field(default_factory=dict)  # Kubernetes' team_label and such


@dataclass
class InputFile:
    """One file to be read. Each of its `open_` methods starts again from the top."""

    path: Path
    options: ReadOptions
    used_timezone: bool = False
    encodings: tuple[str, ...] = ENCODINGS  # those that it may be in
    content: bytes | None = None  # of a sheet or a command's output; the path then only names it
    position: int = 0  # among the files that were given together

    @classmethod
    def printed(cls, command: str, text: str = "") -> Self:
        """A command's output, for the readers of files."""
        return cls(Path(command), ReadOptions(), content=text.encode())

    def zone(self) -> ZoneInfo:
        """The zone of times that carry none. Ask only on meeting one: the report tells of it."""
        self.used_timezone = True
        return self.options.timezone

    def open_binary(self) -> IO[bytes]:
        """The bytes as they were before any compression."""
        return limits.unpacked(self.path) if self.content is None else io.BytesIO(self.content)

    def open_bytes(self) -> IO[bytes]:
        """The text as UTF-8; of a workbook, that of its first sheet."""
        if self.sheets:
            return io.BytesIO(next(iter(self.sheets.values())))
        return as_utf8(self.open_binary(), self.encodings)

    def open_lines(self) -> IO[bytes]:
        """As `open_bytes`, but a line that is too long is refused."""
        return limits.with_short_lines(self.open_bytes(), self.path)

    def open_text(self) -> IO[str]:
        """With any line ending read as a newline."""
        return io.TextIOWrapper(self.open_lines(), encoding="utf-8")

    def read_document(self) -> str:
        """All the text, for JSON and YAML, which may be on one line."""
        with self.open_bytes() as stream:
            # Measured before any is kept. Only by reading does compressed data tell its size.
            size_bytes = 0
            while size_bytes <= limits.MAX_DOCUMENT_BYTES and (data := stream.read(2**20)):
                size_bytes += len(data)
        if size_bytes > limits.MAX_DOCUMENT_BYTES:
            cause = f"it is over {limits.MAX_DOCUMENT_BYTES // 2**30} GiB, and must be read whole"
            raise self.error(cause, "Export it in several parts.")
        with io.TextIOWrapper(self.open_bytes(), encoding="utf-8") as text:
            return text.read()

    @cached_property
    def first_bytes(self) -> bytes:
        """The start of the content, by which a binary format is recognised."""
        with self.open_binary() as stream:
            return stream.read(_FIRST_BYTES)

    @property
    def is_parquet(self) -> bool:
        return self.first_bytes.startswith(PARQUET)

    @cached_property
    def sheets(self) -> dict[str, bytes]:
        """A workbook's sheets as tab-separated text, by their names. Other files have none."""
        if not self.first_bytes.startswith((ZIP, OLD_OFFICE)):
            return {}
        with self.open_binary() as stream:
            return _read_sheets(stream, self.path)

    @cached_property
    def head(self) -> str:
        """The start of the text, by which a format is recognised."""
        with self.open_text() as text:
            return text.read(HEAD_BYTES)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns a failure to read it into an error that names it."""
        try:
            yield
        except limits.Damaged as error:
            cause = f"the compressed data is cut or damaged: {error}"
            raise self.error(cause, "Copy it again.") from error
        except MemoryError:
            cure = "Export it in several parts, or allow gpuledger more memory."
            raise self.error("the memory ran out while it was read", cure) from None
        except OSError as error:
            cause = f"the file cannot be read: {error.strerror or error}"
            raise self.error(cause, "Check its path and permissions, or copy it again.") from error

    def error(self, cause: str, cure: str, line: int | None = None) -> InputError:
        return InputError(cause, cure, file=self.path, line=line)


@dataclass
class BadRows:
    """Counts the rows of a file that cannot be read, so that none is dropped silently."""

    file: InputFile
    count: int = 0
    examples: list[tuple[int | None, str]] = field(default_factory=list)

    def add(self, line: int | None, cause: str, count: int = 1) -> None:
        """Counts a bad row, or several with one cause. `line` is None where rows have none."""
        self.count += count
        # The first in the file, in whatever order a reader finds them.
        self.examples = sorted([*self.examples, (line, cause)], key=lambda bad: bad[0] or 0)[:3]

    def add_all(self, lines: np.ndarray, cause: str) -> None:
        """Counts these lines, of which the first stands for all."""
        if len(lines):
            self.add(int(lines[0]), cause, len(lines))

    def finish(self, good_rows: int, cure: str) -> Iterator[Notice]:
        """Report the bad rows; a file with no others cannot be read at all."""
        if not self.count:
            return
        if not good_rows:
            line, cause = self.examples[0]
            raise self.file.error(cause, cure, line)
        causes = "; ".join(f"line {n}: {cause}" if n else cause for n, cause in self.examples)
        rows = "1 bad row was" if self.count == 1 else f"{self.count:,} bad rows were"
        yield Notice("bad_rows", f"{self.file.path.name}: {rows} left out ({causes}). {cure}")


def _read_sheets(stream: IO[bytes], path: Path) -> dict[str, bytes]:
    """Each visible sheet that has cells, by its name. A zip of other files has none."""
    from gpuledger.parsing import workbook  # most runs never need calamine

    too_large = InputError(
        f"the workbook does not open within {limits.MAX_WORKBOOK_BYTES // 2**30} GiB of memory",
        "Delete any cell far from the table, or save each sheet as CSV.",
        file=path,
    )
    if len(content := stream.read(limits.MAX_ARCHIVE_BYTES + 1)) > limits.MAX_ARCHIVE_BYTES:
        return {}
    command = [sys.executable, "-P", workbook.__file__, str(limits.MAX_WORKBOOK_BYTES)]
    done = subprocess.run(command, input=content, capture_output=True)
    if done.returncode == workbook.UNREADABLE:
        return {}
    if done.returncode:
        raise too_large
    return {name: text.encode() for name, text in json.loads(done.stdout).items()}


class Piped(type(Path())):  # type: ignore[misc]
    """The path of the copy. In messages it is just the pipe's name."""

    def __fspath__(self) -> str:
        return str(super().__str__())

    def __str__(self) -> str:
        folder, _, name = self.__fspath__().replace("\\", "/").rpartition("/")
        return name if folder.rpartition("/")[2].startswith(_FOLDER_PREFIX) else self.__fspath__()


def rereadable(path: Path) -> Path:
    """The path itself, or for `-` or a pipe, a copy that lasts as long as the process."""
    is_pipe = False
    with suppress(OSError):  # whoever opens it says what is wrong with it
        is_pipe = path.is_fifo()
    try:
        if path == Path("-"):
            if sys.stdin is None:
                raise InputError("standard input is closed", "Name a file in place of -.")
            return _copy(sys.stdin.buffer, _STANDARD_INPUT)[0]
        if is_pipe:
            with path.open("rb") as pipe:
                return _copy(pipe, f"pipe {path.name}")[0]
    except OSError as error:
        cause = f"it cannot be copied to a temporary file: {error.strerror or error}"
        cure = "Set TMPDIR to a folder with room, or save it to a file and name that."
        raise InputError(
            cause, cure, file=_STANDARD_INPUT if path == Path("-") else path
        ) from error
    return path


@cache  # which also keeps the folder until the process ends
def _copy(pipe: IO[bytes], name: str) -> tuple[Path, TemporaryDirectory[str]]:
    folder = TemporaryDirectory(prefix=_FOLDER_PREFIX)
    path = Piped(folder.name, name)
    with path.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return path, folder
