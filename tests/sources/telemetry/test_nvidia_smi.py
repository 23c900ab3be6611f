from math import isnan

import pytest

from gpuledger.errors import InputError
from gpuledger.sources.telemetry import series

HEADER = "timestamp, index, utilization.gpu [%], power.draw [W]\n"
CLEAN = f"""{HEADER}2026/01/01 00:00:00.250, 0, 64 %, 134.68 W
2026/01/01 00:00:10.250, 0, 100 %, 90.50 W
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.replace(" %", "\xa0%"),
        CLEAN.replace(" %,", ",").replace(" W\n", "\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("W\n2026", f"W\n{HEADER}2026"),
        "GPU log;;;\n" + CLEAN.replace(", ", ";").replace("4.68", "4,68") + ";;;\n",
        CLEAN.replace(", ", ",").replace("134.68 W", '"134,68 W"'),
        CLEAN.replace(", ", "\t").replace("2026/01/01", "01.01.2026").upper(),
    ],
)
def test_however_it_is_saved(read, text):
    result = read(text)
    rows = [(row["time_ms"], row["gpu"], row["utilization"], row["power_w"]) for row in result.rows]
    assert rows == [(1767225600250, "0", 64, 134.68), (1767225610250, "0", 100, 90.5)]
    assert not result.notices


def test_the_host_is_the_option_or_the_file_name(read):
    assert read(CLEAN, "10.0.0.7.csv.gz").column("host") == ["10.0.0.7"] * 2
    assert read(CLEAN).column("host_guessed") == [True] * 2
    assert read(CLEAN, node="g9").column("host") == ["g9"] * 2
    assert read(CLEAN, node="g9").column("host_guessed") == [False] * 2


def test_a_second_run_may_have_other_columns(read):
    second = "timestamp, utilization.gpu [%], index, clocks_event_reasons.active, hostname\n"
    row = read(f"{CLEAN}{second}2026/01/01 01:00:00.000, [N/A], 3, 0x0000000000000024, N/A\n").rows[
        2
    ]
    assert (row["gpu"], row["throttle_reasons"], row["host"]) == ("3", 36, "n1")
    assert isnan(row["utilization"])


@pytest.mark.parametrize("cut", [3, 7, 10, 30])
def test_a_cut_last_line_is_left_out(read, cut):
    result = read(CLEAN[:-cut])
    assert result.column("power_w") == [134.68]
    assert "1 bad row was left out (line 3" in result.notices["bad_rows"]


@pytest.mark.parametrize("block_bytes", [60, 2**20])
def test_the_repeated_autumn_hour_follows_file_order(read, monkeypatch, block_bytes):
    monkeypatch.setattr(series, "BLOCK_BYTES", block_bytes)
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    text = HEADER + "".join(f"2026/10/25 {clock}:00.000, 0, 5 %, 9 W\n" for clock in clocks)
    result = read(text, zone="Europe/Berlin")
    assert result.column("time_ms") == [1792884600000 + 1_800_000 * step for step in range(6)]
    assert result.used_timezone


def test_a_stated_offset_needs_no_zone(read):
    result = read(HEADER + "2026-01-01T01:00:00+01:00, 0, 5, 9\n", zone="Asia/Tokyo")
    assert (result.column("time_ms"), result.used_timezone) == ([1767225600000], False)


def test_a_stated_scale_applies_only_to_fractions(read):
    assert read(CLEAN, utilization_scale=1).column("utilization") == [64, 100]
    fractions = CLEAN.replace("64 %", "0.64").replace("100 %", "1")
    assert "utilization_scale" in read(fractions).notices
    assert read(fractions, utilization_scale=1).column("utilization") == [64, 100]


def test_without_a_header_the_units_tell_the_columns(read):
    result = read(CLEAN.removeprefix(HEADER))
    assert (result.column("utilization"), result.column("power_w")) == ([64, 100], [134.68, 90.5])
    assert "timestamp, index, utilization.gpu, power.draw" in result.notices["header_assumed"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026/01/01 00:00:00.250, 5 %, 7 %\n", "no header, and 2 columns are marked %"),
        ("index, utilization.gpu [%]\n0, 5 %\n", "no timestamp column"),
        (HEADER, "no samples"),
        (HEADER + "00:00.3, 0, 5, 9\n", "line 2: the time '00:00.3'"),
        (HEADER + "01/02/2026 00:00:00, 0, 5, 9\n", "the time '01/02/2026"),
        ("timestamp, utilization.gpu\n" + "2026/01/01 00:00:00.250, 5\n" * 2, "several GPUs"),
        ("# gpu pwr sm\n# Idx W %\n 0 70 5\n", "no time column"),
        ("#Time gpu pwr sm\n 10:00:00 0 70 5\n", "no date column"),
        ("#Entity   GPUTL\nID\nGPU 0  5\n", "dcgmi dmon prints no times"),
    ],
)
def test_logs_that_cannot_be_used(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_dmon_sm_is_utilization_and_gpm_columns_are_ratios(read):
    (row,) = read("#Date Time gpu pwr sm smutil mmaact\n 20260101 00:00:00 2 - 100 1 50\n").rows
    assert (row["utilization"], row["sm_active"], row["tensor_active"]) == (100, 0.01, 0.5)
    assert (row["time_ms"], row["gpu"], isnan(row["power_w"])) == (1767225600000, "2", True)
