"""The error of `plan train` on each source of measured runs, left out of the fit in turn.

pip install --no-deps llm-analysis==0.2.2 fire termcolor    (its own pins are long out of date)
python -m benchmarks.plan_train training_runs.csv
"""

import logging
import sys
from pathlib import Path

import numpy as np

from gpuledger.plan.train.step import fitted
from scripts import fit_training


def always_40_percent(data):
    return 0.4 * data.runs.peak / data.runs.model_flops


def llm_analysis_at_peak(run):
    """Tokens/s a GPU. It has no FP8 or context parallelism, and gets memory enough for all."""
    from llm_analysis import analysis, config

    work, cluster, layout = run
    shape = work.shape
    model = config.ModelConfig(
        "model",
        shape.layers,
        shape.heads,
        shape.hidden,
        shape.vocab,
        max_seq_len=work.seq,
        num_key_value_heads=shape.kv_heads,
        # It counts two matrices in an MLP.
        expansion_ratio=shape.ffn * (1.5 if shape.gated else 1) / shape.hidden,
        moe_num_experts=shape.experts,
        moe_top_k=shape.experts_per_token,
    )
    peak = cluster.peak_tflops(cluster.usual_precision)
    gpu = config.GPUConfig("gpu", 1e6, cluster.bandwidth_gb_s, cluster.link_gb_s, 8e-6, peak)
    dp = cluster.gpus // (layout.tp * layout.pp)
    split = config.ParallelismConfig(layout.tp, layout.pp, dp)
    kinds = analysis.ActivationRecomputation
    summary = analysis.LLMAnalysis(model, gpu, parallelism_config=split).training(
        batch_size_per_gpu=layout.micro_batch,
        gradient_accumulation_steps=1,
        seq_len=work.seq,
        activation_recomputation={"none": kinds.NONE, "full": kinds.FULL}.get(
            layout.recompute, kinds.SELECTIVE
        ),
        ds_zero=analysis.DSZeRO(layout.zero),
    )
    return dp * layout.micro_batch * work.seq / summary["latency_per_iter"] / cluster.gpus


def llm_analysis(data):
    """At the 50% efficiency that its authors suggest, and at the other sources' own."""
    logging.disable()
    at_peak = np.array([llm_analysis_at_peak(case.run) for case in data.cases])
    reached = {
        source: np.nanmedian((data.speed / at_peak)[data.sources == source])
        for source in set(data.sources)
    }
    others = [np.median([v for s, v in reached.items() if s != own]) for own in data.sources]
    return {"llm-analysis, at 50%": at_peak / 2, "llm-analysis, fitted": at_peak * others}


def median_errors(data, predicted, measured):
    errors = np.abs(predicted / measured - 1)
    known = ~np.isnan(errors)
    return {
        source: np.median(errors[known & (data.sources == source)])
        for source in dict.fromkeys(data.sources[known])
    }


def show(title, data, measured, predictions):
    known = ~np.isnan(measured)
    heads = [
        f"{source} ({(known & (data.sources == source)).sum()})"
        for source in dict.fromkeys(data.sources[known])
    ]
    print(f"\n{title:24}", *(f"{head:>18}" for head in heads), "    mean  within 10%")
    for name, predicted in predictions.items():
        errors = list(median_errors(data, predicted, measured).values())
        near = np.mean(np.abs(predicted / measured - 1)[known] <= 0.1)
        print(f"{name:24}", *(f"{e:18.1%}" for e in errors), f"{np.mean(errors):8.1%}{near:12.0%}")


def main(path):
    data = fit_training.load(path)
    speeds, peaks = fit_training.left_out(data)
    ours = {"left out": speeds, "shipped": fit_training.speed(data.runs, fitted())}
    others = {"always 40% MFU": always_40_percent(data), **llm_analysis(data)}
    show("median error, tokens/s", data, data.speed, ours | others)
    plain = (data.runs.experts == 1) & (data.runs.peak == data.runs.peak_16_bit)
    show("dense 16-bit runs alone", data, np.where(plain, data.speed, np.nan), ours | others)
    ours = {"left out": peaks, "shipped": fit_training.memory_gib(data.runs, fitted())}
    show("median error, memory", data, data.memory_gib, ours)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
