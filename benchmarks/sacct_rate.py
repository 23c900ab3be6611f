"""Rows of sacct output a second, beside slurm2sql, on the same generated jobs.

uv run --with slurm2sql python -m benchmarks.sacct_rate [ROWS [SLURM2SQL_ROWS]]     (5 minutes)

Each program is given the columns, delimiter and time format that it asks sacct for. slurm2sql's
extra columns are blank where sacct -X leaves them so.
"""

import itertools
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import slurm2sql

from gpuledger.parsing.files import InputFile, ReadOptions
from gpuledger.records.batch import Batch
from gpuledger.sources.slurm import EXPORT_COMMAND
from gpuledger.sources.slurm.sacct import read_parsable

FIRST_S, NODES = 1_772_323_200, 2048
Job = dict[str, object]


def jobs(count: int) -> Iterator[Job]:
    """A month of them. One name in 500 holds a pipe or a newline."""
    draw = random.Random(0).randint
    for job in range(1, count + 1):
        start_s, run_s = FIRST_S + job * 30 * 86_400 // count, draw(60, 7200)
        nodes, first, cpus = 1 if draw(0, 9) else draw(2, 8), draw(1, NODES - 8), draw(1, 64)
        gpus = draw(1, 4) if nodes == 1 else 8 * nodes
        tres = f"billing={cpus},cpu={cpus},gres/gpu:h100={gpus},gres/gpu={gpus},mem={cpus * 8}G"
        yield {
            **{"Cluster": "c", "JobID": job, "JobIDRaw": job, "Partition": "gpu", "QOS": "normal"},
            **{"User": f"u{draw(1, 500)}", "Account": f"a{draw(1, 50)}", "State": "COMPLETED"},
            **dict.fromkeys(("Submit", "Eligible"), start_s - draw(0, 600)),
            **{"Start": start_s, "End": start_s + run_s, "ElapsedRaw": run_s, "ExitCode": "0:0"},
            "Elapsed": time.strftime("%H:%M:%S", time.gmtime(run_s)),
            **{"Suspended": "00:00:00", "TimelimitRaw": 1440, "Timelimit": "1-00:00:00"},
            **dict.fromkeys(("NNodes", "ReqNodes", "AllocNodes"), nodes),
            **dict.fromkeys(("NCPUS", "ReqCPUS", "AllocCPUS"), cpus),
            **dict.fromkeys(("AllocTRES", "ReqTRES"), f"{tres},node={nodes}"),
            "NodeList": f"g{first}" if nodes == 1 else f"g[{first}-{first + nodes - 1}]",
            "JobName": {0: "a|b", 1: "two\nlines"}.get(job % 1000, f"train-{job}"),
        }


def with_iso_times(job: Job) -> Job:
    times = ("Submit", "Start", "End")
    return job | {key: time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(job[key])) for key in times}


def export(path: Path, columns: list[str], delimiter: str, rows: Iterable[Job]) -> None:
    with path.open("w") as out:
        out.write(delimiter.join(columns) + "\n")
        for row in rows:
            out.write(delimiter.join(str(row.get(column, "")) for column in columns) + "\n")


def cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def rates(rows: int, work: Callable[[], object]) -> tuple[float, float]:
    """Rows in a second of CPU time, and of wall time."""
    began_cpu_s, began_s = cpu_s(), time.perf_counter()
    work()
    return rows / (cpu_s() - began_cpu_s), rows / (time.perf_counter() - began_s)


def main(folder: Path, rows: int, peer_rows: int) -> None:
    ours, theirs = folder / "sacct.txt", folder / "slurm2sql.txt"
    export(ours, EXPORT_COMMAND.split()[-1].split(","), "|520417396858|", jobs(rows))
    columns = [name for name in (*slurm2sql.COLUMNS, *slurm2sql.COLUMNS_EXTRA) if name[0] != "_"]
    export(theirs, columns, ";|;", map(with_iso_times, itertools.islice(jobs(rows), peer_rows)))

    def peer() -> None:
        with theirs.open() as lines, sqlite3.connect(folder / "slurm2sql.db") as db:
            slurm2sql.slurm2sql(db, raw_sacct=lines)
            assert db.execute("SELECT count(*) FROM slurm").fetchone() == (peer_rows,)

    def read() -> None:
        records = read_parsable(InputFile(ours, ReadOptions(ZoneInfo("UTC"))))
        assert sum(len(each.rows) for each in records if isinstance(each, Batch)) == rows

    def store() -> None:
        command = [sys.executable, "-m", "gpuledger", "import", ours, "--store", folder / "store"]
        subprocess.run(command, check=True, capture_output=True)

    print(f"{rows:,} rows ({peer_rows:,} for slurm2sql {slurm2sql.__version__})")
    peer_cpu, peer_wall = base = rates(peer_rows, peer)
    works = {"gpuledger's reader": read, "gpuledger import, with rollups": store}
    for name, work in {"slurm2sql, into SQLite": None, **works}.items():
        by_cpu, by_wall = rates(rows, work) if work else base
        print(
            f"{name:32} {by_cpu:9,.0f} a CPU second ({by_cpu / peer_cpu:4.1f}x)  "
            f"{by_wall:9,.0f} a second ({by_wall / peer_wall:4.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    counts = [int(argument) for argument in sys.argv[1:]] or [1_000_000]
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), counts[0], counts[-1])
