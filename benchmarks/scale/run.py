"""Time gpuledger's commands, as whole processes, against the baseline on generated clusters.

    python benchmarks/scale/run.py FOLDER [two] [days] [by-time] [ten] [month] [jobs] [quarter]

FOLDER keeps the generated files and the large stores between runs. All need 20 GB there,
and the month's baseline spills about 30 GB to the temporary folder.
"""

import compileall
import json
import math
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from cluster import GPUS_PER_NODE, Cluster

CLUSTERS = {
    "days": Cluster(gpus=4096, days=2, interval_s=30, jobs=16_384),
    "by-time": Cluster(gpus=4096, days=2, interval_s=30, jobs=16_384, by_time=True),
    "ten": Cluster(gpus=4096, days=20, interval_s=30, jobs=163_840),
    "month": Cluster(gpus=16_384, days=30, interval_s=60, jobs=1_000_000),
    "jobs": Cluster(gpus=16_384, days=30, interval_s=60, jobs=1_000_000, has_samples=False),
    "quarter": Cluster(gpus=100_000, days=90, interval_s=60, jobs=18_000_000, has_samples=False),
}
PAGES = ("/", "/?team=team7", "/jobs", "/job?id=500000", "/nodes", "/findings", "/bills")
SETTINGS = ("--timezone", "UTC", "--rate", "2.5")


@dataclass(frozen=True)
class Run:
    wall_s: float
    cpu_s: float = math.nan
    peak_gb: float = math.nan
    output: str = ""


def run(*command, repeats=1):
    """The quickest of the repeats."""
    runs = []
    for _ in range(repeats):
        began_s = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.PIPE)
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"failed: {command}")
        wall_s, cpu_s = time.perf_counter() - began_s, usage.ru_utime + usage.ru_stime
        runs.append(Run(wall_s, cpu_s, usage.ru_maxrss * 1024 / 1e9, output))
    return min(runs, key=lambda each: each.wall_s)


def gpuledger(*arguments, repeats=1):
    return run("-m", "gpuledger", *arguments, repeats=repeats)


def show(name, measured, against):
    ratio = measured.wall_s / against.wall_s
    words = f"{ratio:.2f}×" if ratio > 0.2 else f"1/{1 / ratio:.0f}"
    figures = f"{measured.wall_s:.2f} | {measured.cpu_s:.1f} | {measured.peak_gb:.2f}"
    print(f"| {name} | {figures.replace('nan', '')} | {words} |", flush=True)
    return measured


def baseline(name, folder, repeats=1):
    script = Path(__file__).with_name("baseline.py")
    found = run(script, folder / name, CLUSTERS[name].interval_s, repeats=repeats)
    return show(f"{name}: baseline, {CLUSTERS[name].samples:,} samples", found, found)


def check_totals(report, of_baseline):
    hours = json.loads(report.output)["gpu_hours"]
    for line, expected in json.loads(of_baseline.output).items():
        if not math.isclose(hours[line], expected, rel_tol=1e-9):
            raise SystemExit(f"{line}: {hours[line]} GPU-hours, but the baseline has {expected}")


def report_and_import(name, folder, repeats=1):
    report = gpuledger("report", folder / name, *SETTINGS, "--format", "json", repeats=repeats)
    imports = [fresh_import(name, folder) for _ in range(repeats)]
    return report, min(imports, key=lambda each: each.wall_s)


def fresh_import(name, folder):
    shutil.rmtree(store := folder / f"{name}-store", ignore_errors=True)
    return gpuledger("import", folder / name, "--store", store)


def show_size(name, folder):
    size_bytes = sum(path.stat().st_size for path in folder.glob(f"{name}-store/**/*.*"))
    print(
        f"| {name}: the store, {size_bytes / CLUSTERS[name].samples:.2f} bytes a sample | | | | |"
    )


def two_jobs(folder):
    """What starting costs, against the libraries that any report needs."""
    folder.mkdir(parents=True, exist_ok=True)
    (jobs := folder / "two-jobs.csv").write_text(
        "job_id,user,team,start,end,gpus,nodes\n"
        "1,u1,nlp,2026-03-02T00:00:00Z,2026-03-02T04:00:00Z,8,gpu01\n"
        "2,u2,vision,2026-03-02T01:00:00Z,2026-03-02T03:00:00Z,4,gpu02\n"
    )
    imports = run("-c", "import duckdb, pyarrow, numpy", repeats=15)
    show("two jobs: importing duckdb, pyarrow and numpy", imports, imports)
    show("two jobs: report", gpuledger("report", jobs, repeats=15), imports)


def files(name, folder, *, ten_times=False):
    plain = baseline(name, folder, repeats=3)
    report, imported = report_and_import(name, folder, repeats=3)
    check_totals(show(f"{name}: report", report, plain), plain)
    show(f"{name}: import", imported, plain)
    show_size(name, folder)
    if ten_times:
        long_report, long_import = report_and_import("ten", folder)
        show("ten: report, against that of days", long_report, report)
        show("ten: import, against that of days", long_import, imported)


def month(folder):
    plain, store = baseline("month", folder), folder / "month-store"
    if not (store / "gpuledger.sqlite").exists():
        show("month: import", fresh_import("month", folder), plain)
    show_size("month", folder)
    stored = ("--store", store, *SETTINGS)
    check_totals(gpuledger("report", *stored, "--format", "json"), plain)
    for command in (["report"], ["findings"], ["bill", "--month", "2026-01"]):
        show(f"month: {command[0]}", gpuledger(*command, *stored, repeats=3), plain)
    command = [
        sys.executable,
        "-u",
        "-m",
        "gpuledger",
        "dashboard",
        "--port",
        "0",
        *map(str, stored),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(word for word in server.stderr.readline().split() if "://" in word)
            address, _, token = address.partition("?token=")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.addheaders.append(("Authorization", f"Bearer {token}"))
            for visit, page in [*(("first", page) for page in PAGES), ("second", "/")]:
                began_s = time.perf_counter()
                opener.open(address.rstrip("/") + page).read()
                show(
                    f"month: page {page}, {visit} visit", Run(time.perf_counter() - began_s), plain
                )
        finally:
            server.terminate()


def only_jobs(name, folder, month):
    """A month's report on a store of job records, which must hold what the generator did."""
    store, cluster = folder / f"{name}-store", CLUSTERS[name]
    if not (store / "gpuledger.sqlite").exists():
        imported = fresh_import(name, folder)
        show(f"{name}: import of {cluster.jobs:,} jobs", imported, imported)
    report = gpuledger("report", "--store", store, *SETTINGS, "--month", month, "--format", "json")
    first = np.datetime64(month)
    start_s, end_s = (int(edge.astype("datetime64[s]").astype(int)) for edge in (first, first + 1))
    held_s = 0
    for path in (folder / name).glob("jobs-*"):
        jobs = pq.read_table(path, columns=["start", "end"])
        start, end = (column.to_numpy().clip(start_s, end_s) for column in jobs.columns)
        held_s += GPUS_PER_NODE * (end - start).sum()
    check_totals(report, Run(0, output=json.dumps({"allocated": held_s / 3600})))
    show(f"{name}: report --month {month}", report, report)


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), set(sys.argv[2:] or ["two", *CLUSTERS])
    names |= {"days"} if "ten" in names else set()
    for name in names - {"two"}:
        CLUSTERS[name].write(folder / name)
    compileall.compile_dir(Path(__file__).parents[2] / "src", quiet=1)  # as an installer would
    print("| work | s | CPU s | peak GB | ratio |\n|---|---|---|---|---|")
    if "two" in names:
        two_jobs(folder)
    if "days" in names:
        files("days", folder, ten_times="ten" in names)
    if "by-time" in names:
        files("by-time", folder)
    if "month" in names:
        month(folder)
    if "jobs" in names:
        only_jobs("jobs", folder, "2026-01")
    if "quarter" in names:
        only_jobs("quarter", folder, "2026-02")
