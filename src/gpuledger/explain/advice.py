"""The evidence for each cause and what to change, in words that follow from the numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import NamedTuple

from gpuledger.explain.hardware import Collective, Hardware
from gpuledger.explain.profile import CAUSES, Profile, Rank
from gpuledger.ledger.wording import listing
from gpuledger.records.traces import POINT_TO_POINT, UNTOLD, Total
from gpuledger.render.numbers import counted, percent, quantity
from gpuledger.sources.traces.names import SYNCHRONIZATION

_NOTICEABLE = 0.005  # of all time
_SMALL_KERNEL_US, _SMALL_MESSAGE_BYTES = 20, 4 * 2**20
_FULL_LINK = 0.5
_NOTHING = "Nothing to change."
_COMPILE = "Fuse the elementwise work and norms with torch.compile."
_UNFUSED = (
    "The model is compiled, yet these kernels are not fused: check that the backend is inductor, "
    "and look for graph breaks (TORCH_LOGS=graph_breaks)."
)
_WHOLE_PASS = re.compile(r"^\W*(?:forward|backward)\W*$|\.forward$|^CompiledFunction", re.I)

# By the names of kernels. The family with the most time gives the action.
_FUSIONS = {
    r"softmax": "Use fused attention (scaled_dot_product_attention) or a fused loss, which never "
    "write the scores out.",
    r"nchwToNhwc|nhwcToNchw|batched_transpose|transpose_[NC]": "Keep the model and its input in "
    "torch.channels_last, which needs no transposes.",
    r"embedding|permute_pooled": "For the embeddings, use narrower tables or fewer bits, and "
    "spread the busiest tables over more ranks.",
    r"multi_tensor_apply|adam": "Use the fused optimizer (fused=True), and a larger batch a step.",
    r"^triton_": "torch.compile has fused these already, so move fewer bytes: keep activations in "
    "16 bits.",
    r"^(?!triton_).*(?:elementwise|norm|^bn_|reduce_kernel|CatArray)": _COMPILE,
}
_WHY_LATE = {
    "math": "Check that GPU's clocks and temperature, and whether it gets longer batches.",
    "memory": "Check that GPU's clocks, and whether it gets more of the work.",
    "recompute": "Check that GPU's clocks, and whether it gets longer batches.",
    "copies": "Check that GPU's PCIe link and NUMA node.",
    "data": "Check that rank's loader workers and its shard of the data.",
    "host": "Look for work that only that rank does, such as logging, and for a busy CPU there.",
}
_TO_OVERLAP = {
    "all_reduce": "overlap it with the backward pass, or accumulate gradients under no_sync()",
    "all_gather": "prefetch it behind the layer before, or shard within a node only (HSDP)",
    "reduce_scatter": "overlap it with the backward pass, or shard within a node only (HSDP)",
    "all_to_all": "overlap it with another micro-batch, or keep its group within a node",
}


class Advice(NamedTuple):
    evidence: str
    action: str


def advice_on(cause: str, profile: Profile, hardware: Hardware) -> Advice:
    if not profile.can_tell(cause):
        return _untold(cause, profile)
    share = profile.shares[cause]
    if not (share := max(share, profile.of_steps(cause, share))):
        return Advice("The trace shows none.", _NOTHING)
    advice = _ADVISERS[cause](profile, hardware)
    return advice if share >= _NOTICEABLE else advice._replace(action=_NOTHING)


def is_blocked(profile: Profile) -> bool:
    """Whether, for most of `host`, the CPU was in a long wait for a GPU that shows no work."""
    hosts = [one.host for one in profile.summaries]
    half_ms = profile.shares["host"] * profile.total_ms / 2
    calls = _summed(host.calls for host in hosts)
    waited_ms = sum(one.ms for one in calls if SYNCHRONIZATION.search(one.name))
    return waited_ms > half_ms > sum(host.short_gaps_ms for host in hosts)


def operation_name(one: Collective) -> str:
    name = {"other": "unnamed collective", UNTOLD: "send/receive or all-to-all"}.get(one.operation)
    return name or one.operation


def _untold(cause: str, profile: Profile) -> Advice:
    with_cpu = "Record the trace with ProfilerActivity.CPU too."
    has_operators = all(one.has_operators for one in profile.summaries)
    if cause == "straggler":
        why = "No collective could be paired across these ranks"
        why = why if profile.ranks[1:] else "One rank shows no straggler"
        return Advice(f"{why}: waits for late ranks count as network.", "Trace more ranks.")
    if cause == "data":
        mark = 'Put the wait for a batch inside record_function("gpuledger.data").'
        evidence = "The trace marks no data loader: any wait for one counts as host."
        return Advice(evidence, mark if has_operators else with_cpu)
    if cause == "pipeline":
        evidence = "SendRecv kernels may be a pipeline's or an all-to-all's: they count as network."
        return Advice(evidence, with_cpu)
    where = "inside a compiled backward pass or a graph" if has_operators else "without operators"
    return Advice(
        f"Recomputation does not show {where}: it counts as math and memory.",
        "Profile once in eager mode." if has_operators else with_cpu,
    )


def _math(profile: Profile, hardware: Hardware) -> Advice:
    products, all_ms = hardware.products, sum(one.ms for one in hardware.products)
    shaped = [one for one in products if one.tflops]
    shaped_ms, said = sum(one.ms for one in shaped), []
    if shaped:
        tflops = sum((one.tflops or 0) * one.ms for one in shaped) / shaped_ms
        which = "Multiplications" if shaped_ms > 0.9 * all_ms else "Those with shapes"
        said.append(f"{which} run at {quantity(round(tflops, 1))} TFLOP/s.")
    lost_ms: dict[str | None, float] = defaultdict(float)
    for one in products:
        lost_ms[one.problem] += one.lost_ms
    problem = max(lost_ms, key=lost_ms.__getitem__, default=None)
    if problem is None or lost_ms[problem] < _NOTICEABLE * profile.total_ms:
        if not shaped:
            return Advice(
                "The trace has no shapes for them, so their speed is not known.", _NOTHING
            )
        return Advice(" ".join(said), _NOTHING)
    own = [one for one in products if one.problem == problem]
    part = f"{percent(sum(one.ms for one in own) / all_ms)} of the math"
    if problem == "unaligned":
        # With even sizes, it is a slice of a tensor that starts or strides unevenly.
        odd = (one for one in own if any(int(n) % 4 for n in re.findall(r"\d+", one.shape or "")))
        worst = next(odd, None)
        example = f", such as {worst.operator} {worst.shape}" if worst else ""
        if worst and worst.share_of_peak:
            example += f" at {percent(worst.share_of_peak)} of peak"
        said.append(f"{part} is unaligned, and misses the fast tensor-core kernels{example}.")
        if wide_ms := sum(one.ms for one in products if one.problem in ("fp32", "tf32")):
            said.append(f"Another {percent(wide_ms / all_ms)} is in FP32 or TF32.")
        action = "Pad sizes to multiples of 8 (16 in FP8), and multiply whole tensors, not slices."
        return Advice(" ".join(said), action)
    peaks = hardware.gpu.peak_tflops if hardware.gpu else {"bf16": 0, "tf32": 0}
    action = f"Run it in {'bfloat16' if 'bf16' in peaks else 'float16'} with torch.autocast"
    if problem == "tf32":
        said.append(f"{part} is in TF32, at half the speed of 16 bits.")
    else:
        is_amd = hardware.gpu and hardware.gpu.vendor == "AMD"
        said.append(f"{part} is in FP32{'' if is_amd else ', which misses the tensor cores'}.")
        action += ', or set torch.set_float32_matmul_precision("high")' * ("tf32" in peaks)
    return Advice(" ".join(said), f"{action}.")


def _memory(profile: Profile, _: Hardware) -> Advice:
    kernels = _summed(one.memory_kernels for one in profile.summaries)
    by_family = {
        action: sum(one.ms for one in kernels if re.search(pattern, one.name, re.I))
        for pattern, action in _FUSIONS.items()
    }
    first, *others = sorted(by_family, key=lambda action: -by_family[action])
    actions = [first, *(one for one in others[:1] if by_family[one] > by_family[first] / 5)]
    action = " ".join(actions) if by_family[first] else _COMPILE
    if any(one.has_compiled_backward for one in profile.summaries):
        action = action.replace(_COMPILE, _UNFUSED)
    longest = _named(kernels[:3], profile)
    return Advice(f"Of the kernels that do no matrix math, the longest are {longest}.", action)


def _recompute(profile: Profile, _: Hardware) -> Advice:
    shares = profile.shares
    part = shares["recompute"] / (shares["recompute"] + shares["math"] + shares["memory"])
    return Advice(
        f"{percent(part)} of the computing is forward work done again, for activation "
        "checkpointing.",
        "If memory allows, checkpoint fewer layers, or only their cheap operators (selective "
        "checkpointing).",
    )


def _network(profile: Profile, hardware: Hardware) -> Advice:
    worst = next((one for one in hardware.collectives if one.operation != "other"), None)
    if worst is None or worst.exposed_ms < hardware.collectives[0].exposed_ms / 2:
        evidence = "The trace does not say which collectives these are."
        return Advice(evidence, "Overlap them with computing, or raise the batch on each GPU.")
    name = operation_name(worst)
    has_members = worst.group_size and worst.operation not in POINT_TO_POINT
    over = f" over {worst.group_size} ranks" if has_members else ""
    size = f" of {size_text(worst.mean_bytes)}" if worst.mean_bytes else ""
    evidence = f"{name}{over} is exposed for {percent(worst.exposed_ms / profile.total_ms)} of the "
    calls = (
        f"{counted(round(worst.per_step or 0), 'call')} a step"
        if (worst.per_step or 0) >= 0.95
        else counted(max(round(worst.count / len(profile.ranks)), 1), "call")
    )
    evidence += f"time: {calls}{size}"
    evidence += f", at {quantity(round(worst.bus_gb_s, 1))} GB/s" if worst.bus_gb_s else ""
    if worst.share_of_link:
        evidence += f", {percent(worst.share_of_link)} of its link"
    overlap = _TO_OVERLAP.get(worst.operation, "overlap it with computing")
    if worst.link == "node":
        overlap = re.sub(", or .* within a node.*", "", overlap)
    is_tensor = re.search(r"tensor|\btp\b|_tp$", worst.group, re.I)
    if is_tensor or not any(one.has_backward for one in profile.summaries):
        overlap = "overlap it with the multiplications, or split the model over fewer GPUs"
    mean_us = 1000 * worst.transfer_ms / worst.count
    is_small = worst.mean_bytes < _SMALL_MESSAGE_BYTES if worst.mean_bytes else mean_us < 300
    if is_small and worst.count > 20 * len(profile.ranks) * (profile.steps_in_span or 1):
        action = f"These calls are many and short: join them into fewer (buckets), and {overlap}."
    elif worst.share_of_link is None or is_small:  # a small message fills no link
        action = f"{overlap[0].upper()}{overlap[1:]}."
    elif worst.share_of_link >= _FULL_LINK:
        action = f"The link is well used, so send less or hide it: {overlap}."
    else:
        rest = (
            "" if len(profile.ranks) >= profile.gpus else ", or waits for a rank that is not traced"
        )
        action = (
            f"It runs far below its link{rest}. Check the link with nccl-tests, and which path it "
            f"takes with NCCL_DEBUG=INFO; then {overlap}."
        )
    return Advice(f"{evidence}.", action)


def _straggler(profile: Profile, _: Hardware) -> Advice:
    if not (late := profile.late_ranks):
        return Advice(
            "Ranks wait for one another in turn, and none is always the last.",
            "Even out the ranks' work (batches of like length), and run Python's garbage "
            "collection at the same step on all.",
        )
    excess_ms = profile.excess_ms(late[0])
    why = max(_WHY_LATE, key=excess_ms.__getitem__)
    return Advice(
        f"The others wait for {_ranks(late)}. {late[0].label.capitalize()} spends "
        f"{_each_step(excess_ms[why], profile)} more on {why} than they do.",
        _WHY_LATE[why],
    )


def _pipeline(profile: Profile, _: Hardware) -> Advice:
    by_wait = sorted(profile.ranks, key=lambda rank: rank.share("pipeline"))
    least, most = (rank.share("pipeline") for rank in (by_wait[0], by_wait[-1]))
    action = "Use more micro-batches a step, or interleave the stages."
    if most - least < 0.1:
        return Advice(f"A stage waits for the others {percent(most)} of its time.", action)
    return Advice(
        f"Stages wait for {percent(least)} ({by_wait[0].label}) to {percent(most)} "
        f"({by_wait[-1].label}) of their time.",
        f"Move layers off the stage of {by_wait[0].label}, which waits least. {action}",
    )


def _copies(profile: Profile, _: Hardware) -> Advice:
    copies = _summed(one.copies for one in profile.summaries)
    name = copies[0].name
    if "Pageable" in name and "HtoD" in name:
        action = "Pin the batches (pin_memory=True), and copy them with non_blocking=True."
    elif "HtoD" in name:
        action = "Copy the next batch on another stream while this one runs, or copy fewer bytes."
    elif "DtoH" in name:
        action = "Keep results on the GPU: call .item() and .cpu() less often."
    else:
        action = "Drop needless .clone() and .contiguous(). In DDP, set gradient_as_bucket_view."
    often = _often(copies[0].count, profile, "call")
    taken = _each_step(copies[0].ms / len(profile.ranks), profile)
    return Advice(
        f"The longest is {name}: {often}, for {taken}.",
        action,
    )


def _data(profile: Profile, _: Hardware) -> Advice:
    worst = max(profile.ranks, key=lambda rank: rank.cause_ms["data"])
    mean_ms = sum(rank.cause_ms["data"] for rank in profile.ranks) / len(profile.ranks)
    step_ms = profile.cause_step_ms("data")
    waited = f"{milliseconds(step_ms)} a step" if step_ms else milliseconds(mean_ms)
    evidence = f"A GPU waits {waited} for its batch"
    evidence += f", and {worst.label} longest" * (worst.cause_ms["data"] > 1.5 * mean_ms)
    return Advice(
        f"{evidence}.",
        "Give the loader more workers and CPUs (num_workers, prefetch_factor), or prepare the data "
        "beforehand on a local disk.",
    )


def _host(profile: Profile, _: Hardware) -> Advice:
    ranks, hosts = profile.summaries, [one.host for one in profile.summaries]
    idle_ms = sum(one.state_ms["host"] for one in ranks)
    if (outside_ms := profile.outside_ms["host"]) > idle_ms:
        return Advice(
            f"The GPU waits {milliseconds(outside_ms / len(ranks))} before the profiled steps' "
            "first kernel or after their last.",
            "Prepare the next input while the GPU works. Profile more steps to see whether the "
            "wait comes back.",
        )
    short_ms = sum(host.short_gaps_ms for host in hosts)
    longest_ms = max(host.longest_gap_ms for host in hosts)
    calls = [one for one in _summed(h.calls for h in hosts)[:1] if one.ms > idle_ms / 3]
    operators = [one for one in _summed(h.operators for h in hosts) if one.ms > idle_ms / 5]
    operators = [one for one in operators if not one.name.startswith("autograd::")]  # wrappers
    # Of two that cover nearly the same time, the shorter lies inside the other and says more.
    following = [*(one.ms for one in operators[1:]), 0]
    inner = [one for one, ms in zip(operators, following, strict=False) if ms < 0.85 * one.ms]
    places = [f"{one.name} ({percent(min(one.ms / idle_ms, 1))})" for one in [*calls, *inner][:3]]
    during = f" The CPU was then in {listing(places, 3)}." if places else ""
    if is_blocked(profile):
        return Advice(
            f"The longest gap is {milliseconds(longest_ms)}. The CPU was itself waiting for the "
            f"GPU{f', in {places[0]}' if places else ''}.",
            "The GPU may have run work that the trace lacks: another process's, or what was "
            "launched before the profiler started. Profile more steps, after a warm-up.",
        )
    if short_ms < idle_ms / 2:
        if longest_ms > 0.6 * idle_ms / len(ranks) and len(profile.steps) != 2:
            return Advice(
                f"Most of it is one gap, of {milliseconds(longest_ms)}.{during}",
                "One gap may be the profiler's start or a compilation: profile more steps. If it "
                "comes back, take that work off the GPU's path.",
            )
        action = "Take that work off the GPU's path, or do it less often."
        if calls and re.search("Malloc|Free", calls[0].name):
            action = "The allocator is short of memory: free some, or set expandable_segments:True."
        elif not calls and (not inner or _WHOLE_PASS.search(inner[0].name)):
            action = (
                "Find that CPU work (with_stack=True shows it), and take it off the GPU's path."
            )
        part = percent(1 - short_ms / idle_ms)
        evidence = (
            f"The GPU waits for the CPU, and {part} of that is in gaps of over 1 ms, the longest "
            f"{milliseconds(longest_ms)}."
        )
        return Advice(evidence + during, action)
    usual_us = median(one.median_kernel_us or 0 for one in ranks)
    kernels = _often(sum(one.kernels for one in ranks), profile, "kernel")
    evidence = f"It launches {kernels}, half of them under {usual_us:,.0f} µs, and "
    evidence += f"{percent(short_ms / idle_ms)} of the idle time is in gaps under 1 ms."
    fewer = "Launch fewer, larger kernels" if usual_us < _SMALL_KERNEL_US else "Launch them sooner"
    action = f'{fewer}: use CUDA graphs (torch.compile(mode="reduce-overhead")) or a larger batch.'
    if any(host.graph_launches for host in hosts):
        action = f"{fewer}: bring the rest of the step into its graphs, or use a larger batch."
    waits = sum(host.synchronizations for host in hosts)
    if waits > 3 * len(ranks) * (profile.steps_in_span or 2):
        action += (
            f" The CPU also stops for the GPU {_often(waits, profile, 'time')}, as .item() does."
        )
    return Advice(evidence + during, action)


_ADVISERS: dict[str, Callable[[Profile, Hardware], Advice]] = dict(
    zip(
        CAUSES,
        (_math, _memory, _recompute, _network, _straggler, _pipeline, _copies, _data, _host),
        strict=True,
    )
)


def milliseconds(ms: float) -> str:
    return quantity(round(ms, 1) if ms >= 1 else ms, "ms")


def size_text(size_bytes: float) -> str:
    unit, scale = next(
        pair for pair in (("MB", 1e6), ("kB", 1e3), ("B", 0)) if size_bytes >= pair[1]
    )
    return quantity(round(size_bytes / (scale or 1), 1), unit)


def _each_step(ms: float, profile: Profile) -> str:
    """Of one rank's time."""
    steps = profile.steps_in_span
    return f"{milliseconds(ms / steps)} a step" if steps else milliseconds(ms)


def _often(count: int, profile: Profile, noun: str) -> str:
    """`count` is of all ranks."""
    steps = profile.steps_in_span
    each = count / len(profile.ranks)
    if steps and each / steps >= 0.95:
        return f"{counted(round(each / steps), noun)} a step"
    return counted(max(round(each), 1), noun)


def _summed(lists: Iterable[Sequence[Total]]) -> list[Total]:
    totals: dict[str, Total] = {}
    for one in (one for own in lists for one in own):
        total = totals.setdefault(one.name, Total(one.name, 0, 0))
        total.count, total.ms = total.count + one.count, total.ms + one.ms
    return sorted(totals.values(), key=lambda total: -total.ms)


def _named(totals: Sequence[Total], profile: Profile) -> str:
    return listing([f"{one.name} ({percent(one.ms / profile.total_ms, 1)})" for one in totals], 3)


def _ranks(ranks: Sequence[Rank]) -> str:
    numbers = [rank.label.removeprefix("rank ") for rank in ranks]
    return f"rank{'s' * (len(ranks) > 1)} {listing(numbers, 8)}"
