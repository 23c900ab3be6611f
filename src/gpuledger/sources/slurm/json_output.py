"""Values in Slurm's JSON, whose wrapping changes from release to release."""

import json
import re
from collections.abc import Iterator
from typing import Any

from gpuledger.parsing.files import BadRows, InputFile
from gpuledger.records.batch import Record
from gpuledger.records.hostlist import expand_hosts
from gpuledger.sources.formats import Format
from gpuledger.sources.slurm import EXPORT_CURE
from gpuledger.sources.slurm.attempts import Attempts
from gpuledger.sources.slurm.nodes import ListedNode, node_records
from gpuledger.sources.slurm.values import FAILED, HOLDING, WAITING, JobRows, full_job_id

_NO_VALUE = (4_294_967_294, 4_294_967_295)  # NO_VAL and INFINITE


def at(item: Any, path: str) -> Any:
    """The value under `a.b`, or None. From 23.02, numbers come as {set, infinite, number}."""
    for key in path.split("."):
        item = item.get(key) if isinstance(item, dict) else None
    if isinstance(item, dict) and "number" in item:
        return item["number"] if item.get("set", True) and not item.get("infinite") else None
    return item


def text_at(item: Any, *paths: str) -> str:
    """The first path that has a value, as text. From 23.11, a state is a list: base state first."""
    for path in paths:
        value = at(item, path)
        if isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, str) and value:
            return value.encode(errors="replace").decode()
        if isinstance(value, int | float) and value not in _NO_VALUE and 0 <= value < 2**63:
            return str(int(value))
    return ""


def list_at(item: Any, path: str) -> list[Any]:
    value = at(item, path)
    return value if isinstance(value, list) else []


def words_at(item: Any, path: str) -> list[str]:
    return [text_at({"word": word}, "word") for word in list_at(item, path) or [at(item, path)]]


_SHARED = {
    "jobidraw": "job_id",
    "cluster": "cluster",
    "account": "account",
    "partition": "partition",
    "qos": "qos",
    "jobname": "name",
    "nodelist": "nodes",
    "restarts": "restart_cnt",
}
_ACCOUNTING = _SHARED | {
    "state": "state.current",
    "reason": "state.reason",
    "submit": "time.submission",
    "eligible": "time.eligible",
    "start": "time.start",
    "end": "time.end",
    "elapsedraw": "time.elapsed",
    "suspended": "time.suspended",
    "timelimitraw": "time.limit",
    "nnodes": "allocation_nodes",
    "allocgres": "used_gres",
    "wckey": "wckey.wckey",
    "comment": "comment.job",
    "admincomment": "comment.administrator",
}
_CONTROLLER = _SHARED | {
    "user": "user_name",
    "state": "job_state",
    "reason": "state_reason",
    "submit": "submit_time",
    "eligible": "eligible_time",
    "start": "start_time",
    "end": "end_time",
    "suspendtime": "suspend_time",
    "secspresuspend": "pre_sus_time",
    "timelimitraw": "time_limit",
    "nnodes": "node_count",
    "alloctres": "tres_alloc_str",
    "reqtres": "tres_req_str",
    "wckey": "wckey",
    "reservation": "resv_name",
    "comment": "comment",
    "admincomment": "admin_comment",
}


def accounting_row(job: Any) -> dict[str, str]:
    row = {column: text_at(job, path) for column, path in _ACCOUNTING.items()}
    steps = list_at(job, "steps")
    failed = sum(
        text_at(step, "state") in FAILED and not text_at(step, "step.id").endswith("extern")
        for step in steps
    )
    reservation = text_at(job, "reservation.name")
    return row | {
        "jobid": full_job_id(
            row["jobidraw"],
            text_at(job, "array.job_id"),
            _tasks(text_at(job, "array.task")) or text_at(job, "array.task_id"),
            text_at(job, "het.job_id"),
            text_at(job, "het.job_offset"),
        ),
        "user": text_at(job, "user", "association.user"),
        "reservation": "" if reservation == "0" else reservation,
        "alloctres": _tres(list_at(job, "tres.allocated")),
        "reqtres": _tres(list_at(job, "tres.requested")),
        "failedsteps": str(failed) if steps else "",
    }


def controller_row(job: Any, last_update: str) -> dict[str, str]:
    row = {column: text_at(job, path) for column, path in _CONTROLLER.items()}
    past = [last_update, row["submit"], row["suspendtime"], text_at(job, "last_sched_evaluation")]
    if row["state"] in (*WAITING, *HOLDING):
        row["end"] = ""  # a forecast
    if row["state"] not in WAITING:
        past += [row["start"], row["end"]]
    per_node = words_at(job, "gres_detail")
    try:
        hosts = expand_hosts(row["nodelist"])
    except ValueError:
        hosts = ()
    placed = zip(hosts, per_node, strict=True) if len(hosts) == len(per_node) else ()
    return row | {
        "jobid": full_job_id(
            row["jobidraw"],
            text_at(job, "array_job_id"),
            text_at(job, "array_task_string", "array_task_id"),
            text_at(job, "het_job_id"),
            text_at(job, "het_job_offset"),
        ),
        "nodelist": row["nodelist"] or "None assigned",
        "seen": max((stamp for stamp in past if stamp.isdigit()), key=_by_size, default=""),
        "allocgres": ",".join(per_node),
        "reqgres": ",".join(
            text_at(job, f"tres_per_{unit}") for unit in ("job", "node", "socket", "task")
        ),
        "placement": ";".join(f"{host}={gres}" for host, gres in placed),
    }


def _by_size(digits: str) -> tuple[int, str]:
    return len(digits), digits


def _tres(entries: list[Any]) -> str:
    return ",".join(
        f"{text_at(entry, 'type')}/{text_at(entry, 'name')}={text_at(entry, 'count')}"
        for entry in entries
    )


def _tasks(text: str) -> str:
    """Some releases give the pending tasks of an array as a bit mask."""
    if not text.startswith("0x"):
        return text
    try:
        bits = f"{int(text, 16):b}"[::-1]
    except ValueError:
        return text
    return ",".join(
        f"{run.start()}-{run.end() - 1}" if len(run[0]) > 1 else str(run.start())
        for run in re.finditer("1+", bits)
    )


_LIST = re.compile(r'"(?:jobs|nodes|sinfo)"\s*:\s*\[')
_SLURM_KEY = re.compile(
    r'"(?:[Ss]lurm"\s*:\s*\{|(?:allocation_nodes|derived_exit_code|accrue_time|gres_used)"\s*:)'
)
_SPACE = re.compile(r"[\s\ufeff]*")
_STAMP_KEYS = ("boot_time", "last_busy", "slurmd_start_time")


def _recognises(file: InputFile) -> bool:
    head = file.head.lstrip()
    return head.startswith("{") and bool(_LIST.search(head) and _SLURM_KEY.search(head))


def _read(file: InputFile) -> Iterator[Record]:
    collected: dict[str, Attempts] = {}
    for document in _documents(file):
        errors = [text_at(e, "description", "error") for e in list_at(document, "errors")]
        if errors and not any(list_at(document, key) for key in ("jobs", "nodes", "sinfo")):
            raise file.error(f"Slurm reported an error: {errors[0][:200]!r}", EXPORT_CURE)
        if not isinstance(at(document, "jobs"), list):
            yield from node_records(file, list(_nodes(document)), BadRows(file))
            continue
        jobs, last_update = list_at(document, "jobs"), text_at(document, "last_update")
        live = any(isinstance(job, dict) and "job_state" in job for job in jobs)
        source = "scontrol" if live else "sacct"
        attempts = collected.setdefault(source, Attempts(file, source, EXPORT_CURE))
        attempts.next_export()
        attempts.doubts["slurm_error"] += len(errors)
        rows = []
        for position, job in enumerate(jobs, 1):
            row = controller_row(job, last_update) if live else accounting_row(job)
            if row["jobidraw"].isdigit() and row["state"]:
                rows.append(row)
            else:
                attempts.bad.add(None, f"job {position} of the list has no job_id or no state")
        attempts.add(JobRows.of(rows, [0] * len(rows)))
    for attempts in collected.values():
        yield from attempts.finish()


def _documents(file: InputFile) -> Iterator[Any]:
    """Exports may have been appended to one another."""
    text = file.read_document()
    decoder, position = json.JSONDecoder(strict=False), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise file.error("the JSON is nested too deeply", EXPORT_CURE) from None
        except ValueError as error:
            cause = "the JSON is damaged or cut short"
            raise file.error(cause, EXPORT_CURE, getattr(error, "lineno", None)) from error
        yield document


def _nodes(document: Any) -> Iterator[ListedNode]:
    last_update = text_at(document, "last_update")
    for node in list_at(document, "nodes"):
        yield ListedNode(
            hosts=text_at(node, "name"),
            gres=text_at(node, "gres"),
            state="+".join(words_at(node, "state") + words_at(node, "state_flags")),
            tres=text_at(node, "tres"),
            reason=text_at(node, "reason"),
            reason_stamp=text_at(node, "reason_changed_at"),
            stamps=(last_update, *(text_at(node, key) for key in _STAMP_KEYS)),
            cluster=text_at(node, "cluster_name"),
        )
    for group in list_at(document, "sinfo"):  # from 23.02, sinfo groups like nodes
        yield ListedNode(
            hosts=",".join(words_at(group, "nodes.nodes")),
            gres=text_at(group, "gres.total"),
            state="+".join(words_at(group, "node.state")),
            reason=text_at(group, "reason.description"),
            reason_stamp=text_at(group, "reason.time"),
        )


FORMATS = (Format("Slurm JSON", _recognises, _read),)
