"""The values of a notebook, as the texts that the commands read."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from gpuledger import InputError
from gpuledger.api import values


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("gpus", np.array(16), "16"),
        ("gpus", pa.scalar(16.0), "16"),
        ("rate", np.float32(2.1), "2.1"),
        ("job_id", np.float64(48359), "48359"),
        ("itl", np.timedelta64(30_000_000, "ns"), "0.030000s"),
        ("end", np.datetime64("2026-03-04T05:00", "ns"), "2026-03-04T05:00:00"),
        ("end", np.datetime64("NaT", "ns"), "NaT"),
        ("month", date(2026, 3, 1), "2026-03"),
        ("price", np.array([250, 300]), "250..300"),
        ("compare", [np.datetime64("2026-03-02"), None], "2026-03-02T00:00:00.."),
        ("layout", {"tp": np.int64(2), "pp": 1}, "tp=2,pp=1"),
        ("trainer", ["eager", "padded"], "eager,padded"),
    ],
)
def test_a_value_becomes_what_one_would_type(name, value, text):
    assert values.text(value, name) == text


def test_a_list_is_never_read_as_thousands():
    assert values.texts({"staff": [200, 300]}, "cost") == ["staff=200..300"]
    for name, value in ("gpus", [8, 128]), ("price", [1, 200, 300]), ("setup", {"rag": [1, 200]}):
        with pytest.raises(InputError):
            (values.texts if name == "setup" else values.text)(value, name)


def test_conditions_take_the_columns_of_a_data_frame():
    where = {"job": np.array([7.0, 8.0]), "day": datetime(2026, 3, 2), "team": pa.array(["nan"])}
    wanted = {"job": ["7", "8"], "day": ["2026-03-02"], "team": ["nan"]}
    assert values.conditions(where, "where") == wanted


def test_paths_are_expanded_as_in_a_shell_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    a, b, odd = (tmp_path / name for name in ("a.out", "b.out", "[a].out"))
    for file in (b, a, odd):
        file.touch()

    assert values.paths(["~/?.out", odd, "none*"], "files") == [a, b, odd, Path("none*")]
    assert values.path("~/store", "store") == tmp_path / "store"
