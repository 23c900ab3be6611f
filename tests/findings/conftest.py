from dataclasses import dataclass

import pytest

from benchmarks.findings_clusters import generate
from gpuledger.config import Config
from gpuledger.findings import Findings
from gpuledger.findings.finder import find
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from gpuledger.ledger.selection import Selection


@dataclass
class Trial:
    planted: set
    found: Findings
    claims: list  # each job's claims, beside its lines of the ledger
    free_gpu_hours: float


_CLAIMS = """
    SELECT c, e FROM (
        SELECT job_key, sum(idle_s) AS idle, sum(busy_s) AS busy, sum(effective_s) AS effective,
            sum(unmeasured_s) AS unmeasured FROM claims_made GROUP BY job_key) c
    JOIN (
        SELECT job_key, sum(idle_s) AS idle, sum(unrated_s + overhead_s) AS busy,
            sum(effective_s) AS effective, sum(unmeasured_s) AS unmeasured
        FROM entries GROUP BY job_key) e USING (job_key)"""


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    """The generated cluster of jobs, and that of pools."""
    results = []
    for site in generate(tmp_path_factory.mktemp("generated"), seed=77):
        inputs = Inputs([site.folder], covers=site.covers)
        with open_inputs(inputs, Config(rate=2, timezone="UTC")) as book:
            entries = Selection.load(book, Question(), book.extent, with_activity=True)
            found = find(entries)
            (free,) = entries.db.rows("SELECT sum(unallocated_s) / 3600 AS hours FROM entries")
            results.append(Trial(site.planted, found, entries.db.rows(_CLAIMS), free["hours"]))
    return results
