import gzip
import io
import json
from math import isnan

import pytest

from gpuledger.errors import InputError
from gpuledger.sources.telemetry import prometheus_json, prometheus_text
from gpuledger.sources.telemetry import series as lines

HEAD = 'DCGM_FI_DEV_GPU_UTIL{gpu="0",Hostname="n1"}'
METRIC = {"__name__": "DCGM_FI_DEV_GPU_UTIL", "gpu": "0", "note": '"values":[[}'}
VALUES = [[1767225600.123, "66"], [1767225630, "NaN"], [1767225660, "+Inf"]]


def reply(*results, **extra):
    return {"status": "success", "data": {"resultType": "matrix", "result": results}, **extra}


@pytest.mark.parametrize("stamp", ["1767225600500", "1767225600.5", "1.7672256005e9"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_stamps_in_milliseconds_or_seconds(read, stamp, ending):
    text = f"\ufeff# HELP up a {{brace}}\nup 1\n\n{HEAD}  66\t{stamp}\n# EOF\n"
    result = read(gzip.compress(text.replace("\n", ending).encode()))
    assert [(row["time_ms"], row["utilization"]) for row in result.rows] == [(1767225600500, 66)]
    assert not result.notices


def test_text_labels_may_hold_escapes_and_braces(read):
    text = r'DCGM_FI_DEV_GPU_UTIL{gpu="0", hpc_job="a\"} \\n,b",} 5 1767225600000'
    assert read(text).column("label") == ['a"} \\n,b']


def test_text_bad_rows_are_counted_across_blocks(read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 70)
    monkeypatch.setattr(prometheus_text, "BATCH_SAMPLES", 2)
    tails = ["1 1767225600000", "2 1767225630000", "x 1767225660000", "4 1767225690000000", "5 17"]
    result = read("\n".join(f"{HEAD} {tail}" for tail in tails))
    assert result.column("utilization") == [1, 2]
    assert "3 bad rows were left out (line 3: " in result.notices["bad_rows"]


def test_a_bare_scrape_is_refused_with_what_it_shows(read):
    text = "".join(
        f'DCGM_FI_DEV_POWER_USAGE{{UUID="a",modelName="A100",GPU_I_ID="{number}"}} {watts}\n'
        for number, watts in enumerate([112, 106, 106, 112])
    )
    with pytest.raises(InputError, match=r"no time stamps.*1 GPU, A100 in 4 MIG instances, 109 W"):
        read(text)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("chunk_bytes", [7, 2**20])
def test_json_in_any_layout(read, monkeypatch, indent, chunk_bytes):
    monkeypatch.setattr(prometheus_json, "CHUNK_BYTES", chunk_bytes)
    results = {"values": VALUES, "metric": METRIC}, {"metric": METRIC, "values": []}
    result = read(json.dumps(reply(*results), indent=indent))
    assert result.column("time_ms") == [1767225600123, 1767225630000, 1767225660000]
    assert str(result.column("utilization")) == "[66.0, nan, inf]"


def test_json_replies_in_a_row_decode_from_bytes():
    data = json.dumps(reply({"metric": METRIC, "value": [1767225600, "7"]})).encode()
    series = prometheus_json.decode(io.BytesIO(data + b"\n" + data), "server")
    assert [each.values.tolist() for each in series] == [[7], [7]]


def test_json_warnings_and_empty_replies_are_passed_on(read):
    notices = read(json.dumps(reply(warnings=["results truncated"]))).notices
    assert "results truncated" in notices["prometheus_warning"]
    assert "no_samples" in notices


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"status":"error","errorType":"bad_data","error":"11,000 points"}', "11,000 points"),
        ('{"data":{"resultType":"scalar","result":[1,"2"]}}', "'scalar', not a matrix"),
        (json.dumps(reply({"metric": METRIC, "values": VALUES}))[:-20], "cut short"),
        (json.dumps(reply({"metric": METRIC, "values": [[1], [2]]})), "not a pair"),
        (json.dumps(reply({"metric": {"gpu": "0"}, "values": VALUES})), "__name__"),
    ],
)
def test_json_that_cannot_be_used(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_victoria_nulls_and_bad_lines(read):
    line = json.dumps({"metric": METRIC, "values": [5, None], "timestamps": [1000, 2000]})
    result = read("\n".join([line, line.replace("5, ", ""), line[:-9]]))
    assert result.column("time_ms") == [1000, 2000]
    assert isnan(result.column("utilization")[1])
    assert "line 2: a series has 1 values and 2 time stamps; line 3" in result.notices["bad_rows"]


def test_victoria_stamps_rewritten_as_seconds(read):
    line = json.dumps({"metric": METRIC, "values": [5], "timestamps": [1767225600]})
    assert read(line).column("time_ms") == [1767225600000]
