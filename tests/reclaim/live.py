"""What the tests on real schedulers share: telemetry, a configuration and a run."""

import json
import time
from datetime import datetime
from unittest.mock import patch

from gpuledger.records.times import HOUR_MS
from tests.commands import run, write
from tests.rigs.prometheus import history

METRICS = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"


def wavering(reading):
    """As a real GPU's power does. A reading that never moves is a frozen exporter's."""
    return lambda time_s: (reading[0], reading[1] + time_s % 7)


def telemetry(gpus, start_s):
    """For (labels, reading) pairs. It runs into the future, which a query up to now leaves out."""
    now_s = int(time.time())
    times_s = [*range(int(start_s), now_s - 60, 60), *range(now_s - 60, now_s + 600)]
    return history(
        *(
            (name, labels | {"modelName": "NVIDIA H100 80GB HBM3"}, samples)
            for labels, reading in gpus
            for part, name in enumerate(METRICS)
            if (samples := [(t, reading(t)[part]) for t in times_s if reading(t)])
        )
    )


def configure(collect, notify, trust_gpu_indices=None, **reclaim):
    keys = {"store": "store", "collect": collect, "notify": notify, "reclaim": reclaim}
    keys |= {"trust_gpu_indices": True} if trust_gpu_indices else {}
    write("gpuledger.yaml", json.dumps(keys))


def enforce(code=0):
    # A first run would ask the servers, day by day, for two months that these rigs do not have.
    with patch("gpuledger.sources.live._last_month_ms", lambda now_ms: now_ms - 6 * HOUR_MS):
        outcome = run("reclaim", "--enforce", "--format", "json")
    assert outcome.code == code, outcome.err + outcome.out
    return json.loads(outcome.out)


def by_job(entries, key):
    return {entry["job_id"].rpartition("/")[2]: entry[key] for entry in entries}


def outlast_grace(actions, grace_s):
    """Until there are readings from after every deadline."""
    times = [datetime.fromisoformat(each["warned_at"]) for each in actions if each["warned_at"]]
    time.sleep(max(max(times).timestamp() + grace_s + 2 - time.time(), 0))
