"""Arrow schemas of the records. Times are epoch milliseconds; null always means unknown."""

import pyarrow as pa

_TEXT, _MS, _NUMBER, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()

# What one attempt held on one node. `indices` are the scheduler's GPU numbers, where known.
PLACEMENT = pa.struct([("node", _TEXT), ("gpus", _NUMBER), ("indices", pa.list_(_TEXT))])

# One GPU's mean utilization (0-100) over a whole attempt, as Jobstats records it. With no node
# and no GPU, it is the mean of all the attempt's GPUs.
AVERAGE = pa.struct(
    [("node", _TEXT), ("gpu", _TEXT), ("utilization", _NUMBER), ("peak_memory_mib", _NUMBER)]
)

# One run of a job, or one stay in the queue. A source may repeat an attempt: the ledger merges.
ATTEMPTS = pa.schema(
    [
        ("source", _TEXT),  # sacct, scontrol, table, ...
        ("cluster", _TEXT),
        ("job_id", _TEXT),  # as users write it: 100_3, 200+1
        ("raw_id", _TEXT),  # the scheduler's own id (104), where the source has it
        ("alias", _TEXT),  # another name that telemetry may use, such as namespace/pod
        ("submit_ms", _MS),
        ("eligible_ms", _MS),  # when it could first have started
        ("start_ms", _MS),  # null: it never held anything
        # When it let go, suspended time included. Unfinished: the last moment it was known to
        # run or wait, or null where the source does not tell.
        ("end_ms", _MS),
        ("finished", _FLAG),
        ("duration_s", _NUMBER),  # only for traces that have no start: serves a replay
        ("suspended_s", _NUMBER),
        ("time_limit_s", _NUMBER),
        ("restarts", pa.int32()),
        ("gpus", _NUMBER),  # whole GPUs held on all nodes; MIG slices weighed
        ("gpus_untyped", _FLAG),  # a bare count (on a MIG node, of slices), or an unreadable one
        ("shards", _NUMBER),  # Slurm gres/shard; the node listing says what one is worth
        ("mps", _NUMBER),  # Slurm gres/mps, likewise
        # Asked for while it waited. A pending array range asks for all its tasks; a job that
        # was not eligible (held, or waiting on another) asks for 0.
        ("requested_gpus", _NUMBER),
        ("gpu_model", _TEXT),  # as the source spells it
        ("nodes", pa.list_(_TEXT)),
        ("placement", pa.list_(PLACEMENT)),
        ("gpu_ids", pa.list_(_TEXT)),  # a table's UUIDs, or its indices where it names no node
        ("averages", pa.list_(AVERAGE)),
        ("user", _TEXT),
        ("team", _TEXT),  # Slurm: the account
        ("project", _TEXT),  # Slurm: the WCKey
        ("queue", _TEXT),  # Slurm: the partition
        ("qos", _TEXT),
        ("kind", _TEXT),
        ("name", _TEXT),
        ("state", _TEXT),  # one upper-case word: CANCELLED, not "CANCELLED by 1"
        ("failed_steps", pa.int32()),  # steps that failed or were killed, where steps are listed
        ("reservation", _TEXT),
        ("comment", _TEXT),
        ("labels", pa.list_(_TEXT)),  # key=value
        ("cpus", _NUMBER),  # asked for, on all nodes; these three serve a replay
        ("memory_mib", _NUMBER),
        ("file_position", pa.int32()),  # among a table's jobs of the same submit time
        ("import_number", pa.int32()),  # set by the store: the latest import that gave this row
        ("held_cpus", _NUMBER),  # on all its nodes; until it starts, those that it asks for
        ("held_memory_mib", _NUMBER),
        ("used_cpu_s", _NUMBER),  # by its steps or Jobstats
        ("used_memory_mib", _NUMBER),  # the peak on its fullest node
        ("wait_reason", _TEXT),  # why a pod or a Kueue Workload last had to wait
    ]
)

# A node as one listing shows it. Nodes without GPUs are listed too, with 0.
NODES = pa.schema(
    [
        ("cluster", _TEXT),
        ("node", _TEXT),
        ("gpus", _NUMBER),  # physical GPUs
        ("gpu_model", _TEXT),  # several are joined with " + "
        ("gpu_units", _NUMBER),  # what the scheduler counts as GPUs: MIG slices count one each
        ("shards", _NUMBER),
        ("mps", _NUMBER),
        ("gpus_accounted", _FLAG),  # whether the scheduler's accounting records this node's GPUs
        ("rack", _TEXT),
        ("gpu_order", _TEXT),  # of the scheduler's GPU numbers: driver, minor or other
        ("team", _TEXT),
        ("from_ms", _MS),  # stated dates of service
        ("until_ms", _MS),
        ("seen_ms", _MS),  # when the listing was taken, the same for all its rows; null: undated
        ("whole_listing", _FLAG),  # the listing shows every node, so one that it lacks is gone
        ("down", _FLAG),  # down or drained at seen_ms
        ("cpus", _NUMBER),  # these three serve a replay
        ("memory_mib", _NUMBER),
        ("file_position", pa.int32()),
        ("labels", pa.list_(_TEXT)),  # key=value, as `parsing.node_labels` spells them
        ("provider_id", _TEXT),  # the cloud's name for its machine
        ("powered_down", _FLAG),  # by Slurm's power saving, at seen_ms
    ]
)

# Time in which a node took no work (kind "down") or only its owner's (kind "reserved").
OUTAGES = pa.schema(
    [
        ("cluster", _TEXT),
        ("node", _TEXT),
        ("kind", _TEXT),
        ("start_ms", _MS),
        ("end_ms", _MS),  # null: not yet over
        ("reason", _TEXT),
        ("gpus", pa.float64()),  # of the kind `unhealthy`; the others take the whole node
        ("powered_down", _FLAG),  # by Slurm's power saving
        ("teams", pa.list_(_TEXT)),  # that a reservation is for; on Slurm, accounts
        ("users", pa.list_(_TEXT)),  # one for each of `teams`; null where it is for the whole team
    ]
)

# The parent of a Slurm account, as it was when a listing was taken.
ACCOUNTS = pa.schema([("cluster", _TEXT), ("account", _TEXT), ("parent", _TEXT), ("seen_ms", _MS)])

# What tells one series of samples from another.
SERIES = pa.schema(
    [
        ("cluster", _TEXT),
        ("host", _TEXT),  # as the source spells it; the ledger matches it to a node
        ("host_guessed", _FLAG),  # the source names no host, so this is the file's name
        ("gpu", _TEXT),  # index on the host
        ("uuid", _TEXT),
        ("gpu_model", _TEXT),
        ("instance", _TEXT),  # MIG instance id
        ("profile", _TEXT),  # MIG profile, such as 1g.5gb
        ("driver_version", _TEXT),
        ("minor_number", _TEXT),  # the N of /dev/nvidiaN
    ]
)


_WHOLE = pa.int64()

# Of inference servers. Counters are kept as read, so slices may come in any order.
COUNTERS = (
    *("prompt_tokens", "generated_tokens", "cached_tokens", "prefix_queries", "prefix_hits"),
    *("requests", "preemptions"),
    *(
        f"{name}_{part}"
        for name in ("ttft", "itl", "latency")
        for part in ("sum", "count", "bucket")
    ),
)
GAUGES = ("running", "waiting", "cache_use")

SERVING_SERIES = pa.schema(
    [
        ("cluster", _TEXT),
        ("series", _WHOLE),
        ("quantity", _WHOLE),  # shared by series that tell one thing twice, as two scrapers do
        ("metric", _TEXT),  # one of COUNTERS or GAUGES
        ("software", _TEXT),  # vllm or sglang
        ("model", _TEXT),
        ("namespace", _TEXT),
        ("server", _TEXT),  # its pod or address
        ("host", _TEXT),
        ("job_ids", pa.list_(_TEXT)),  # what its job may be called
        ("role", _TEXT),  # prefill or decode, where a server does only that
        ("bound", pa.float64()),  # of a histogram's bucket, in seconds
        ("histogram", _WHOLE),  # shared by its buckets
    ]
)
SERVING_SAMPLES = pa.schema(
    [("cluster", _TEXT), ("series", _WHOLE), ("time_ms", _WHOLE), ("value", pa.float64())]
)


# Metered use other than GPUs.
USAGE = pa.schema(
    [
        ("cluster", _TEXT),
        ("time_ms", pa.int64()),
        ("item", _TEXT),
        ("quantity", pa.float64()),
        ("unit", _TEXT),
        ("amount", pa.float64()),  # money, where the table has its own
        ("team", _TEXT),
        ("project", _TEXT),
        ("user", _TEXT),
        ("job_id", _TEXT),
        # Equal rows in one file all count; the same file imported again adds nothing.
        ("repeat", pa.int64()),
    ]
)

LONGEST_CHARGE_MS = 32 * 86_400_000  # of a machine

# A cloud's cost export, summed by machine and charge period.
COSTS = pa.schema(
    [
        ("cluster", _TEXT),  # as imported; provider ids alone match it to nodes
        ("file_id", _TEXT),  # a digest of the file's costs
        ("account", _TEXT),
        ("billing_period", _MS),  # its start, or 0 if untold; -1 less that, for a correction
        ("kind", _TEXT),  # machine; unused, of a commitment; or other
        ("resource", _TEXT),  # of a machine, as `billed_resource` spells it
        ("start_ms", _MS),
        ("end_ms", _MS),
        ("terms", _TEXT),  # on_demand, spot or reserved
        ("effective", _NUMBER),  # amortized
        ("billed", _NUMBER),  # NaN where any part of it is not given
        ("currency", _TEXT),
        ("machine", _TEXT),  # the words of its description that show that it has GPUs
        ("sku", _TEXT),  # digests of what it charges for, with the costliest last
        ("read_ns", _WHOLE),  # puts the files of one import in order
        ("import_number", pa.int32()),
        ("lacks_sku", pa.bool_()),  # none of its lines has a SkuId, or a scale set's member
        ("folder", _WHOLE),  # a digest of the file's folder, as clouds give each version its own
    ]
)

# One GPU of a profiler trace. As with a log, its job may arrive later.
TRACES = pa.schema(
    [
        ("cluster", pa.string()),
        ("trace", pa.string()),  # a digest of its times
        ("file", pa.string()),
        ("job_ids", pa.list_(pa.string())),  # what its job may be called, the likeliest first
        ("job_stated", pa.bool_()),  # by --job
        ("began_ms", pa.int64()),  # by its host's clock; null where that is not the time of day
        ("read_ms", pa.int64()),
        ("summary", pa.binary()),  # a `records.traces.RankSummary`, as JSON
    ]
)
