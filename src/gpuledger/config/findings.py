"""The thresholds of findings. Durations are in seconds, and shares run from 0 to 1."""

from dataclasses import field, fields
from datetime import date
from typing import Annotated, Literal

from gpuledger.config.section import (
    LONG_SECONDS,
    SECONDS,
    SHARE,
    Convert,
    Limits,
    Name,
    Section,
    Share,
    problem,
    suggest,
)
from gpuledger.parsing.durations import DAY_S, HOUR_S
from gpuledger.records.hostlist import count_hosts

Seconds = Annotated[float, Limits(ge=0, le=1e9), SECONDS]
Count = Annotated[int, Limits(ge=1, le=10**9)]

# The ledger's own lines, findings and reclaim all start from these shares.
IDLE_UTILIZATION, FULL_UTILIZATION, SOME_MATH = 0.01, 0.9, 0.02


class Samples(Section):
    """How each sample is classed. Applied while rolling up, so part of the rollups' digest."""

    idle: Share = IDLE_UTILIZATION
    """A sample is idle if its utilization is below this."""
    busy: Share = 0.5
    """A sample is busy if its utilization is above this."""
    full: Share = FULL_UTILIZATION
    """A sample is fully busy if its utilization is at least this."""
    math: Share = SOME_MATH
    """A sample shows math if its tensor activity is at least this."""
    heavy: Share = 0.4
    """A sample is too heavy for a slice of a GPU if its SM activity is above this. Where SM
    activity is not reported, utilization is used."""
    slow_clock: Share = 0.7
    """A busy GPU at its power cap is throttled if it runs below this share of the clock at which
    its peak is defined."""
    hot_c: Annotated[float, Limits(ge=0, le=150)] = 87
    """A GPU is hot from this temperature on, in °C."""
    shortest_span_s: Seconds = 60
    """An idle or hung stretch that is shorter than this is not recorded as one."""


class Hung(Section):
    for_s: Seconds = 1800
    """How long that must last without a break."""


class PartlyIdle(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    working_share: Share = IDLE_UTILIZATION
    """A GPU is unused if its mean utilization is below this."""


class IdleHolder(Section):
    held_s: Seconds = 2 * HOUR_S
    """The least time that the job must have run for `busy_share` to apply."""
    busy_share: Share = 0.3
    """The job is reported if less than this share of its GPU time was busy."""
    idle_s: Seconds = 2 * HOUR_S
    """The job is also reported if it worked and then stayed idle for this long."""


class CrashLoop(Section):
    failures: Count = 3
    """How many failures in a row make a loop."""
    run_s: Seconds = 1800
    """A failure counts if it came within this time of the start."""
    gap_s: Seconds = HOUR_S
    """Each run must start within this time of the last failure."""


class CrossRack(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    share: Share = 0.1
    """How much slower it must be than compact runs of the same work. Where there is no such run,
    the job is reported unless its MFU reaches `low_mfu.target`."""


class CheckpointStall(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    share: Share = 0.1
    """The least share of its time that went to checkpoints."""


class LostWork(Section):
    share: Share = 0.05
    """The least share of its logged time that went to repeated steps."""


class SlowStart(Section):
    for_s: Seconds = 1800
    """The least time that passed before any work."""
    share: Share = 0.1
    """The least share of the job's GPU time that this took."""


class LongTail(Section):
    for_s: Seconds = 1800
    """How much earlier than the last GPU they must have finished."""
    share: Share = 0.1
    """The least share of the job's GPU time that they spent waiting."""


class BadNode(Section):
    failures: Count = 3
    """The fewest jobs that must have failed on the node for it to be blamed."""
    failed_share: Share = 0.5
    """The least share of the node's jobs that must have failed. It does not apply where `failures`
    jobs, each on this node alone, ended in `NODE_FAIL`."""
    run_s: Seconds = 1800
    """A job that failed on the node within this time of its start counts as waste."""
    link_errors: Count = 1000
    """The node is reported once a GPU has this many new NVLink errors or PCIe replays."""
    hot_s: Seconds = HOUR_S
    """The node is reported once a GPU has been at `samples.hot_c` or above for this long."""
    ignored_xids: list[int] = field(default_factory=lambda: [13, 31, 43, 45, 68, 109])
    """The XID codes that are not held against a node. The default ones are raised by a program's
    own faults."""


class Throttled(Section):
    for_s: Seconds = 600
    """The least time for which a GPU was slowed."""
    share: Share = 0.2
    """The least share of its busy time for which it was slowed."""


class DriverDrift(Section):
    for_s: Seconds = 24 * HOUR_S
    """How long the drivers must have differed. In a shorter window, nearly all of the window is
    enough."""


class DataStall(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    share: Share = 0.2
    """The least share of its working time that it waited. That is the logged wait for data, or else
    its idle time."""
    dip_share: Share = 0.08
    """Without a log, at least this share of its samples must also be falls from busy to not
    busy."""


class BusyNoMath(Section):
    for_s: Seconds = HOUR_S
    """The least time for which tensor activity was below `samples.math`."""
    share: Share = 0.8
    """The least share of the job's active time that this was."""


class LowMfu(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    below: Share = 0.3
    """The job is reported if its MFU is below this, in the time that other findings leave."""
    target: Annotated[float, Limits(gt=0, lt=1), SHARE] = 0.4
    """The MFU that is taken to be within reach. The waste is the time that it would save."""


class Straggler(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    gap: Share = 0.2
    """How far a GPU's activity must be from the median of the job's GPUs."""


class MemoryFit(Section):
    held_s: Seconds = HOUR_S
    """The least time that the job must have run."""
    memory_share: Share = 0.5
    """The largest share of GPU memory that it may have used."""


class Sliceable(Section):
    held_s: Seconds = 2 * HOUR_S
    """The least time that the job must have run."""
    heavy_share: Share = 0.05
    """The largest share of its time in which it may have been above `samples.heavy`."""
    memory_share: Share = 0.4
    """The largest share of the GPU's memory that it may have used."""


class MemoryStranded(Section):
    held_s: Seconds = 2 * HOUR_S
    """The least time that the job must have run."""
    full: Share = 0.8
    """One of peak memory use and mean SM activity must be at least this."""
    empty: Share = 0.15
    """The other must be below this."""


class UnderusedReplica(Section):
    held_s: Seconds = 2 * HOUR_S
    """The least time that the job must have run."""
    busy_share: Share = 0.1
    """When it is judged by telemetry, less than this share of its time must be busy."""
    activity: Share = 0.3
    """Its mean utilization, or the share of its time with a request running, must be below this."""
    target: Annotated[float, Limits(gt=0, le=1), SHARE] = 0.6
    """The use that is taken to be within reach. The waste is the time that it would free."""


class CacheMiss(Section):
    held_s: Seconds = HOUR_S
    """The least time for which the service must have metrics."""
    hit_share: Share = 0.1
    """Less than this share of its prompt tokens must have come from the cache."""
    prompt_share: Share = 0.5
    """Prompts must be at least this share of all its tokens."""
    cache_share: Share = 0.8
    """If the KV cache was ever this full, the advice is to give it more memory."""


class StandingIdle(Section):
    for_s: Seconds = 72 * HOUR_S
    """The least recorded time over which the pool is judged."""
    share: Share = 0.1
    """The least share of the pool that was free, and that no job asked for, even at its peak."""


class Waiting(Section):
    gpu_s: Seconds = 4 * HOUR_S
    """The least GPU time that stood free in this way. `4h` means four GPU-hours."""
    share: Share = 0.02
    """The least share of the pool's capacity that this was."""


class Habits(Section):
    clean_runs: Count = 2
    """The fewest runs without the finding that show a habit to be fixed."""
    follow_s: Annotated[float, Limits(ge=1, le=1e9), LONG_SECONDS] = 30 * DAY_S
    """Savings count for this long after a habit's last finding. They are measured against the runs
    in as long a time before it."""


def _host_list(text: str) -> str:
    count_hosts(text)
    return text


class Dismissal(Section):
    """Hides the findings that fit every key given, up to and including the day `until`."""

    reason: Name
    """Why the findings are hidden."""
    until: date
    """The last day on which they are hidden. Unlike any other `until`, this day is included."""
    kind: str | None = None
    """Hides only this kind of finding, such as `idle_holder`."""
    job: str | None = None
    """Hides only the findings of the job with this id."""
    node: Annotated[str, Convert(after=_host_list)] | None = None
    """Hides only the findings of these nodes, given as a host list."""
    user: str | None = None
    """Hides only this user's findings."""
    team: str | None = None
    """Hides only this team's findings."""

    def check(self) -> None:
        if self.kind is not None and self.kind not in KINDS:
            cause = f"{self.kind!r} is not a kind of finding"
            raise problem(cause, suggest(self.kind, KINDS), "kind")
        if not (self.kind or self.job or self.node or self.user or self.team):
            raise problem("it would dismiss everything", "Give a kind, job, node, user or team.")


class Thresholds(Section):
    """The key `findings`, with a section for each kind of finding."""

    coverage: Share = 0.8
    """The share of a job's time that must have telemetry for the job to be judged as a whole."""
    samples: Samples = field(default_factory=Samples)
    """How each GPU sample is classed. After a change here, answers come from the raw records, and
    so more slowly, until the next import or `gpuledger compact`."""
    dismissed: list[Dismissal] = field(default_factory=list)
    """Findings to leave out of the totals and to list apart. An entry needs at least one of `kind`,
    `job`, `node`, `user` and `team`, and hides the findings that fit all those it has."""
    dismissed_by: Literal["admins", "leads", "nobody"] = "admins"
    """Who may dismiss a finding on the dashboard. `leads` adds each team's leads and tokens, for
    their own jobs, to the admins."""
    habits: Habits = field(default_factory=Habits)
    """When a habit, which is a finding that repeats, counts as fixed, and what that saves."""

    sliceable: Sliceable = field(default_factory=Sliceable)
    """A job on one GPU would fit a slice of it."""
    standing_idle: StandingIdle = field(default_factory=StandingIdle)
    """A pool has GPUs that are free even at its peak."""
    underused_replica: UnderusedReplica = field(default_factory=UnderusedReplica)
    """An inference replica serves too little for its GPUs."""
    cache_miss: CacheMiss = field(default_factory=CacheMiss)
    """An inference service seldom finds a prompt in its prefix cache."""
    memory_stranded: MemoryStranded = field(default_factory=MemoryStranded)
    """A job fills only one of the GPU's memory and its compute."""
    partly_idle: PartlyIdle = field(default_factory=PartlyIdle)
    """Some of a job's GPUs are never used, while others work."""
    fragmentation: Waiting = field(default_factory=Waiting)
    """GPUs are free while jobs wait, but no waiting job could use them."""
    quota_blocked: Waiting = field(default_factory=Waiting)
    """GPUs are free while jobs wait, although a waiting job could have used them."""
    low_mfu: LowMfu = field(default_factory=LowMfu)
    """A training job has a low model FLOPs utilization (MFU)."""
    busy_no_math: BusyNoMath = field(default_factory=BusyNoMath)
    """A job keeps its GPUs busy, but does not use their tensor cores."""
    cross_rack: CrossRack = field(default_factory=CrossRack)
    """A job is spread over more racks than it needs."""
    straggler: Straggler = field(default_factory=Straggler)
    """Up to a quarter of a training job's four or more GPUs are out of step with the rest."""
    needless_recompute: MemoryFit = field(default_factory=MemoryFit)
    """A training job recomputes every layer, although it has memory to spare."""
    data_stall: DataStall = field(default_factory=DataStall)
    """A training job waits for its data."""
    checkpoint_stall: CheckpointStall = field(default_factory=CheckpointStall)
    """A training job stands still while it writes checkpoints."""
    slow_start: SlowStart = field(default_factory=SlowStart)
    """A job holds its GPUs long before it starts to work."""
    idle_holder: IdleHolder = field(default_factory=IdleHolder)
    """A job holds GPUs and leaves them idle."""
    hung: Hung = field(default_factory=Hung)
    """Half or more of a job's GPUs read as fully busy at near-idle power and do no math, and the
    rest are idle."""
    crash_loop: CrashLoop = field(default_factory=CrashLoop)
    """A job, or a user's jobs of one name, fail soon after starting, again and again."""
    lost_work: LostWork = field(default_factory=LostWork)
    """A training job repeats steps after a restart."""
    long_tail: LongTail = field(default_factory=LongTail)
    """Half or more of a job's GPUs finish early, and wait for the rest."""
    bad_node: BadNode = field(default_factory=BadNode)
    """A node reports hardware faults, overheats, or fails more jobs than chance explains."""
    throttled: Throttled = field(default_factory=Throttled)
    """Heat or a power limit slows a job's GPU."""
    driver_drift: DriverDrift = field(default_factory=DriverDrift)
    """A node runs another driver than most nodes with its GPU model."""


_SHARED = {"coverage", "samples", "dismissed", "dismissed_by", "habits"}
KINDS = tuple(one.name for one in fields(Thresholds) if one.name not in _SHARED)
