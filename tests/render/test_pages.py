import re
from dataclasses import replace

from gpuledger.ledger.job_document import job_document
from gpuledger.ledger.report_document import report_document
from gpuledger.ledger.results import LINES, RATIOS, Group
from gpuledger.render.html import page


def report_page(report):
    return page(report_document(report))


def test_the_report_page_is_whole_and_self_contained(compared):
    html = report_page(compared)
    assert "<h1>Of 10,000 GPU-hours ($25,000), jobs held 80%" in html
    assert re.findall("<h2>(.*?)</h2>", html) == [
        "Over time",
        "Where the time went",
        "Beside another period",
        "By team",
        "The costliest jobs",
        "What to connect",
        "Terms",
    ]
    assert html.count('class="marks"') == 4
    assert ">$4,500</text>" in html
    assert ">Tue 03 Mar</text>" in html
    assert re.findall(r'<script|@import|url\(|src=|href="(?!data:|#)', html) == []


def test_an_option_is_one_box_that_no_line_breaks(report):
    html = report_page(replace(report, warnings=["Run `import --covers <a>`."]))
    assert "<code>import <span>--covers</span> &lt;a&gt;</code>" in html


def test_names_stay_text(report, figures):
    name = "<b onclick='x'>{{ 1 }}\x1b"
    groups = [Group({"user": name}, figures())]
    html = report_page(replace(report, by=("user",), groups=groups, warnings=[name]))
    assert html.count("&lt;b onclick=&#39;x&#39;&gt;{{ 1 }}\\x1b") == 2
    assert "<b onclick" not in html


def test_nothing_known_draws_no_chart(report, figures):
    total = figures(hours=dict.fromkeys(LINES), ratios=dict.fromkeys(RATIOS), evidence=None)
    html = report_page(replace(report, total=total, timeline=[]))
    assert "The GPU time here is unknown." in html
    assert "<svg" not in html


def test_the_job_page(job):
    html = page(job_document(job))
    for words in ("Job 100_3: sft", "It held 80.00 GPU-hours", "512 W", "A note on the job."):
        assert words in html
