"""Replies of Prometheus' query API.

A first pass cuts out the `values` arrays and parses the small rest as JSON. A second turns the
arrays into numbers a batch at a time, so no sample becomes a Python object.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpuledger.errors import InputError, Notice
from gpuledger.parsing.files import InputFile
from gpuledger.parsing.text import json_documents
from gpuledger.sources.formats import Format
from gpuledger.sources.telemetry.consumers import series_reader
from gpuledger.sources.telemetry.series import Series, json_numbers

CHUNK_BYTES = 2**20

_VALUES = re.compile(rb'"values"\s*:\s*(?=\[)')
_REPLY = re.compile(r'"resultType"\s*:|"errorType"\s*:|"result"\s*:\s*\[\s*\{\s*"metric"')
_CURE = "Save the whole reply to a query for raw samples, such as DCGM_FI_DEV_GPU_UTIL[1d]."


def _recognises(file: InputFile) -> bool:
    return file.head.lstrip().startswith("{") and bool(_REPLY.search(file.head))


def _read_series(file: InputFile) -> Iterator[Series | Notice]:
    with file.open_bytes() as stream:
        yield from decode(stream, file.path)


def decode(stream: IO[bytes], source: str | Path) -> Iterator[Series | Notice]:
    """The series and warnings of one reply, or of several in a row. `stream` must be seekable."""
    name = source.name if isinstance(source, Path) else source
    try:
        results: list[dict[str, Any]] = []
        for reply in json_documents(_outline(stream)):
            results += _results(reply, source)
            warnings = reply.get("warnings") or []
            for warning in warnings if isinstance(warnings, list) else [warnings]:
                text = f"{name}: the server warned {warning!r}, so samples may be missing."
                yield Notice("prometheus_warning", text)
            if reply.get("isPartial"):
                yield Notice("prometheus_warning", f"{name}: the server gave a partial reply.")
        yield from _series(results, stream)
    except RecursionError:
        raise InputError("the JSON is nested too deeply", _CURE, file=source) from None
    except json.JSONDecodeError:
        raise InputError("the JSON is cut short or damaged", _CURE, file=source) from None
    except ValueError as error:
        raise InputError(str(error), _CURE, file=source) from None


def _outline(stream: IO[bytes]) -> str:
    """The text, with each `values` array replaced by its [offset, length] in the stream."""
    pieces, data, offset = [], b"", 0
    while chunk := stream.read(max(CHUNK_BYTES, len(data))):
        data += chunk
        position = 0
        while match := _VALUES.search(data, position):
            # Samples hold no braces, so the array ends at the last bracket before the next one.
            start = match.end()
            if (brace := data.find(b"}", start)) < 0:
                break
            if (opening := data.find(b"{", start, brace)) >= 0:
                brace = opening
            if not (end := data.rfind(b"]", start, brace) + 1):
                raise ValueError("a `values` array is not closed")
            pieces += [data[position:start], b"[%d,%d]" % (offset + start, end - start)]
            position = end
        data, offset = data[position:], offset + position
    return b"".join([*pieces, data]).decode("utf-8-sig", errors="replace")


def _results(reply: Any, source: str | Path) -> list[dict[str, Any]]:
    if isinstance(reply, dict) and reply.get("status") == "error":
        raise InputError(
            f"Prometheus answered with an error: {reply.get('error')!r}",
            "Correct the query, or ask for a shorter period, and export again.",
            file=source,
        )
    data = reply.get("data", reply) if isinstance(reply, dict) else None
    if not isinstance(data, dict) or "result" not in data:
        raise ValueError("the reply has no `data.result`")
    results = data["result"] or []
    if not isinstance(results, list) or not all(isinstance(item, dict) for item in results):
        raise ValueError(f"the result is a {data.get('resultType')!r}, not a matrix or vector")
    return results


def _series(results: list[dict[str, Any]], stream: IO[bytes]) -> Iterator[Series]:
    metrics, arrays, size = [], [], 0
    for count, result in enumerate(results, 1):
        match result:
            case {"values": [int(offset), int(length)]}:
                stream.seek(offset)
                array = stream.read(length)
            case {"value": [_, _] as pair}:
                array = json.dumps([pair]).encode()
            case _:  # a native histogram
                array = b"[]"
        metrics.append(result.get("metric"))
        arrays.append(array)
        size += len(array)
        if size >= CHUNK_BYTES or count == len(results):
            for metric, text, numbers in zip(metrics, arrays, json_numbers(arrays), strict=True):
                if numbers is None or len(numbers) != 2 * (text.count(b"[") - 1):
                    raise ValueError("a sample is not a pair of a time and a number")
                with np.errstate(over="ignore"):
                    times_ms = numbers[::2] * 1000
                yield Series.of(metric, times_ms, numbers[1::2].copy())
            metrics, arrays, size = [], [], 0


FORMATS = (Format("Prometheus JSON", _recognises, series_reader(_read_series)),)
