import json
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from gpuledger.errors import Notice
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import Samples
from gpuledger.sources.formats import TELEMETRY, format_among


@dataclass
class Result:
    rows: list[dict]
    notices: dict[str, str]
    used_timezone: bool

    def column(self, name):
        return [row[name] for row in self.rows if row.get(name) is not None]


@pytest.fixture
def read(tmp_path):
    """Reads a path, or text or bytes saved under `name`, in the format that recognises it."""

    def read(content, name="n1.log.txt", zone="UTC", **options):
        path = content
        if not isinstance(content, Path):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        file = InputFile(path, ReadOptions(ZoneInfo(zone), **options))
        found = format_among(TELEMETRY, file)
        if not found:
            return None
        records = list(found.read(file))
        return Result(
            [row for each in records if isinstance(each, Samples) for row in each.rows.to_pylist()],
            {each.code: each.text for each in records if isinstance(each, Notice)},
            file.used_timezone,
        )

    return read


@pytest.fixture
def export(read):
    """Reads (name, labels, values) series, 30 s apart, as a VictoriaMetrics export."""

    def export(*series, **options):
        lines = [
            {
                "metric": {"__name__": name, **labels},
                "values": values,
                "timestamps": [1767225600000 + 30_000 * step for step in range(len(values))],
            }
            for name, labels, values in series
        ]
        return read("\n".join(map(json.dumps, lines)), **options)

    return export
