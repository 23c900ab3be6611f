import re
from dataclasses import replace

from gpuledger.ledger.results import LINES, RATIOS, Group
from gpuledger.ledger.show.job import page as job_page
from gpuledger.ledger.show.report import page


def test_the_report_page_is_whole_and_self_contained(compared):
    html = page.render(compared)
    assert "<h1>Of 10,000 GPU-hours ($25,000), jobs held 80%" in html
    assert re.findall("<h2>(.*?)</h2>", html) == [
        "Where the time went",
        "Over time",
        "Beside another period",
        "By team",
        "The costliest jobs",
        "What to connect",
        "Terms",
    ]
    assert html.count("<svg") == 4
    assert ">$4,500</text>" in html
    assert ">Tue 03 Mar</text>" in html
    assert re.findall(r'<script|@import|url\(|src=|href="(?!data:|#)', html) == []


def test_an_option_is_one_box_that_no_line_breaks(report):
    html = page.render(replace(report, warnings=["Run `import --covers <a>`."]))
    assert "<code>import <span>--covers</span> &lt;a&gt;</code>" in html


def test_names_stay_text(report, figures):
    name = "<b onclick='x'>{{ 1 }}\x1b"
    groups = [Group({"user": name}, figures())]
    html = page.render(replace(report, by=("user",), groups=groups, warnings=[name]))
    assert html.count("&lt;b onclick=&#39;x&#39;&gt;{{ 1 }}\\x1b") == 2
    assert "<b onclick" not in html


def test_nothing_known_draws_no_chart(report, figures):
    total = figures(hours=dict.fromkeys(LINES), ratios=dict.fromkeys(RATIOS), evidence=None)
    html = page.render(replace(report, total=total, timeline=[]))
    assert "The GPU time here is unknown." in html
    assert "<svg" not in html


def test_the_job_page(job):
    html = job_page.render(job)
    for words in ("Job 100_3: sft", "It held 80.00 GPU-hours", "512 W", "A note on the job."):
        assert words in html
