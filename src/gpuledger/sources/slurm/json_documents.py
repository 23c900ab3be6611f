"""The JSON of sacct, squeue, scontrol and sinfo."""

from gpuledger.sources.base import Format

import json
import re
from collections.abc import Iterator
from typing import Any

from gpuledger.records.batch import Record
from gpuledger.sources.base import BadRows, InputFile
from gpuledger.sources.slurm.attempts import Attempts
from gpuledger.sources.slurm.commands import EXPORT_CURE
from gpuledger.sources.slurm.job_rows import JobRows
from gpuledger.sources.slurm.json_jobs import accounting_row, controller_row
from gpuledger.sources.slurm.json_values import at, list_at, text_at, words_at
from gpuledger.sources.slurm.nodes import ListedNode, node_records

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
