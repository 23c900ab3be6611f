"""The made-up week on Slurm: where its jobs ran, and what Slurm's own commands would print."""

import heapq
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import timedelta

from gpuledger.demo import cluster
from gpuledger.demo.cluster import GPUS_PER_NODE, NODES, OUTAGES, WEEK_S, Job
from gpuledger.parsing.durations import HOUR_S
from gpuledger.records.hostlist import fold_hosts

_REQUEUE_DELAY_S = 120

Gpu = tuple[str, int]
_GRES = {node.name: node.model.gres for node in NODES}
_DELIMITER = "|73905118|"  # as the documented export draws one
_EXIT_CODES = {"FAILED": "1:0", "OUT_OF_MEMORY": "0:125"}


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
    """Place the jobs in order of submission, letting any that fits go ahead."""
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


_CPUS_PER_GPU, _MEMORY_GB_PER_GPU = 12, 120


def sacct(runs: list[Run]) -> str:
    rows = [_sacct_row(run) for run in runs]
    lines = [rows[0], *(row.values() for row in rows)]
    return "".join(_DELIMITER.join(map(str, line)) + "\n" for line in lines)


def show_node(runs: list[Run]) -> str:
    held = Counter(node for run in runs if run.state == "RUNNING" for node, _ in run.gpus)
    down = {outage.node: outage for outage in OUTAGES if outage.end_s > WEEK_S}
    text = ""
    for node in NODES:
        gpus, gres, outage = held[node.name], node.model.gres, down.get(node.name)
        state = "DOWN" if outage else {0: "IDLE", GPUS_PER_NODE: "ALLOCATED"}.get(gpus, "MIXED")
        lines = [
            f"NodeName={node.name} Arch=x86_64 CoresPerSocket=48",
            f"CPUAlloc={gpus * _CPUS_PER_GPU} CPUEfctv=96 CPUTot=96",
            f"Gres=gpu:{gres}:{GPUS_PER_NODE}(S:0-1)",
            f"NodeAddr={node.name} NodeHostName={node.name} Version=24.05.4",
            f"RealMemory=983040 AllocMem={gpus * _MEMORY_GB_PER_GPU * 1024} Sockets=2 Boards=1",
            f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
            f"Partitions={','.join(node.model.queues)}",
            f"CfgTRES={_tres(GPUS_PER_NODE, gres)}",
            f"AllocTRES={_tres(gpus, gres) if gpus else ''}",
        ]
        if outage:
            lines.append(f"Reason={outage.reason} [root@{_stamp(outage.start_s)}]")
        text += "\n   ".join(lines) + "\n\n"
    return text


def show_event() -> str:
    text = "Cluster|NodeName|TimeStart|TimeEnd|State|User|TRES|Reason\n"
    for outage in OUTAGES:
        end = _stamp(outage.end_s) if outage.end_s <= WEEK_S else "Unknown"
        state = "DRAIN" if outage.planned else "DOWN"
        text += (
            f"{cluster.NAME}|{outage.node}|{_stamp(outage.start_s)}|{end}|{state}|root(0)|"
            f"{_tres(GPUS_PER_NODE, _GRES[outage.node])}|{outage.reason}\n"
        )
    return text


def _sacct_row(run: Run) -> dict[str, object]:
    job, nodes = run.job, sorted({node for node, _ in run.gpus})
    node_count = -(-job.gpus // GPUS_PER_NODE)
    limit_s = job.duration_s if job.state == "TIMEOUT" else job.duration_s + 4 * HOUR_S
    return {
        "Cluster": cluster.NAME,
        "JobID": job.job_id,
        "JobIDRaw": job.raw_id,
        "User": job.user,
        "Account": job.team,
        "Partition": job.queue,
        "QOS": "normal",
        "State": "CANCELLED by 1000" if run.state == "CANCELLED" else run.state,
        "Submit": _stamp(run.submit_s),
        "Eligible": _stamp(run.submit_s),
        "Start": "Unknown" if run.start_s is None else _stamp(run.start_s),
        "End": "Unknown" if run.state in ("PENDING", "RUNNING") else _stamp(run.end_s),
        "ElapsedRaw": 0 if run.start_s is None else run.end_s - run.start_s,
        "Suspended": "00:00:00",
        "TimelimitRaw": limit_s // HOUR_S * 60,
        "NNodes": node_count,
        "NodeList": ",".join(fold_hosts(nodes)) or "None assigned",
        "AllocTRES": f"{_tres(job.gpus, _GRES[nodes[0]])},node={node_count}" if nodes else "",
        "ReqTRES": f"{_tres(job.gpus)},node={node_count}",
        "JobName": job.name,
        "ExitCode": _EXIT_CODES.get(run.state, "0:0"),
    }


def _stamp(time_s: int) -> str:
    return f"{cluster.WEEK_START + timedelta(seconds=time_s):%Y-%m-%dT%H:%M:%S}"


def _tres(gpus: int, gres: str | None = None) -> str:
    cpus, typed = gpus * _CPUS_PER_GPU, f"gres/gpu:{gres}={gpus}," if gres else ""
    return f"billing={cpus},cpu={cpus},{typed}gres/gpu={gpus},mem={gpus * _MEMORY_GB_PER_GPU}G"
