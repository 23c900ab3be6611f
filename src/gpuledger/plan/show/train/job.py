"""A measured job beside the best layout for its GPUs."""

from gpuledger.plan.show.train import words
from gpuledger.plan.train.measured import Beside
from gpuledger.plan.train.plan import speed_range
from gpuledger.render import numbers, rounded
from gpuledger.render.answer import Part, between
from gpuledger.render.tables import Row, Table

_EVIDENCE = {
    "logged": "The job's speed is from its log, within steps: start-up and stalls are left out.",
    "counters": "The job's speed is from tensor counters while active. They count recomputation "
    "too, so it leans high.",
}


def verdict(beside: Beside, rate: float | None, currency: str) -> str:
    ran = f"Job {beside.job.job_id} ran at {numbers.percent(beside.mfu)} MFU"
    best = numbers.percent(beside.best.mfu)
    if beside.within_error:
        return f"{ran}, and the best layout's {best} is no clear gain."
    saved = f"{rounded.count(beside.saved_gpu_hours)} GPU-hours"
    if rate is not None:
        saved += f" ({rounded.money(rate * beside.saved_gpu_hours, currency)})"
    return f"{ran}. The best layout reaches {best}, {beside.speedup:.1f}× as fast: {saved} less."


def part(beside: Beside) -> Part:
    hours, best = beside.job.gpu_hours, beside.best
    measured = ("measured", beside.tokens_per_s_per_gpu, beside.mfu, hours)
    predicted = ("best layout", best.tokens_per_s_per_gpu, best.mfu, hours / beside.speedup)
    rows = [
        Row([name, rounded.count(speed), numbers.percent(mfu, 1), rounded.count(taken)])
        for name, speed, mfu, taken in (measured, predicted)
    ]
    table = Table(
        ["", "tokens/s a GPU", "MFU", "GPU-hours"], rows, [_EVIDENCE[beside.job.evidence]]
    )
    return Part(f"Job {beside.job.job_id}", tables=[table])


def stand_ins_verdict(besides: list[Beside]) -> str:
    ran, best = [each.mfu for each in besides], [each.best.mfu for each in besides]
    return (
        f"Job {besides[0].job.job_id} ran at {between(min(ran), max(ran), numbers.percent)} MFU. "
        "Its model is not known; dense ones reach "
        f"{between(min(best), max(best), numbers.percent)} on its GPUs."
    )


def stand_ins_part(besides: list[Beside]) -> Part:
    rows = [
        Row(
            [
                str(each.best.work.shape.name),
                words.short_layout(each.best),
                numbers.percent(each.mfu),
                numbers.percent(each.best.mfu),
                between(*speed_range(each.speedup), "{:.1f}".format) + "×",
            ]
        )
        for each in besides
    ]
    header = ["if it is", "best layout", "measured MFU", "best MFU", "as fast"]
    table = Table(header, rows, [_EVIDENCE[besides[0].job.evidence]], text_columns=2)
    return Part("Against dense models that fit", tables=[table])
