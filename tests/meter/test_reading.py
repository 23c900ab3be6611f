"""From the meter's file to a log's records."""

import gzip
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from gpuledger import InputError, Meter
from gpuledger.errors import Notice
from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import Batch
from gpuledger.sources import files
from gpuledger.sources.logs.meter import FORMATS

PATH = Path("steps.jsonl")


def read(path=PATH):
    file = InputFile(path, ReadOptions(ZoneInfo("UTC")))
    records = list(files.read(file, FORMATS[0]))
    logs, events = (
        [
            r
            for b in records
            if isinstance(b, Batch) and b.table == table
            for r in b.rows.to_pylist()
        ]
        for table in ("logs", "log_events")
    )
    return logs, events, [record.text for record in records if isinstance(record, Notice)]


def run(clock, steps, job=7, **options):
    with (
        pytest.raises(MemoryError),
        Meter("llama-3-8b", seq_len=8192, path=PATH, job=job, **options) as meter,
    ):
        for _ in range(steps):
            clock.now += 10
            meter.step(8192)
        raise MemoryError


def kinds(events):
    return " ".join(
        f"{event['kind']}{'' if event['step'] is None else event['step']}" for event in events
    )


def test_a_resume_is_a_restart(clock):
    run(clock, 3)
    run(clock, 2, start_step=1)
    (log,), events, notices = read()
    assert kinds(events) == "launch resume0 step1 step2 step3 launch resume1 step2 step3"
    assert (log["job_ids"], log["convention"], log["seq_len"], notices) == (["7"], "full", 8192, [])
    assert (events[-1]["seconds"], events[-1]["stamp_ms"]) == (10, 1_772_323_250_000)


def test_a_resume_from_an_unknown_step_claims_no_loss(clock):
    run(clock, 2)
    run(clock, 1)
    _, events, (notice,) = read()
    assert kinds(events) == "launch resume0 step1 step2 launch resume2 step3"
    assert "start_step" in notice


def test_jobs_and_processes_that_share_a_file_stay_apart(clock):
    meters = [Meter(flops_per_step=1e12, path=PATH, job=job) for job in (1, 2, 2)]
    for meter in meters * 2:
        clock.now += 10
        meter.step()
    for meter in meters:
        meter.close()
    logs, events, _ = read()
    assert [log["job_ids"] for log in logs] == [["1"], ["2"], ["2"]]
    assert kinds(events) == " ".join(["launch resume0 step1 step2 finish2"] * 3)


def test_a_run_killed_in_mid_line_costs_only_that_line(clock):
    run(clock, 3)
    PATH.write_bytes(PATH.read_bytes()[:-20])
    assert read()[2] == []
    run(clock, 1, start_step=2)
    _, events, (notice,) = read()
    assert kinds(events) == "launch resume0 step1 step2 launch resume2 step3"
    assert "line 4" in notice


@pytest.mark.parametrize(
    "save", [lambda b: b"\xef\xbb\xbf" + b.replace(b"\n", b"\r\n"), gzip.compress, lambda b: b + b]
)
def test_saved_forms_read_alike(clock, save):
    run(clock, 3)
    _, clean, _ = read()
    PATH.write_bytes(save(PATH.read_bytes()))
    assert read()[1:] == (clean, [])


def test_a_newer_format_is_refused(clock):
    run(clock, 1)
    PATH.write_text(PATH.read_text().replace('"gpuledger_meter":1', '"gpuledger_meter":2'))
    with pytest.raises(InputError, match="newer Meter"):
        read()
