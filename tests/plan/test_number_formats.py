import pytest

from gpuledger.catalog.models import find_model
from gpuledger.plan.names import number_format
from gpuledger.plan.serve.replica import published_precision


@pytest.mark.parametrize(
    ("text", "name"),
    [
        *[("amp_bf16", "bf16"), ("bf16-mixed", "bf16"), ("16-mixed", "fp16"), ("FP8/BF16", "fp8")],
        *[("W4A16_AWQ", "int4"), ("GPTQ-Int8", "int8"), ("NVFP4", "fp4"), ("MXFP8", "mxfp8")],
        ("FP32", "fp32"),
    ],
)
def test_spellings(text, name):
    assert number_format(text) == name


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("Qwen/Qwen2.5-7B-Instruct-GPTQ-Int8", "int8"),
        ("Qwen/Qwen3-32B-AWQ", "int4"),
        ("nvidia/DeepSeek-R1-0528-FP4", "fp4"),
        ("deepseek-ai/DeepSeek-R1-0528", "fp8"),
        ("google/gemma-2-9b-it", "bf16"),
    ],
)
def test_a_checkpoints_name_gives_its_preset_and_precision(model, name):
    assert published_precision(model, find_model(model)) == name
