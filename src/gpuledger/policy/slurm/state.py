"""What a live Slurm says of its QOS, associations, partitions and settings."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from gpuledger.sources.live import SourceError
from gpuledger.sources.slurm.live.client import SlurmClient, shown_config
from gpuledger.sources.slurm.live.nodes import names_a_plugin, read_racks
from gpuledger.sources.slurm.scontrol import key_values

Row = dict[str, str]

_LIMITS = (
    *("GrpTRES", "GrpTRESMins", "GrpTRESRunMins", "GrpJobs", "GrpSubmitJobs", "GrpWall"),
    *("MaxTRESPerJob", "MaxTRESPerNode", "MaxTRESMinsPerJob", "MaxWall"),
)
QOS_LIMITS = (
    *_LIMITS,
    *("MaxTRESPerUser", "MaxJobsPerUser", "MaxSubmitJobsPerUser", "MaxTRESPerAccount"),
    *("MaxJobsPerAccount", "MaxSubmitJobsPerAccount", "MinTRESPerJob"),
)
QOS_SETTINGS = (
    *QOS_LIMITS,
    *("Flags", "GraceTime", "PreemptMode", "PreemptExemptTime", "UsageFactor", "UsageThreshold"),
)
ASSOCIATION_LIMITS = (*_LIMITS, "MaxJobs", "MaxSubmitJobs")
ASSOCIATION_SETTINGS = (*ASSOCIATION_LIMITS, "Fairshare", "Priority")
GPU_CAP = "GrpTRES=gres/gpu"
_ASSOCIATION = ("Account", "User", "Partition", "ParentName", "QOS", "DefaultQOS")


class State:
    """Each part is read once, when it is first needed."""

    def __init__(self, client: SlurmClient, cluster: str) -> None:
        self._client, self._cluster = client, cluster

    @cached_property
    def config(self) -> Row:
        return shown_config(self._client, "scontrol")

    @cached_property
    def all_partitions(self) -> list[Row]:
        lines = self._client.run("scontrol", "-a", "-o", "show", "partition").splitlines()
        return [row for row in map(key_values, lines) if "PartitionName" in row]

    @property
    def partitions(self) -> list[Row]:
        """Those with GPUs."""
        return [row for row in self.all_partitions if "gres/gpu" in row.get("TRES", "")]

    @cached_property
    def waiting(self) -> Counter[tuple[str, str]]:
        """How many jobs wait, by account and QOS."""
        lines = self._client.run("squeue", "-h", "-a", "-t", "PD", "-o", "%a|%q").splitlines()
        return Counter(line.partition("|")[::2] for line in lines)

    @cached_property
    def has_topology(self) -> bool:
        """Whether it places jobs by switches or blocks, from slurm.conf or topology.yaml."""
        return names_a_plugin(self.config) or bool(read_racks(self._client, self.config))

    @cached_property
    def qos(self) -> dict[str, Row]:
        rows = self._table(("Name", "Priority", "Preempt", *QOS_SETTINGS), "qos")
        return {row["Name"]: row for row in rows}

    @cached_property
    def associations(self) -> list[Row]:
        """With the settings that each has itself, and none that it inherits."""
        fields = (*_ASSOCIATION, *ASSOCIATION_SETTINGS)
        return self._table(fields, "assoc", f"cluster={self._cluster}", "WOPLimits")

    @cached_property
    def accounts(self) -> dict[str, Row]:
        """With the QOS that each has in effect."""
        rows = self._table(_ASSOCIATION, "assoc", f"cluster={self._cluster}")
        return {row["Account"]: row for row in rows if not row["User"]}

    @cached_property
    def _by_account(self) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {}
        for row in self.associations:
            found.setdefault(row["Account"], []).append(row)
        return found

    def associations_of(self, account: str) -> list[Row]:
        """The account's own, and its users'."""
        return self._by_account.get(account, [])

    def own_settings(self, account: str) -> Row:
        return next(row for row in self.associations_of(account) if not row["User"])

    def associations_over(self, account: str) -> list[Row]:
        """All whose limits hold for some job of the account."""
        return [*self.associations_of(account), *map(self.own_settings, self.lineage(account)[1:])]

    def usable_qos(self, account: str) -> set[str]:
        return set(self.accounts[account]["QOS"].split(",")) - {""}

    def default_qos(self, account: str) -> str:
        """That of a job which names none."""
        usable = self.usable_qos(account)
        return self.accounts[account]["DefaultQOS"] or (
            min(usable) if len(usable) == 1 else "normal"
        )

    def own_qos(self, account: str) -> dict[str, str | None]:
        """None where it inherits. A list made with += prints without the sign, so is read whole."""
        own, in_effect = self.own_settings(account), self.accounts[account]
        inherited = self.accounts.get(in_effect["ParentName"], {}).get("QOS")
        inherits = not own["QOS"] and in_effect["QOS"] == inherited
        listed = None if inherits else in_order(in_effect["QOS"])
        return {"QOS": listed, "DefaultQOS": own["DefaultQOS"] or None}

    def family(self, account: str) -> list[str]:
        """The account and all below it."""
        children = [name for name, row in self.accounts.items() if row["ParentName"] == account]
        return [account, *(name for child in children for name in self.family(child))]

    def lineage(self, account: str) -> list[str]:
        """The account and all above it, the nearest first."""
        parent = self.accounts[account]["ParentName"]
        return [account, *(self.lineage(parent) if parent in self.accounts else [])]

    def _table(self, fields: tuple[str, ...], *query: str) -> list[Row]:
        text = self._client.run("sacctmgr", "-nP", "show", *query, f"format={','.join(fields)}")
        try:
            return [dict(zip(fields, line.split("|"), strict=True)) for line in text.splitlines()]
        except ValueError:
            cause = f"A name in `sacctmgr show {query[0]}` holds a | or a line break."
            raise SourceError(cause, "Rename it.") from None


def limits(row: Row, fields: Iterable[str]) -> dict[str, str]:
    """Each limit apart, since Slurm looks for each apart: MaxWall, GrpTRES=cpu and so on."""
    found = {}
    for field in fields:
        for part in filter(None, row.get(field, "").split(",")):
            resource, _, value = part.rpartition("=")
            found[f"{field}={resource}" if resource else field] = value
    return found


def gpu_limit(tres: str) -> int | None:
    """The limit on GPUs of any model in a TRES string; None if it has none. 0 is a limit."""
    match = re.search(r"(?:^|,)gres/gpu=(\d+)([KM]?)(?:,|$)", tres)
    return int(match[1]) * {"": 1, "K": 1024, "M": 1024**2}[match[2]] if match else None


def caps_gpus(row: Row) -> bool:
    """Whether the QOS or association has a GrpTRES of GPUs."""
    return gpu_limit(row.get("GrpTRES", "")) is not None


def gpu_tres(gpus: int | None) -> str | None:
    """A limit on GPUs as sacctmgr takes it; None for no limit."""
    return None if gpus is None else f"gres/gpu={gpus}"


def association_name(row: Row) -> str:
    """Such as `account nlp`, or `user ann in account nlp`."""
    return f"user {row['User']} in " * bool(row["User"]) + f"account {row['Account']}"


def in_order(names: str) -> str | None:
    """A list of names with commas, sorted; None if it is empty."""
    return ",".join(sorted(set(names.split(",")) - {""})) or None
