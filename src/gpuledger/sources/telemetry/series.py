"""The series that every Prometheus-like format is decoded into, and the parts of decoding."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuledger.parsing.arrays import to_mask
from gpuledger.parsing.files import InputFile

LAST_TIME_MS = 7_258_118_400_000  # the year 2200; a later stamp is in another unit

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"

BLOCK_BYTES = 8 * 2**20
CUT_SHORT = "the last line looks cut short"


@dataclass(frozen=True)
class Series:
    """Some samples of one labelled series. The rest may follow in another `Series`."""

    name: str  # empty where a query dropped it
    labels: Mapping[str, str]
    times_ms: np.ndarray | None  # int64; None for a scrape saved without time stamps
    values: np.ndarray  # float64

    @classmethod
    def of(cls, metric: object, times_ms: np.ndarray, values: np.ndarray) -> "Series":
        """From a JSON `metric` object. Raises ValueError with the cause."""
        if not isinstance(metric, dict):
            raise ValueError("a series has no `metric` object")
        if len(times_ms) != len(values):
            raise ValueError(f"a series has {len(values)} values and {len(times_ms)} time stamps")
        if len(times_ms) and not (times_ms.min() >= 0 and times_ms.max() < LAST_TIME_MS):
            raise ValueError("a series has a time stamp outside the years 1970 to 2200")
        labels = {key: _valid_text(value) for key, value in metric.items() if value is not None}
        return cls(labels.pop("__name__", ""), labels, times_ms.round().astype(np.int64), values)


def _valid_text(value: object) -> str:
    # JSON can spell half a surrogate pair, which Arrow refuses.
    return str(value).encode(errors="replace").decode()


def to_floats(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and which cells held one. The others are NaN."""
    try:
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
        numbers = numbers.cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False), to_mask(numbers.is_valid())


def json_numbers(arrays: Sequence[bytes]) -> list[np.ndarray | None]:
    """Each JSON array's numbers, quoted or not, flattened. None where one holds anything else."""
    texts = [array.translate(None, b'[]" \t\r\n') for array in arrays]
    texts = [text.replace(b"null", b"nan") if b"u" in text else text for text in texts]
    cells = pc.split_pattern(pa.array([text or None for text in texts], pa.binary()), ",")
    numbers, readable = to_floats(cells.values)
    ends = cells.offsets.to_pylist()
    all_readable = readable.all()
    return [
        numbers[start:end] if all_readable or readable[start:end].all() else None
        for start, end in pairwise(ends)
    ]


@dataclass(frozen=True)
class Block:
    lines: pa.Array  # binary, each with its line ending
    first_line: int
    unterminated: bool  # the file ends here, perhaps in mid-line


def blocks(file: InputFile) -> Iterator[Block]:
    """The lines of a large text file, as Arrow arrays."""
    first_line = 1
    with file.open_bytes() as stream:
        while data := stream.read(BLOCK_BYTES):
            data += stream.readline(BLOCK_BYTES)
            newline = b"\n" if b"\n" in data else b"\r"
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(newline)) + 1
            unterminated = not data.endswith(newline)
            if unterminated and stream.read(1):
                raise file.error(
                    f"a line is over {BLOCK_BYTES:,} bytes long",
                    "Save the file with one sample on each line, ended by LF or CRLF.",
                    first_line + len(ends),
                )
            offsets = np.concatenate([[0], ends, [len(data)] * unterminated]).astype(np.int32)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            lines = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
            yield Block(lines, first_line, unterminated)
            first_line += len(lines)
