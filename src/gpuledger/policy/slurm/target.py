"""Reading and changing a live Slurm."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from gpuledger.config.collect import SlurmSource
from gpuledger.config.section import suggest
from gpuledger.errors import InputError
from gpuledger.policy.changes import Change, Fields, Item, Omission, Plan
from gpuledger.policy.slurm import commands, safeguards
from gpuledger.policy.slurm.draft import draft
from gpuledger.policy.slurm.state import State, gpu_limit, gpu_tres, in_order
from gpuledger.policy.slurm.translate import asked_for, lacking, translate
from gpuledger.replay.policy import Policy
from gpuledger.sources.live import SourceError
from gpuledger.sources.slurm.live.client import NO_ACCOUNTING, Settings, SlurmClient


class SlurmTarget:
    def __init__(self, source: SlurmSource) -> None:
        self._client = SlurmClient(source)
        self._settings = Settings.of(self._client)
        if not self._settings.has_accounting:
            raise SourceError("Slurm has no accounting database, so no QOS.", NO_ACCOUNTING[1])
        self.cluster = self._settings.cluster
        self._state = State(self._client, self.cluster)

    def draft(self) -> tuple[Policy, list[Omission]]:
        policy, omissions = draft(self._state)
        database = self._client.run("sacctmgr", "show", "config")
        if re.search(r"^PrivateData .*(users|accounts)", database, re.MULTILINE):
            reason = "Unless you are an operator, other users' accounts and limits are missing."
            omissions.append(Omission("PrivateData", reason))
        return policy, omissions

    def plan(self, policy: Policy, now: datetime) -> Plan:
        state = self._state
        translate(policy, now)  # its refusals of names come first
        if not self._settings.accounts_gpus:
            cure = "Add AccountingStorageTRES=gres/gpu to slurm.conf and restart slurmctld."
            raise SourceError("Slurm does not count GPUs, so it cannot limit them.", cure)
        for team in (team.lower() for queue in policy.queues for team in queue.teams):
            if team not in state.accounts:
                cause = f"the team {team} is not an account of the cluster {self.cluster}"
                raise InputError(cause, suggest(team, state.accounts))
        plan = translate(policy, now, state)
        named = {item.name for item in plan.items if item.kind == "qos"}
        items = [self._keeping_others(item, named) for item in plan.items]
        safeguards.refuse_harm(state, items)
        conf, unasked = asked_for(lacking(plan.conf, state.config, state.partitions), policy)
        warnings = [*safeguards.escapes(state, items), *self._kept_caps(policy, items)]
        if any(line.startswith("AccountingStorageEnforce") for line in conf):
            warnings.append("Quotas do not hold until AccountingStorageEnforce has limits and qos.")
        omissions = [*plan.omissions, *unasked]
        return Plan(list(self._without_inherited(items)), omissions, conf, warnings)

    def check(self, item: Item) -> None:
        commands.check(item)
        self._refuse_stranding(item)

    def read(self, item: Item) -> Fields | None:
        found: Fields
        if item.kind == "account":
            if item.name not in self._state.accounts:
                raise SourceError(f"There is no account {item.name}.", "Add it with sacctmgr.")
            gpus = gpu_limit(self._state.own_settings(item.name)["GrpTRES"])
            found = self._state.own_qos(item.name)
            found["GrpTRES"] = gpu_tres(gpus)
        elif row := self._state.qos.get(item.name):
            found = {"Priority": row["Priority"] or "0", "Preempt": in_order(row["Preempt"])}
            for key in ("GrpTRES", "MaxTRESPerUser"):
                found[key] = gpu_tres(gpu_limit(row[key]))
        else:
            return None
        return found if item.fields is None else {key: found[key] for key in item.fields}

    def write(self, change: Change) -> None:
        item = change.after
        usable = self._state.usable_qos(item.name) if item.kind == "account" else set()
        self._state = State(self._client, self.cluster)
        try:
            if item.fields is None:
                self._client.run(*commands.delete(item))
                return
            if change.before.fields is None:
                self._client.run(*commands.add(item))
                item = commands.without(item, [k for k, v in item.fields.items() if v is None])
            self._client.run(*commands.modify(item, self.cluster, usable))
        except SourceError as error:
            cure = "This needs a Slurm administrator, and a QOS that is in use cannot be deleted."
            if "loop" in error.cause:
                cure = "slurmdbd 22.05 sees one after a Preempt list is emptied: restart it."
            raise SourceError(error.cause, cure) from None

    def close(self) -> None:
        """Nothing stays open."""

    def _keeping_others(self, item: Item, named: set[str]) -> Item:
        """A QOS goes on preempting those that the policy does not know."""
        if item.kind != "qos":
            return item
        fields, today = item.fields or {}, self._state.qos.get(item.name, {}).get("Preempt", "")
        kept = [name for name in today.split(",") if name not in named]
        victims = in_order(",".join([fields["Preempt"] or "", *kept]))
        return replace(item, fields=fields | {"Preempt": victims})

    def _without_inherited(self, items: list[Item]) -> Iterator[Item]:
        """Parents first. What an account has anyway, or gets from its parent, is not set on it."""
        state = self._state
        yield from (item for item in items if item.kind == "qos")
        accounts = {item.name: item for item in items if item.kind == "account"}
        given = {name: (item.fields or {}).get("DefaultQOS") for name, item in accounts.items()}
        for account in sorted(accounts, key=lambda name: len(state.lineage(name))):
            item, qos = accounts[account], given[account]
            above = list(filter(None, map(given.get, state.lineage(account)[1:])))
            usable = state.usable_qos(account)
            if not state.own_settings(account)["QOS"]:
                usable |= set(above)
            if qos in usable:
                item = commands.without(item, ["QOS"])
            elif qos:
                listed = in_order(",".join({*usable, qos}))
                item = replace(item, fields=(item.fields or {}) | {"QOS": listed})
            if qos == state.default_qos(account) and set(above) <= {qos}:
                item = commands.without(item, ["DefaultQOS"])
            if item.fields:
                yield item

    def _kept_caps(self, policy: Policy, items: list[Item]) -> Iterator[str]:
        """An account's cap may be anybody's, so a queue without a maximum does not lift it."""
        accounts = (item for item in items if item.kind == "account")
        given = {item.name for item in accounts if "GrpTRES" in (item.fields or {})}
        for queue in (queue for queue in policy.queues if queue.highest_max is None):
            for team in sorted({team.lower() for team in queue.teams} - given):
                if (gpus := gpu_limit(self._state.own_settings(team)["GrpTRES"])) is not None:
                    yield (
                        f"{team} keeps its cap of {gpus} GPUs. To lift it: sacctmgr modify account "
                        f"{team} set GrpTRES=gres/gpu=-1"
                    )

    def _refuse_stranding(self, item: Item) -> None:
        """An undo may take a QOS away, and Slurm would never start the jobs that wait in it."""
        state, fields = self._state, item.fields or {}
        if item.kind == "qos" and item.fields is None and item.name in state.qos:
            accounts, lost = list(state.accounts), {item.name}
        elif item.kind == "account" and "QOS" in fields and item.name in state.accounts:
            inherited = state.accounts.get(state.accounts[item.name]["ParentName"], {}).get("QOS")
            kept = (fields["QOS"] or inherited or "").split(",")
            accounts, lost = state.family(item.name), state.usable_qos(item.name) - set(kept)
        else:
            return
        for (account, qos), count in state.waiting.items() if lost else ():
            if account in accounts and qos in lost:
                raise InputError(
                    f"{account} would lose the QOS {qos}, in which {count} of its jobs wait",
                    f"Let them start, or move them first: squeue -h -t PD -A {account} -q {qos} "
                    "-o %F | sort -u | xargs -I ID scontrol update job ID QOS=ANOTHER",
                )
