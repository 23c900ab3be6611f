"""VictoriaMetrics' /api/v1/export: one JSON object of labels, values and time stamps a line."""

import codecs
import json
import re
from collections.abc import Iterator

import numpy as np

from gpuledger.errors import Notice
from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.sources.formats import Format
from gpuledger.sources.telemetry.consumers import series_reader
from gpuledger.sources.telemetry.series import Series, json_numbers

_BLOCK_BYTES = 4 * 2**20
_ARRAY = re.compile(rb'"(values|timestamps)"\s*:\s*\[')
_START = re.compile(r'\s*\{\s*"(metric"\s*:\s*\{|(values|timestamps)"\s*:\s*\[)')
_CURE = "Save the reply of /api/v1/export unchanged, with one series on each line."


def _recognises(file: InputFile) -> bool:
    return bool(_START.match(file.head))


def _read_series(file: InputFile) -> Iterator[Series | Notice]:
    bad, good, number = BadRows(file), 0, 0
    with file.open_lines() as stream:
        # Series are short where labels change often, so many are converted in one call.
        while lines := stream.readlines(_BLOCK_BYTES):
            cut = []
            for line in lines:
                number += 1
                try:
                    if (content := line.removeprefix(codecs.BOM_UTF8)).strip():
                        cut.append((number, *_cut(content)))
                except (json.JSONDecodeError, RecursionError):
                    bad.add(number, "the line is not one whole JSON object")
                except ValueError as error:
                    bad.add(number, str(error))
            # Series of one scrape share their stamps.
            arrays = list({array: None for _, _, *pair in cut for array in pair})
            numbers = dict(zip(arrays, json_numbers(arrays), strict=True))
            for line_number, labels, stamps, values in cut:
                try:
                    series = _series(labels, numbers[stamps], numbers[values])
                except ValueError as error:
                    bad.add(line_number, str(error))
                else:
                    good += 1
                    yield series
    yield from bad.finish(good, _CURE)


def _cut(line: bytes) -> tuple[object, bytes, bytes]:
    """Labels, stamps and values. Only the labels go through the JSON parser."""
    arrays, rest, position = {}, b"", 0
    while (match := _ARRAY.search(line, position)) and (end := line.find(b"]", match.end())) >= 0:
        arrays[match[1]] = line[match.end() : end]
        rest += line[position : match.end()]
        position = end
    document = json.loads((rest + line[position:]).decode(errors="replace"))
    if len(arrays) < 2 or not isinstance(document, dict):
        raise ValueError("the line lacks `values` or `timestamps`")
    return document.get("metric"), arrays[b"timestamps"], arrays[b"values"]


def _series(labels: object, times_ms: np.ndarray | None, values: np.ndarray | None) -> Series:
    if times_ms is None or values is None:
        raise ValueError("a value or time stamp is not a number")
    if len(times_ms) and 1e9 <= times_ms[0] < 1e10:  # seconds: as milliseconds, January 1970
        times_ms = times_ms.clip(-1, 1e11) * 1000
    return Series.of(labels, times_ms, values)


FORMATS = (Format("VictoriaMetrics export", _recognises, series_reader(_read_series)),)
