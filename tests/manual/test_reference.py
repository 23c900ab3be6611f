import pytest

from scripts.reference import NAMES, path_of, text_of


@pytest.mark.parametrize("name", NAMES)
def test_a_reference_page_is_what_the_code_gives(name):
    renew = f"python -m scripts.reference {name}"
    assert path_of(name).read_text(encoding="utf-8") == text_of(name), f"To renew it: {renew}"
