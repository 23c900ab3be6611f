import pynvml
import pytest

from gpuledger.errors import InputError
from gpuledger.sources.local_gpus import find_cards, visible_cards
from tests.sources.nvml.stand_in import Gpu, install, recorded


def cards_of(monkeypatch, *models):
    install([Gpu(recorded("train_1b"), model) for model in models], monkeypatch.setattr)
    return find_cards()


def test_readings_come_in_the_units_of_the_samples_table(monkeypatch):
    (card,) = cards_of(monkeypatch, "NVIDIA H200")
    assert "tensor_active" not in card.read()  # counters need two moments
    assert card.read() == {
        "utilization": 100,
        "sm_active": 0.9558,
        "tensor_active": 0.5568,
        "dram_active": 0.0918,
        "sm_clock_mhz": 345,
        "power_w": 203.6,
        "energy_j": 28725.011,
        "memory_used_mib": 48188,
        "temperature_c": 41,
        "throttle_reasons": 4,
        "ecc_errors": 0,
    }


@pytest.mark.parametrize(
    ("listed", "indices"),
    [("2", [2]), ("2, 0", [0, 2]), ("0,2,-1,1", [0, 2]), ("1,7,0", [1]), ("GPU-1a,0,", [0, 1])],
)
def test_cuda_visible_devices_chooses_as_cuda_does(monkeypatch, listed, indices):
    chosen = visible_cards(cards_of(monkeypatch, *"AAA"), {"CUDA_VISIBLE_DEVICES": listed})
    assert [card.index for card in chosen] == indices


@pytest.mark.parametrize(
    ("listed", "cause"),
    [("", "no GPU"), ("-1", "no GPU"), ("GPU-", "no GPU"), ("MIG-1", "MIG"), ("0", "several")],
)
def test_a_choice_that_is_empty_or_unclear_is_refused(monkeypatch, listed, cause):
    with pytest.raises(InputError, match=cause):
        visible_cards(cards_of(monkeypatch, *"AB"), {"CUDA_VISIBLE_DEVICES": listed})


def test_bus_order_settles_the_numbers_of_mixed_models(monkeypatch):
    environment = {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert [card.model for card in visible_cards(cards_of(monkeypatch, *"AB"), environment)] == [
        "B"
    ]


@pytest.mark.parametrize(
    ("code", "cause"), [(12, "no NVIDIA driver"), (9, "not loaded"), (4, "Permissions")]
)
def test_a_driver_that_does_not_open_is_explained(monkeypatch, code, cause):
    def refuse():
        raise pynvml.NVMLError(code)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    with pytest.raises(InputError, match=cause):
        find_cards()
