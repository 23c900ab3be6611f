from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from gpuledger.errors import Notice
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.sources.tables import FORMATS


@pytest.fixture
def read():
    """Reads text, bytes or a path as a plain table: its rows, its notices and the file."""

    def read(content, zone="UTC", **options):
        path = content if isinstance(content, Path) else Path("table")
        if path is not content:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file = InputFile(path, ReadOptions(ZoneInfo(zone), **options))
        records = list(FORMATS[-1].read(file))
        notices = {r.code: r.text for r in records if isinstance(r, Notice)}
        rows = [row for r in records if not isinstance(r, Notice) for row in r.rows.to_pylist()]
        return SimpleNamespace(
            rows=rows,
            notices=notices,
            file=file,
            pick=lambda *names: [tuple(row[name] for name in names) for row in rows],
        )

    return read
