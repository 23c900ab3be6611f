"""A recording's ledger, by the same path as any other files."""

import csv
import getpass
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuledger.config import Config
from gpuledger.config.settings import zone_of
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ingest.importing import import_files
from gpuledger.ingest.watch.recording import Run
from gpuledger.ledger.question import Question
from gpuledger.ledger.report import make_report
from gpuledger.ledger.results import Report
from gpuledger.records.times import from_ms, iso_utc


def report_of(run: Run, config: Config, *, for_page: bool = False) -> Report:
    start, end = (iso_utc(from_ms(ms)) for ms in (run.window.start_ms, run.window.end_ms))
    node, models = config.hosts.get(run.node, run.node), {card.model for card in run.cards} - {""}
    gpus = {"gpus": len(run.cards), "gpu_model": " + ".join(sorted(models))}
    with tempfile.TemporaryDirectory(prefix="gpuledger-") as folder:
        listing = {"node": node, "from": start, **gpus}
        paths = [run.samples, _one_row(Path(folder, "nodes.csv"), listing)]
        if run.command:
            job = {"job_id": run.job_id, "start": start, "end": end, "nodes": node}
            paths.append(_one_row(Path(folder, "jobs.csv"), job | gpus | _facts(run)))
        with open_inputs(Inputs(paths), _for_own_files(config)) as book:
            question = Question.parse(zone_of(config), start, end)
            report = make_report(book, question, for_page=for_page)
    # The other steps speak of exporters; the run's own warnings say what was not measured.
    steps = [step for step in report.next_steps if step.line == "cost"]
    return replace(report, next_steps=steps, warnings=run.warnings + report.warnings)


def keep(run: Run, config: Config) -> Path:
    """Only the samples, which name the run: a job record would vie with the scheduler's."""
    return import_files(Inputs([run.samples]), _for_own_files(config)).store


def _for_own_files(config: Config) -> Config:
    return config.model_copy(update={"columns": {}, "utilization_scale": 100})


def _facts(run: Run) -> dict[str, str]:
    # The arguments are left out: they may hold secrets.
    facts = {"name": Path(run.command[0]).name, "state": "FAILED" if run.exit_code else "COMPLETED"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        facts["user"] = getpass.getuser()
    return facts


def _one_row(path: Path, row: Mapping[str, object]) -> Path:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    return path
