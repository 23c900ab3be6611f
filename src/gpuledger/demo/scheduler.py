"""Places the made-up jobs: in order of submission, letting any that fits go ahead."""

import heapq
from collections import deque
from dataclasses import dataclass, field

from gpuledger.demo.cluster import GPUS_PER_NODE, NODES, OUTAGES, WEEK_S
from gpuledger.demo.workload import Job

_REQUEUE_DELAY_S = 120

Gpu = tuple[str, int]


@dataclass
class Run:
    """One attempt. `end_s` of one that is still running is the end of the week."""

    job: Job
    submit_s: int
    duration_s: int
    state: str = "PENDING"
    start_s: int | None = None
    end_s: int = WEEK_S
    gpus: list[Gpu] = field(default_factory=list)


def schedule(jobs: list[Job]) -> list[Run]:
    runs = [Run(job, job.submit_s, job.duration_s) for job in jobs]
    arrivals, waiting = deque(runs), list[Run]()
    free_from_s = {node.name: [0] * GPUS_PER_NODE for node in NODES}
    moments = sorted({run.submit_s for run in runs} | {outage.end_s for outage in OUTAGES})
    while moments and (now_s := heapq.heappop(moments)) < WEEK_S:
        while arrivals and arrivals[0].submit_s <= now_s:
            waiting.append(arrivals.popleft())
        for run in list(waiting):
            if run.submit_s > now_s or not (gpus := _place(run, now_s, free_from_s)):
                continue
            waiting.remove(run)
            _start(run, now_s, gpus)
            for node, index in gpus:
                free_from_s[node][index] = run.end_s
            heapq.heappush(moments, run.end_s)
            if run.state == "NODE_FAIL":
                left_s = run.duration_s - (run.end_s - now_s)
                again = Run(run.job, run.end_s + _REQUEUE_DELAY_S, left_s)
                runs.append(again)
                waiting.insert(0, again)
                heapq.heappush(moments, again.submit_s)
    return sorted(runs, key=lambda run: (run.job.raw_id, run.submit_s))


def _place(run: Run, now_s: int, free_from_s: dict[str, list[int]]) -> list[Gpu]:
    closed = {
        outage.node
        for outage in OUTAGES
        if outage.start_s <= now_s + run.duration_s * outage.planned and now_s < outage.end_s
    }
    per_node = min(run.job.gpus, GPUS_PER_NODE)
    offers = [
        [
            (node.name, index)
            for index, time_s in enumerate(free_from_s[node.name])
            if time_s <= now_s
        ]
        for node in NODES
        if run.job.queue in node.model.queues and node.name not in closed
    ]
    tightest_first = sorted((offer for offer in offers if len(offer) >= per_node), key=len)
    gpus = [gpu for offer in tightest_first for gpu in offer[:per_node]]
    return gpus[: run.job.gpus] if len(gpus) >= run.job.gpus else []


def _start(run: Run, now_s: int, gpus: list[Gpu]) -> None:
    nodes = {node for node, _ in gpus}
    endings = [(now_s + run.duration_s, run.job.state), (WEEK_S, "RUNNING")]
    endings += [
        (outage.start_s, "NODE_FAIL")
        for outage in OUTAGES
        if outage.node in nodes and outage.start_s > now_s
    ]
    run.start_s, run.gpus = now_s, gpus
    run.end_s, run.state = min(endings)
