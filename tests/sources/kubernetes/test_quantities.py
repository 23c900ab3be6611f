"""Quantities, against the official client's own reader."""

import pytest
from kubernetes.utils.quantity import parse_quantity

from gpuledger.parsing.kubernetes import quantity

NUMBERS = ["0", "2", "+2", "1.5", ".5", "5.", "007"]
SUFFIXES = ["", *"numkMGTPE", *(f"{prefix}i" for prefix in "KMGTPE"), "e3", "E3", "e-3", "e+12"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_spelling_of_the_grammar_is_read(suffix):
    for text in (number + suffix for number in NUMBERS):
        assert quantity(text) == float(parse_quantity(text)), text


def test_a_quantity_is_capped_at_64_bits():
    assert quantity("9Ei") == quantity("1e99") == float(2**63 - 1)


@pytest.mark.parametrize("text", ["", ".", "Ti", "-1", "2K", "2ki", "2TiB", "1e3M", "1 k", "nan"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        quantity(text)
