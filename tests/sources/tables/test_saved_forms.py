import contextlib
import gzip
import json
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuledger.errors import InputError
from gpuledger.parsing import table_formats

HEADER = "job_id,gpus,start,end\n"
CLEAN = HEADER + "007,0.5,0,60\n100_3,8,30,\n"
OBJECTS = [
    {"job_id": "007", "gpus": 0.5, "start": 0, "end": 60},
    {"job_id": "100_3", "gpus": 8, "start": 30},
]
EXPECTED = [("007", 0.5, 0, 60_000), ("100_3", 8, 30_000, None)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "sep=;\nJob ID;GPUs;Start;End\n007;0,5;0;60\n;;;\n100_3;8;30;\nTotal;8,5;;\n",
        'Jobs, March\n\n"job_id", "gpus", "start", "end"\n"007", "0,5", 0 , 60\n\n100_3,8,30,N/A',
        CLEAN.replace("100_3", HEADER + "100_3") + "Total,8.5\n",
        "\n".join(map(json.dumps, OBJECTS)),
        "\n\n".join(map(json.dumps, OBJECTS)),
    ],
)
def test_saved_forms_give_the_clean_result(read, content):
    table = read(content)
    assert table.pick("job_id", "gpus", "start_ms", "end_ms") == EXPECTED
    assert (table.notices, table.file.used_timezone) == ({}, False)


def test_parquet_plain_gzipped_and_cut_short(read):
    pq.write_table(pa.Table.from_pylist(OBJECTS), "jobs")
    content = Path("jobs").read_bytes()
    for form in (content, gzip.compress(content)):
        assert read(form).pick("job_id", "gpus", "start_ms", "end_ms") == EXPECTED
    with pytest.raises(InputError, match="cut short"):
        read(content[:-20])


def test_a_parquet_time_without_a_zone_is_local(read):
    pq.write_table(
        pa.Table.from_pylist([OBJECTS[1] | {"start": datetime(2025, 1, 1, 9), "end": None}]), "t"
    )
    assert read(Path("t"), "Asia/Tokyo").pick("start_ms") == [(1735689600_000,)]


@pytest.mark.parametrize(
    "time",
    [
        *("2025-03-13T14:30:00Z", "2025-03-13 16:30+02:00", "2025-03-13 15:30:00", "1741876200"),
        *("1741876200000", "13.03.2025 15:30", "3/13/2025 3:30 PM", "13 Mar 2025 14:30 UTC"),
        *("2025/03/13 15:30:00", "20250313T143000Z"),
    ],
)
def test_times(read, time):
    assert read(f"{HEADER}a,1,{time},", "Europe/Berlin").pick("start_ms") == [(1741876200_000,)]


def test_an_end_in_the_repeated_hour_follows_its_start(read):
    table = read(f"{HEADER}a,1,2025-10-26 02:50,2025-10-26 02:10", "Europe/Berlin")
    assert table.pick("start_ms", "end_ms") == [(1761439800_000, 1761441000_000)]
    assert "clock_change" in table.notices


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (HEADER + "a,1,0,1\nb,1,01/02/2025,", 3, "'01/02/2025' may give the day or the month"),
        ("job_id;gpus;start;end\na;1.024;0;1", 2, "'1.024' is ambiguous"),
        (HEADER + "a,1,45717.5,", 2, "spreadsheet"),
        ("node,gpus,from\nn,8,45672", 2, "spreadsheet"),
        (HEADER + "a,1,1.74E+09,", 2, "lost its last digits"),
        (HEADER + 'a,1,0,1\n"b,1,0,1\nc,1,0,1', 3, "never ends"),
        ("title\njob_id,node,start,end\na,n,0,1", 2, "no column `gpus`"),
        ("time,node,gpu\n0,n,0", 1, "no column `utilization`"),
        ("job_id,gpus,GPUs,start,end\na,1,2,0,1", 1, "two columns"),
        (HEADER + "a,1,9,1", 2, "before the start"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, line, words):
    with pytest.raises(InputError) as raised:
        read(content)
    assert raised.value.line == line
    assert words in raised.value.cause


@pytest.mark.parametrize("block_chars", [1, 10, 1000])
def test_bad_rows_keep_their_true_lines(read, monkeypatch, block_chars):
    monkeypatch.setattr(table_formats, "BLOCK_CHARS", block_chars)
    table = read(f'title\n{HEADER}"two\nlines",1,0,1\n\nb,-1,0,1\nc,1,soon,1\nd,1,0\ne,,0,1\n')
    assert table.pick("job_id") == [("two\nlines",)]
    assert "4 bad rows" in table.notices["bad_rows"]
    assert "line 6: gpus '-1'" in table.notices["bad_rows"]
    assert "line 8: 3 cells" in table.notices["bad_rows"]


HEADERS = [
    "job_id,gpus,start,end,nodes,gpu_indices,state,duration,submit",
    "time,node,gpu,utilization,tensor_active",
    "time,utilization",
    "node,gpus,from,until",
    "node,start,end",
]
ODD = ["", "-1", "1e999", "9e99", "0-1", "n[1-2]", "[", "85%", "1:00:00", "31/31/25", "0001-01-01"]
CELLS = st.sampled_from(["0", "1", "2", "2025-03-01"]) | st.sampled_from(ODD) | st.text(max_size=4)


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(HEADERS),
    st.lists(st.lists(CELLS, min_size=9, max_size=9), max_size=4),
    st.booleans(),
)
def test_any_input_yields_records_or_an_input_error(read, header, rows, as_json):
    objects = [dict(zip(header.split(","), row, strict=False)) for row in rows]
    lines = (
        map(json.dumps, objects) if as_json else [header, *(",".join(o.values()) for o in objects)]
    )
    with contextlib.suppress(InputError):
        table = read("\n".join(lines))
        assert all((row.get("gpus") or 0) >= 0 for row in table.rows)
        assert all(r["end_ms"] >= (r["start_ms"] or 0) for r in table.rows if r.get("end_ms"))
