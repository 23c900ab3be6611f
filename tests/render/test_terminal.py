import io
from dataclasses import replace

import pytest
from rich.console import Console

from gpuledger.ledger.results import LINES, RATIOS, Group
from gpuledger.render import terminal
from gpuledger.render.document import Document, Row, Table


def row(text, name):
    """The words after a line's name in the tree."""
    (line,) = (line for line in text.splitlines() if f"─ {name}" in line)
    return line.split(name)[1].replace("█", "").replace("▏", "").split()


def test_a_brief_report_keeps_the_groups_and_says_how_far_to_trust_its_ratios(drawn, report):
    text = drawn(replace(report, brief=True))
    assert row(text, "idle") == ["1,800", "18.0%", "$4,500"]
    assert all(group.key["team"] in text for group in report.groups if group.key["team"])
    assert "occupancy 80% · activity 75% (" in text
    assert "34–55%" not in text and "dcgm-exporter on n7" not in text


def test_a_full_report(drawn, report):
    text = drawn(replace(report, generated=True))
    assert len(text.splitlines()) <= 40
    assert max(map(len, text.splitlines())) <= 80
    assert "Of 10,000 GPU-hours ($25,000), jobs held 80% and about 24% did model math." in text
    assert row(text, "idle") == ["1,800", "18.0%", "$4,500"]
    for words in ("made up", "34–55%", "an estimate", "$8.33 on H100", "dcgm-exporter on n7"):
        assert words in text
    assert "A note on the data" not in text


def test_full_coverage_is_no_estimate(drawn, report, figures):
    total = figures(ratios={"coverage": 1, "mfu_coverage": 1})
    assert "an estimate" not in drawn(replace(report, total=total))


def test_what_was_not_measured_is_not_zero(drawn, report, figures):
    hours = dict.fromkeys(LINES[6:], 0) | dict.fromkeys(LINES[:5])
    total = figures(
        rate=None,
        hours=hours | {"allocated": 657 / 3600, "unmeasured": 657 / 3600},
        ratios=dict.fromkeys(RATIOS) | {"coverage": 0},
        evidence=None,
    )
    text = drawn(replace(report, total=total, groups=[], effective_hour_cost={}))
    assert "Jobs held 0.1825 GPU-hours." in text
    assert row(text, "unallocated") == ["unknown"]
    assert row(text, "idle") == row(text, "effective") == ["–"]
    assert "$" not in text


def test_nothing_known_still_draws(drawn, report, figures):
    total = figures(hours=dict.fromkeys(LINES), ratios=dict.fromkeys(RATIOS), evidence=None)
    assert "The GPU time here is unknown." in drawn(replace(report, total=total))


@pytest.mark.parametrize("width", [30, 80])
def test_large_numbers_and_long_names_are_whole(drawn, report, figures, width):
    total = figures(87_600)
    big = replace(report, total=total, groups=[Group({"team": "x" * 70}, total)])
    text = drawn(big, width=width)
    assert text.count("$2,190,000,000") == 3
    assert "x" * 70 in text


def test_names_stay_text(drawn, report, figures):
    groups = [Group({"team": "[red]:zap:\x1b[2J\n"}, figures())]
    assert "[red]:zap:\\x1b[2J\\n" in drawn(replace(report, groups=groups))


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_stream_that_is_not_utf8(drawn, report, job, figures, encoding):
    groups = [Group({"team": "研"}, figures())]
    text = drawn(replace(report, currency="EUR", groups=groups), encoding)
    assert all(words in text for words in ("`- allocated", "EUR 25,000", "\\u7814"))
    assert drawn(job, encoding).isascii()


def test_a_long_list_says_how_many_more(drawn, report):
    assert "and 18 more" in drawn(replace(report, groups=report.groups * 5))


def test_a_comparison_gives_hours_money_and_shares(drawn, compared):
    text = drawn(compared)
    words = " ".join(text.split())
    assert "idle 1,800 6,000 -4,200 18.0% 30.0% -12.0" in words
    assert "idle $4,500 $15,000 -$10,500" in words
    assert "retired 0 -8,000 $0 -$20,000 $0 -$4,500" in words
    assert "The periods differ in length" in words
    assert "Activity 75.0% 58.0% +17.0" in words


def test_a_job(drawn, job):
    text = " ".join(drawn(job).split())
    assert "COMPLETED 2026-03-02 01:05:00 n[1-2] 5 min 1 h 30 min 2" in text
    assert "n1 #0 40.00 75% 90% 30% 512 W 40.0 GiB" in text
    assert "*75% 90% *30% unknown unknown * Partly pooled" in text


@pytest.mark.parametrize(("pooled_gpu_hours", "marked"), [(0.25, False), (80, True)])
def test_pooling_is_marked_when_it_could_show(drawn, report, figures, pooled_gpu_hours, marked):
    groups = [Group({"team": "nlp"}, figures(pooled_gpu_hours=pooled_gpu_hours))]
    assert ("*75%" in drawn(replace(report, groups=groups))) == marked


def _shown(table, width):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    terminal.draw(Document("", lambda page: [table], dict, list), console)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.parametrize("if_wide", [None, "split", "list", "threes"])
@pytest.mark.parametrize(("texts", "figures"), [(1, 0), (2, 0), (1, 14), (3, 3), (7, 2)])
def test_no_table_is_wider_than_the_terminal_or_loses_a_word(width, if_wide, texts, figures):
    cells = [" ".join(f"text-{n}-{word}" for word in range(14)) for n in range(texts)]
    cells += [f"${n},000,000" for n in range(figures)]
    header = [f"column-{n}" for n in range(len(cells))]
    text = _shown(Table(header, [Row(cells)], text_columns=texts, if_wide=if_wide), width)
    assert max(map(len, text.splitlines())) <= width
    assert set(text.split()) == set(" ".join([*header, *cells]).split())


@pytest.mark.parametrize("width", [80, 100])
def test_attempts_on_a_clouds_nodes_fit_and_a_reason_names_its_wait(drawn, job, width):
    nodes = [f"ip-10-0-186-19{n}.ec2.internal" for n in range(4)]
    (first,) = job.attempts
    running = replace(first, state="RUNNING", nodes=nodes, gpus=32, pods=4, wait_reason="No quota.")
    text = drawn(replace(job, attempts=[running]), width=width)
    assert max(map(len, text.splitlines())) <= width
    assert all(words in text for words in (nodes[0], "2026-03-02 01:05:00", "32 in 4 pods"))
    assert "Why it waited to start (5 min): No quota." in text
