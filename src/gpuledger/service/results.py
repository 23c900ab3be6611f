"""What only the dashboard asks for."""

from dataclasses import dataclass
from datetime import datetime

from gpuledger.findings import Findings
from gpuledger.ledger.results import Figures, JobReport, JobSummary, Report
from gpuledger.ledger.serving import Service


@dataclass(frozen=True)
class Band:
    """A row of a heat map: one node or GPU, or several that are neighbours by name."""

    first: str
    last: str
    offset: int  # of the first, among all
    count: int
    cluster: str | None  # of a single one, where there are several clusters
    total: Figures
    cells: list[Figures | None]  # None: it had no time in that step


@dataclass(frozen=True)
class Heat:
    edges: list[datetime]  # of the steps; one more than a band has cells
    timezone: str
    bands: list[Band]
    members: int  # nodes or GPUs, also those outside the bands


@dataclass(frozen=True)
class ListedJob:
    job: JobSummary
    before: datetime | None  # picks it among the jobs that have had its id


@dataclass(frozen=True)
class JobList:
    start: datetime
    end: datetime
    timezone: str
    currency: str
    jobs: list[ListedJob]
    total: int


@dataclass(frozen=True)
class JobDetail:
    report: JobReport
    heat: Heat | None
    findings: Findings | None
    services: list[Service]


@dataclass(frozen=True)
class Overview:
    report: Report
    services: list[Service]
