from pathlib import Path

import pytest

from tests.manual.walk import walk

ROOT = Path(__file__).parents[2]
PAGES = [
    path
    for path in sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
    if "\n```console\n" in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_a_page_shows_what_its_commands_print(path, tmp_path):
    renew = f"To renew it: python -m tests.manual.walk {path.relative_to(ROOT)}"
    for step in walk(path.read_text(encoding="utf-8"), tmp_path):
        assert step.ends_as_shown, "\n".join([step.command, *step.printed])
        assert step.shown == step.renewed(), f"{step.command}\n{renew}"
        assert step.prints_as_shown, "\n".join([step.command, *step.printed])


@pytest.mark.parametrize(
    ("shown", "fits", "renewed"),
    [
        ("a 1|b 2|c 3|d 4", True, "a 1|b 2|c 3|d 4"),
        ("...|b ...|...", True, "...|b ...|..."),
        ("a 1|b 2", False, "a 1|b 2|c 3|d 4"),
        ("a 9|...|d ...", False, "a 1|...|d ..."),
        ("...|b 2|c 9|...", False, "...|b 2|c 3|..."),
        ("a ... 4", False, "a 1|b 2|c 3|d 4"),
    ],
)
def test_only_the_gaps_may_differ(tmp_path, shown, fits, renewed):
    lines = ['```text title="f"', "a 1", "b 2", "```", '```text title="f (add)"', "c 3", "d 4"]
    lines += ["```", "```console", "$ cat f", *shown.split("|"), "$ false", "```"]
    read, failed = walk("\n".join(lines), tmp_path)

    assert (read.prints_as_shown, read.renewed()) == (fits, renewed.split("|"))
    assert (read.ends_as_shown, failed.ends_as_shown) == (True, False)
