"""The sums that rollups hold. Names ending in _s are GPU-seconds."""

# What samples add up to.
MEASURES = (
    "measured_s",
    "active_s",
    "rated_s",  # measured, with a reading that shows FLOPs
    "rated_active_s",
    "effective_s",
    "unclocked_s",  # rated, but with no clock to scale tensor activity by
    "stalled_s",  # fully busy at near-idle power, with no sign of math
    "idle_at_power_s",  # idle at working power
    "frozen_s",  # the exporter repeated itself
    "disputed_s",  # two readings of one instant differ
    "borrowed_s",  # a pod's activity beyond its share of a GPU, which is not in active_s
    "metered_s",  # with a power reading
    "energy_j",
    "idle_energy_j",
)

# What holdings and capacity add up to.
SUMS = (
    "allocated_s",
    "pooled_s",  # allocated, with a share of a node's or GPU's activity in place of its own
    "overclaimed_s",  # claimed beyond what exists, and so not counted
    "unlisted_s",  # allocated where no capacity is known
    "listed_s",  # the capacity that listings or telemetry show
    "unallocated_s",
    "unavailable_s",
    "while_queued_s",
    "reserved_s",
    "unknown_s",  # above 0 where it is unknown how many GPUs were held
    "unheld_active_s",  # kernels ran on GPUs that no job held
    "unheld_energy_j",
    "unheld_unmetered_s",  # held by no job, and with no power reading
    "dark_s",  # free for want of samples, where only samples show holders
)
