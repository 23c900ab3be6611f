"""`scontrol show node`, with or without -d and -o."""

from gpuledger.sources.slurm.scontrol_jobs import _is_job_listing, _read_job_listing

from gpuledger.sources.base import Format

import re
from collections.abc import Iterator

from gpuledger.records.batch import Record
from gpuledger.sources.base import BadRows, InputFile
from gpuledger.sources.slurm.key_values import blocks, free_text, key_values
from gpuledger.sources.slurm.nodes import ListedNode, node_records

_NODE_START = re.compile(r"^NodeName=\S", re.MULTILINE)
_SIGNED = re.compile(r"\[[^\[\]@\s]*@([^\[\]]*)\]")
_PAST_KEYS = ("BootTime", "SlurmdStartTime", "LastBusyTime")  # ResumeAfterTime lies ahead


def _is_node_listing(file: InputFile) -> bool:
    """The lines of slurm.conf start the same way, but have neither key."""
    return bool(_NODE_START.search(file.head) and re.search(r"\s(CPUTot|CfgTRES)=", file.head))


def read_node_listing(file: InputFile) -> Iterator[Record]:
    bad, listed = BadRows(file), []
    for line, block in blocks(file, _NODE_START):
        fixed = re.split(r"\s(?:Reason|Comment|Extra)=", block, maxsplit=1)[0]
        fields = key_values(fixed)
        if "Gres" not in fields and "CfgTRES" not in fields:
            bad.add(line, "the node's record is cut short")
            continue
        signed = _SIGNED.search(block, len(fixed))
        listed.append(
            ListedNode(
                hosts=fields.get("NodeName", ""),
                gres=fields.get("Gres", ""),
                state=fields.get("State", ""),
                tres=fields.get("CfgTRES", ""),
                reason=_SIGNED.split(free_text(block, "Reason"))[0].strip(),
                reason_stamp=signed[1] if signed else "",
                stamps=tuple(fields.get(key, "") for key in _PAST_KEYS),
                line=line,
            )
        )
    yield from node_records(file, listed, bad)


FORMATS = (Format("scontrol show job", _is_job_listing, _read_job_listing),Format("scontrol show node", _is_node_listing, read_node_listing),)
