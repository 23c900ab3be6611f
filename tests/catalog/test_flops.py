import csv

import pytest

from gpuledger.catalog.flops import flops_per_token, recomputation_factor
from gpuledger.catalog.models import ModelShape, find_model

LLAMA = find_model("llama-3-8b")


def test_three_conventions_count_the_same_work_differently():
    counts = [flops_per_token(LLAMA, 8192, name) / 1e9 for name in ("full", "causal", "6n")]
    # The published figures round the model's 7.505e9 weights to 7.5e9.
    assert counts == pytest.approx([57.9, 51.4, 45.0], abs=0.08)


def test_palm_reaches_its_published_mfu():
    palm, tokens_per_flop = find_model("palm-540b"), 238_300 / (6144 * 275e12)
    assert round(flops_per_token(palm, 2048, "full") * tokens_per_flop, 3) == 0.462
    assert round(flops_per_token(palm, 2048, "6n") * tokens_per_flop, 3) == 0.457


def test_the_recorded_runs_did_the_flops_that_their_shapes_give(captured):
    with (captured / "h200-throttled/phases.csv").open() as file:
        runs = [row for row in csv.DictReader(file) if row["phase"].startswith("train")]
    assert len(runs) == 7
    for run in runs:
        names = ("layers", "hidden", "heads", "kv_heads", "ffn", "vocab")
        sizes = {name: int(run[name]) for name in names}
        shape = ModelShape(head_dim=sizes["hidden"] // sizes["heads"], **sizes)
        flops = flops_per_token(shape, int(run["seq"]), "full") * int(run["tokens"])
        assert flops == int(run["matmul_flops"]) + int(run["attention_flops"])


def test_recomputation():
    gpt3 = find_model("gpt-3-175b")
    assert recomputation_factor("none") == 1
    assert recomputation_factor("full") == pytest.approx(4 / 3)
    assert recomputation_factor("selective") is None
    # Narayanan et al. 2021, equation 3: 96 l h² (1 + s/6h + V/16lh) FLOPs a token.
    hardware = 96 * 96 * 12288**2 * (1 + 2048 / (6 * 12288) + 50257 / (16 * 96 * 12288))
    factor = recomputation_factor("full", gpt3, 2048)
    assert factor * flops_per_token(gpt3, 2048) == pytest.approx(hardware)
    # One more forward pass of the scores: 4 s h FLOPs a token and layer.
    extra = (recomputation_factor("selective", gpt3, 2048) - 1) * flops_per_token(gpt3, 2048)
    assert extra == pytest.approx(4 * 2048 * 12288 * 96)


def test_unknown_names_are_refused():
    with pytest.raises(ValueError, match="full, causal, 6n"):
        flops_per_token(LLAMA, 8192, "half")
    with pytest.raises(ValueError, match="none, selective, full"):
        recomputation_factor("some")
