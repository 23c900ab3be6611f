import subprocess
import sys

import pytest

from gpuledger.catalog import Catalog, Gpu
from gpuledger.catalog.gpus import FIGURES

CATALOG = Catalog()
NAMES = {
    "NVIDIA H100 80GB HBM3": "H100 SXM",
    "NVIDIA-H100-80GB-HBM3-SHARED": "H100 SXM",
    "h100_80gb_hbm3": "H100 SXM",
    "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb": "A100 SXM 40GB",
    "nvidia_a100-sxm4-80gb": "A100 SXM 80GB",
    "NVIDIA A100 80GB PCIe": "A100 PCIe 80GB",
    "a100_80gb": "A100 80GB",
    "nvidia_a100_3g.20gb": "A100",
    "Tesla V100-PCIE-32GB": "V100 PCIe 32GB",
    "V100M16": "V100 16GB",
    "NVIDIA H200": "H200 SXM",
    "NVIDIA H200 NVL": "H200 NVL",
    "NVIDIA H20": "H20",
    "h20": "H20",
    "NVIDIA H20-3e": "H20-3e",
    "NVIDIA-GeForce-RTX-4090": "RTX 4090",
    "rtx3090": "RTX 3090",
    "mi250": "MI250",
    "NVIDIA GH200 480GB": "GH200 96GB",
    "b200": "B200",
    "gb200": "GB200",
    "l4": "L4",
    "l40": "L40",
    "NVIDIA L40S": "L40S",
    "a10": "A10",
    "a10g": "A10G",
    "a6000": "RTX A6000",
    "AMD_Instinct_MI300X_OAM": "MI300X",
    "Aldebaran/MI200 [Instinct MI210]": "MI210",
    "AMD Instinct MI250X / MI250": "MI250X/MI250",
    "mi300a": "MI300A",
    "AMD Instinct MI350 X": "MI350X",
    "nvidia-h100-mega-80gb": "H100 SXM",
    "nvidia h100 80gb hbm3": "H100 SXM",
    "nvidia-tesla-p100": "P100",
    "a5000": "RTX A5000",
    "NVIDIA-RTX-A4000": "RTX A4000",
    "rtx6000ada": "RTX 6000 Ada",
    "NVIDIA-RTX-6000-Ada-Generation": "RTX 6000 Ada",
    "rtx_pro_6000_blackwell": "RTX PRO 6000",
    "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition-MIG-1g.24gb": "RTX PRO 6000 Server",
    "rtx5090": "RTX 5090",
    "l20": "L20",
}


@pytest.mark.parametrize(("text", "name"), NAMES.items())
def test_spellings(text, name):
    assert CATALOG.find(text).name == name


@pytest.mark.parametrize(
    "text",
    [
        "",
        "gpu",
        "1g.5gb",
        "A1000",
        "h2",
        "RTX 4090 D",
        "H100 96GB",
        "A100 + H100",
        "T400",
        "RTX 6000",
    ],
)
def test_an_unknown_gpu_is_never_taken_for_another(text):
    assert CATALOG.find(text) is None


def test_a_family_holds_what_its_variants_agree_on():
    gpu = CATALOG.find("a100")
    assert (gpu.peak_tflops["bf16"], gpu.power_w, gpu.memory_gb) == (312, None, None)
    assert not gpu.assumed


def test_a_bare_h100_is_marked_as_assumed():
    gpu = CATALOG.find("h100")
    assert (gpu.name, gpu.peak_tflops["bf16"], gpu.tensor_clock_mhz) == ("H100", 989.4, 1830)
    assert gpu.assumed
    assert CATALOG.find("h200").assumed
    assert not CATALOG.find("nvidia_h200").assumed


def test_an_mi250x_device_is_half_a_module():
    gpu = CATALOG.find("mi250x")
    assert (gpu.peak_tflops["bf16"], gpu.memory_gb) == (191.5, 64)


@pytest.mark.parametrize(
    ("name", "sms"),
    [
        ("RTX A4000", 48),
        ("RTX A5000", 64),
        ("RTX 6000 Ada", 142),
        ("RTX PRO 6000 Server", 188),
        ("RTX PRO 6000 Workstation", 188),
        ("RTX PRO 6000 Max-Q", 188),
        ("MI210", 104),
    ],
)
def test_a_peak_is_that_of_its_clock_at_1024_flops_a_cycle(name, sms):
    gpu = CATALOG.find(name)
    assert gpu.peak_tflops["bf16"] == pytest.approx(sms * 1024e-6 * gpu.tensor_clock_mhz, rel=1e-3)


def test_every_gpu_has_a_power_rating():
    assert [gpu.name for gpu in CATALOG if not gpu.power_w] == []


def test_every_gpu_is_found_by_its_names_and_every_figure_has_a_source():
    for gpu in CATALOG:
        assert all(CATALOG.find(name) is gpu for name in (gpu.name, *gpu.driver_names))
        stated = {*gpu.peak_tflops, *(key for key in FIGURES if getattr(gpu, key) is not None)}
        assert set(gpu.sources) == stated


def test_an_added_gpu_is_found():
    card = Gpu("X1", "X1", driver_names=("Acme X1 Turbo",))
    assert Catalog([card]).find("acme-x1-turbo") is card


def test_the_catalog_loads_no_heavy_library():
    heavy = "{'numpy', 'pyarrow', 'duckdb', 'pydantic'}"
    code = f"import sys, gpuledger.catalog; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
