"""A small generated cluster as plain tables. Times are minutes after midnight of 2 March 2026."""

from itertools import accumulate

from tests.commands import write

T0_S = 1_772_409_600
IDLE, WORK, SPIN = (0, 80), (95, 600), (100, 130)  # utilization and watts of an H100


def at(minute):
    return f"2026-03-02T{minute // 60:02}:{minute % 60:02}:00Z"


def between(first, last, inside, outside):
    return lambda minute: inside if first <= minute <= last else outside


def always(reading):
    return lambda minute: reading


def counter_j(gpu, until):
    """The energy counter at each minute. A GPU whose power is not read is at rest."""
    watts = ((gpu(minute) or IDLE)[1] or IDLE[1] for minute in range(until + 1))
    return list(accumulate((60 * each for each in watts), initial=1e6))[1:]


class Site:
    """Each job has a node of its name, and holds its first GPUs from minute 0 to 360."""

    def __init__(self):
        self.jobs, self.lanes = [], []

    def add(self, name, *gpus, spare=(), indices=True, frozen_from=999, kind="", queue="gpu"):
        held = f"0-{len(gpus) - 1}" if indices else ""
        self.jobs.append((name, f"{len(gpus)},{name},{held},{kind},{queue},ada"))
        self.lanes += [(name, i, gpu, frozen_from) for i, gpu in enumerate([*gpus, *spare])]
        return self

    def files(self, until=360):
        end = at(360) if until == 360 else ""
        jobs = [f"{name},{at(0)},{end},{rest}" for name, rest in self.jobs]
        samples = [
            f"{at(minute)},{node},{index},{reading[0]},{reading[1]},"
            f"{counter[min(minute, frozen_from)]},H100 SXM"
            for node, index, gpu, frozen_from in self.lanes
            for counter in [counter_j(gpu, until)]
            for minute in range(until + 1)
            if (reading := gpu(minute))
        ]
        return [
            write("jobs.csv", "job_id,start,end,gpus,nodes,gpu_indices,kind,queue,user", *jobs),
            write("gpus.csv", "time,node,gpu,utilization,power_w,energy_j,gpu_model", *samples),
        ]
