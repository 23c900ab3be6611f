"""A real H200, with each phase of its recording as a job."""

import csv

from gpuledger.config import Config
from gpuledger.findings.finder import ask
from gpuledger.ingest.files import Inputs, open_inputs
from gpuledger.ledger.question import Question
from tests.commands import write

COLUMNS = {
    "time": "unix_time",
    "utilization": "gpu_util_pct",
    "memory_used_mib": "mem_used_mib",
    "throttle_reasons": "clock_event_reasons",
    **{n: n for n in ("power_w", "sm_clock_mhz", "sm_active", "tensor_active", "dram_active")},
}
IN_SECONDS = {
    "samples": {"shortest_span_s": 2},
    "hung": {"for_s": 10},
    "throttled": {"for_s": 10},
    "busy_no_math": {"for_s": 10},
    "idle_holder": {"held_s": 15, "idle_s": 15},
}


def test_phases_of_the_throttled_card(captured):
    def rows(name):
        return csv.DictReader((captured / "h200-throttled" / name).read_text().splitlines())

    samples = write(
        "samples.csv",
        "node,gpu,gpu_model," + ",".join(COLUMNS),
        *("n1,0,H200," + ",".join(row[n] for n in COLUMNS.values()) for row in rows("nvml.csv")),
    )
    jobs = write(
        "jobs.csv",
        "job_id,gpus,nodes,start,end",
        *(
            f"{row['phase']},1,n1,{row['start_unix']},{row['end_unix']}"
            for row in rows("phases.csv")
        ),
    )
    config = Config.model_validate({"findings": IN_SECONDS})
    with open_inputs(Inputs([jobs, samples]), config) as book:
        findings = ask(book, Question())[0].findings

    def kinds(phase):
        return {finding.kind for finding in findings if finding.job_id == phase}

    assert kinds("hold_memory") == {"idle_holder"}
    assert kinds("spin_kernel") == {"hung"}
    assert kinds("memory_copy") == {"busy_no_math", "throttled"}
    assert kinds("train_1b") == {"throttled"}
    assert kinds("train_1b_fp32") == {"throttled", "busy_no_math"}
    assert [finding.job_id for finding in findings if finding.kind == "hung"] == ["spin_kernel"]
