from dataclasses import dataclass, field
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import TABLES, Batch
from gpuledger.sources.formats import SLURM, format_among


@dataclass
class Read:
    used_timezone: bool = False
    attempts: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    outages: list = field(default_factory=list)
    notices: dict = field(default_factory=dict)

    @property
    def gpu_seconds(self):
        held = [job for job in self.attempts if job["gpus"]]
        return sum(job["gpus"] * (job["end_ms"] - job["start_ms"]) / 1000 for job in held)

    def column(self, name):
        return [job[name] for job in self.attempts]

    def job(self, job_id):
        (job,) = [job for job in self.attempts if job["job_id"] == job_id]
        return job


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads a path or a text; None if no Slurm reader claims it."""
    scratch = tmp_path_factory.mktemp("slurm") / "input.txt"

    def read(source, zone="UTC"):
        if not isinstance(source, Path):
            scratch.write_bytes(source.encode())
        file = InputFile(
            source if isinstance(source, Path) else scratch, ReadOptions(ZoneInfo(zone))
        )
        reader = format_among(SLURM, file)
        if reader is None:
            return None
        result = Read()
        for record in reader.read(file):
            if isinstance(record, Batch):
                blank = dict.fromkeys(TABLES[record.table].schema.names)
                getattr(result, record.table).extend(blank | r for r in record.rows.to_pylist())
            else:
                result.notices[record.code] = record.text
        result.used_timezone = file.used_timezone
        return result

    return read
