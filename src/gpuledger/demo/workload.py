"""What the made-up teams submit during the week."""

import random
from dataclasses import dataclass, replace

from gpuledger.demo import behaviours as does
from gpuledger.demo.behaviours import Behaviour
from gpuledger.demo.cluster import HOUR_S

FIRST_JOB_ID = 48_100


@dataclass(frozen=True)
class Job:
    team: str
    queue: str
    name: str
    gpus: int
    behaviour: Behaviour
    submit_s: int
    duration_s: int
    state: str = "COMPLETED"  # how it ends, if nothing interrupts it
    user: str = ""
    raw_id: int = 0
    job_id: str = ""


@dataclass(frozen=True)
class Habit:
    """Jobs that a team submits again and again, mostly in working hours."""

    team: str
    queue: str
    name: str
    gpus: tuple[int, ...]
    behaviour: Behaviour
    per_week: int
    hours: tuple[float, float]
    tasks: int = 1  # more than one makes an array
    state: str = "COMPLETED"


_DETECTOR = does.mostly(does.fine_tuning, 0.3, does.full_precision)
_SFT = does.mostly(does.fine_tuning, 0.15, does.straggling)
_DOCKING = does.mostly(does.simulation, 0.4, does.uneven_simulation)

HABITS = (
    Habit("nlp", "train", "sft", (8, 16), _SFT, 22, (3, 12)),
    Habit("nlp", "train", "lr-sweep", (2,), does.fine_tuning, 4, (2, 5), tasks=12),
    Habit("vision", "train", "vit-train", (16, 32), does.data_stalls, 11, (8, 20)),
    Habit("vision", "train", "detector", (8,), _DETECTOR, 12, (4, 12)),
    Habit("speech", "train", "asr-train", (16,), does.checkpoint_pauses, 8, (10, 24)),
    Habit("speech", "train", "tts-finetune", (4, 8), does.slow_start, 22, (2, 6)),
    Habit("robotics", "train", "policy-rl", (8,), does.partly_idle, 14, (8, 22)),
    Habit("robotics", "train", "world-model", (8, 16), does.fine_tuning, 7, (5, 14)),
    Habit("speech", "dev", "ablation", (4, 8), does.fine_tuning, 20, (6, 16)),
    Habit("nlp", "dev", "notebook", (1, 2), does.notebook, 26, (2, 8)),
    Habit("speech", "dev", "notebook", (1,), does.small_model, 18, (2, 8)),
    Habit("vision", "dev", "jupyter", (1, 2, 4), does.idle_notebook, 14, (24, 48), state="TIMEOUT"),
    Habit("robotics", "dev", "jupyter", (1, 2), does.idle_notebook, 10, (24, 48), state="TIMEOUT"),
    Habit("biology", "hpc", "md-replica", (1,), does.simulation, 12, (6, 14), tasks=12),
    Habit("biology", "hpc", "docking", (4, 8), _DOCKING, 12, (6, 18)),
)

# team, queue, name, GPUs, behaviour, hour submitted, hours long, final state
_SINGLE_JOBS = (
    ("nlp", "train", "pretrain-34b", 64, does.healthy_training, 0, 96, "COMPLETED"),
    ("nlp", "train", "pretrain-34b-long", 64, does.healthy_training, 95, 120, "COMPLETED"),
    ("speech", "train", "asr-large", 32, does.checkpoint_pauses, 0, 30, "COMPLETED"),
    ("vision", "train", "vit-train", 32, does.data_stalls, 0, 14, "COMPLETED"),
    ("vision", "train", "video-diffusion", 32, does.hung, 132, 30, "TIMEOUT"),
    ("serving", "inference", "chat-api", 16, does.serving, 0, 240, "COMPLETED"),
    ("serving", "inference", "embeddings", 4, does.quiet_serving, 0, 240, "COMPLETED"),
    ("biology", "hpc", "md-long", 16, does.simulation, 0, 22, "COMPLETED"),
)


def submissions(seed: int) -> list[Job]:
    """Every job of the week, numbered in the order of submission."""
    rng = random.Random(seed)
    batches = [
        [Job(team, queue, name, gpus, behaviour, hour * HOUR_S, hours * HOUR_S, state)]
        for team, queue, name, gpus, behaviour, hour, hours, state in _SINGLE_JOBS
    ]
    batches += [_submit(habit, rng) for habit in HABITS for _ in range(habit.per_week)]
    jobs: list[Job] = []
    for batch in sorted(batches, key=lambda batch: batch[0].submit_s):
        user, first_id = f"{batch[0].team}-{rng.randint(1, 6):02}", FIRST_JOB_ID + len(jobs)
        for task, job in enumerate(batch):
            job_id = f"{first_id}_{task}" if len(batch) > 1 else str(first_id)
            # Slurm gives the array's own id to its last task.
            raw_id = first_id + (task + 1) % len(batch)
            jobs.append(replace(job, user=user, raw_id=raw_id, job_id=job_id))
    return jobs


def _submit(habit: Habit, rng: random.Random) -> list[Job]:
    (day,) = rng.choices(range(7), weights=(5, 5, 5, 5, 4, 1, 1))
    submit_s = round((24 * day + rng.triangular(6, 22, 11)) * HOUR_S)
    gpus = rng.choice(habit.gpus)
    jobs = []
    for _ in range(habit.tasks):
        hours = rng.uniform(*habit.hours)
        (state,) = rng.choices(
            (habit.state, "FAILED", "CANCELLED", "OUT_OF_MEMORY"), weights=(84, 8, 6, 2)
        )
        if state != habit.state:
            hours *= rng.uniform(0.05, 0.6)
        duration_s = round(hours) * HOUR_S if state == "TIMEOUT" else round(hours * HOUR_S)
        what = (habit.team, habit.queue, habit.name, gpus, habit.behaviour)
        jobs.append(Job(*what, submit_s, duration_s, state))
    return jobs
