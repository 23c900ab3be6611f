"""A policy from a scheduler, as a scheduler's files, or put in force."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from gpuledger.config import Config
from gpuledger.config.collect import KubernetesSource, SlurmSource
from gpuledger.config.settings import zone_of
from gpuledger.errors import InputError
from gpuledger.policy import changes
from gpuledger.policy.changes import (
    Applied,
    Omission,
    Plan,
    Scheduler,
    Target,
    Undo,
    load_undo,
    save_undo,
)
from gpuledger.policy.kueue import translate as kueue
from gpuledger.policy.kueue.objects import manifest
from gpuledger.policy.kueue.target import KueueTarget
from gpuledger.policy.slurm import translate as slurm
from gpuledger.policy.slurm.budgets import budget_limits
from gpuledger.policy.slurm.commands import shell_script
from gpuledger.policy.slurm.target import SlurmTarget
from gpuledger.records.times import to_ms
from gpuledger.replay.contracts import blocks_at, with_blocks
from gpuledger.replay.policy import Policy, load_policy, policy_file, yaml_file
from gpuledger.sources.kubernetes.objects import MALFORMED
from gpuledger.sources.live import SourceError

Source = TypeVar("Source", SlurmSource, KubernetesSource)


@dataclass(frozen=True)
class Where:
    """Which scheduler to ask or write for. `gpus` and `plugin_namespace` are Kueue's."""

    scheduler: Scheduler
    cluster: str | None = None  # one of several under `collect`
    gpus: int | None = None
    plugin_namespace: str = "gpu-operator"


def import_policy(where: Where, config: Config) -> tuple[str, list[str]]:
    """The text of the policy nearest to the scheduler's settings, and warnings."""
    with _connected(where, config) as target:
        policy, omissions = drafted(target.draft)
    title = f"Drafted from {where.scheduler.title()} at {target.cluster}."
    return policy_file(title, omissions, policy), _count(omissions, "a replay")


def drafted(draft: Callable[[], tuple[Policy, list[Omission]]]) -> tuple[Policy, list[Omission]]:
    """Call `draft`, and turn a setting that it cannot read into an InputError."""
    try:
        return draft()
    except MALFORMED as error:
        raise InputError(
            f"the scheduler has a setting that no policy can state: {error!s:.300}",
            "Write the policy by hand; see docs/policy.md.",
        ) from error


def export_policy(
    path: Path, where: Where, config: Config, now: datetime, *, with_budgets: bool = False
) -> tuple[str, list[str]]:
    """A script for Slurm or manifests for Kueue, and warnings. No cluster is asked."""
    if with_budgets and where.scheduler != "slurm":
        raise InputError("Kueue has no limit on GPU-hours", "Leave out --budgets.")
    policy = _with_contracts(load_policy(path), where, config, now)
    title = f"The policy {policy.name}, for {where.scheduler.title()}."
    if where.scheduler == "slurm":
        plan = slurm.translate(policy, None)
        limits = budget_limits(config, to_ms(now), plan) if with_budgets else None
        plan.conf, unasked = slurm.asked_for(plan.conf, policy)
        plan.omissions += unasked
        text = shell_script(title, plan, policy, limits)
    elif where.gpus is None:
        cause = "Kueue lends only GPUs that are in a quota, so it must know how many there are"
        raise InputError(cause, "Give the cluster's number of GPUs, such as --gpus 512.")
    else:
        plan = kueue.translate(policy, kueue.Site(where.gpus, where.plugin_namespace), None)
        text = yaml_file(title, plan.omissions, map(manifest, plan.items))
    return text, [*plan.warnings, *_count(plan.omissions, where.scheduler.title())]


def apply_policy(
    path: Path, where: Where, config: Config, undo_dir: Path | None, now: datetime
) -> Applied:
    """Put a policy in force, after saving an undo file. Without `undo_dir`, only compare."""
    try:
        policy = load_policy(path)
    except InputError as error:
        if error.cause.startswith("gpuledger_undo:"):
            raise InputError("this is an undo file", "Add --undo.", file=path) from None
        raise
    with _connected(where, config) as target:
        policy = _with_contracts(policy, where, config, now)
        plan = target.plan(policy, now.astimezone(zone_of(config)))
        return _apply(target, where.scheduler, plan, undo_dir, now)


def apply_undo(
    path: Path, cluster: str | None, config: Config, undo_dir: Path | None, now: datetime
) -> Applied:
    """Put back what an undo file holds. Without `undo_dir`, only compare."""
    undo = load_undo(path)
    with _connected(Where(undo.scheduler, cluster), config) as target:
        if target.cluster != undo.cluster:
            cause = f"it undoes a change to {undo.cluster}, and this is {target.cluster}"
            raise InputError(cause, "Choose that cluster, as when it was applied.", file=path)
        # Deleting a namespace would delete all that its tenant has put there since.
        kept = [item for item in undo.items if item.kind == "Namespace"]
        warnings = [f"{item.label} stays. Delete it yourself, once it is empty." for item in kept]
        plan = Plan([item for item in undo.items if item not in kept], warnings=warnings)
        return _apply(target, undo.scheduler, plan, undo_dir, now)


def _with_contracts(policy: Policy, where: Where, config: Config, now: datetime) -> Policy:
    """In Slurm a queue preempts whatever the guarantees, so there a tenant's does not."""
    blocks = blocks_at(config, to_ms(now), where.cluster)
    return with_blocks(policy, blocks, may_preempt=where.scheduler != "slurm")


def _apply(
    target: Target, scheduler: Scheduler, plan: Plan, undo_dir: Path | None, now: datetime
) -> Applied:
    for item in plan.items:
        target.check(item)
    found = changes.difference(target, plan.items)
    applied = Applied(scheduler, target.cluster, found, plan.omissions, plan.conf, plan.warnings)
    items = [change.before for change in reversed(found)]
    for item in items:
        if item.fields is not None:
            target.check(item)  # make no change that could not be undone
    if found and undo_dir is not None:
        undo = Undo(gpuledger_undo=1, scheduler=scheduler, cluster=target.cluster, items=items)
        applied.undo_file = save_undo(undo, undo_dir, now)
        changes.carry_out(target, applied)
    return applied


@contextmanager
def _connected(where: Where, config: Config) -> Iterator[Target]:
    target: Target
    try:
        if where.scheduler == "slurm":
            target = SlurmTarget(_choose(config.collect.slurm or [SlurmSource()], where.cluster))
        else:
            source = _choose(config.collect.kubernetes or [KubernetesSource()], where.cluster)
            target = KueueTarget(source, where.gpus, where.plugin_namespace)
        with closing(target):
            yield target
    except SourceError as error:
        raise InputError(error.cause, error.cure) from None


def _choose(sources: Sequence[Source], cluster: str | None) -> Source:
    names = [source.cluster or getattr(source, "context", None) for source in sources]
    chosen = [s for s, name in zip(sources, names, strict=True) if cluster in (None, name)]
    if len(chosen) == 1:
        return chosen[0]
    cause = "several clusters are configured" if chosen else f"no cluster {cluster!r} is configured"
    known = ", ".join(filter(None, names)) or "none has one"
    raise InputError(cause, f"Give --cluster a `cluster` from under `collect`: {known}.")


def _count(omissions: Sequence[object], where: str) -> list[str]:
    settings = "1 setting carries" if len(omissions) == 1 else f"{len(omissions)} settings carry"
    text = f"{settings} over to {where} only in part, or not at all. See the top of the file."
    return [text] if omissions else []
