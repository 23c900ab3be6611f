"""A small table gives the same rows however it was saved."""

import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuledger.errors import InputError
from gpuledger.parsing.cells import read_rows

ROWS = [{"gpu_model": "H100", "gpus": "8"}, {"gpu_model": "Büro", "gpus": ""}]


def read(content):
    if content is not None:
        Path("table").write_bytes(content)
    return list(read_rows(Path("table"), ["gpus"], "Add `gpus`."))


@pytest.mark.parametrize(
    "content",
    [
        "gpu_model,gpus\nH100,8\n# a remark\nBüro\n".encode(),
        "Runs;\r\nGPU Model;GPUs\r\nH100;8\r\n;\r\nGPU Model;GPUs\r\nBüro;\r\n".encode("cp1252"),
        gzip.compress("gpu-model\tgpus\nH100\t8\nBüro\t\n".encode("utf-16"), mtime=0),
        '{"gpu_model": "H100", "gpus": 8}\n{"gpu_model": "Büro"}\n'.encode(),
    ],
    ids=["typed", "spreadsheet", "gzip", "JSON Lines"],
)
def test_text_forms(content):
    assert [row for _, row in read(content)] == ROWS


def test_parquet():
    pq.write_table(pa.table({"gpu_model": ["H100", "Büro"], "gpus": [8.0, None]}), "table")
    assert read(None) == list(enumerate(ROWS, 1))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a,gpus\n1,2\n1,2,3\n", "line 3: 3 cells where the header has 2"),
        (b"GPUs,gpus\n1,2\n", "two columns are named 'gpus'"),
        (b"a,b\n1,2\n", "no header names"),
    ],
)
def test_refusals(content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)
