"""One job as a self-contained page."""

from collections.abc import Sequence

from gpuledger.ledger import job_document, lines, ratios
from gpuledger.ledger.results import JobReport
from gpuledger.render.charts.timeline import timeline
from gpuledger.render.charts.waterfall import waterfall
from gpuledger.render.pages import render_page
from gpuledger.render.sections import Section

_MOST_GPUS = 256


def render(report: JobReport, sections: Sequence[Section] = ()) -> str:
    figures = report.job.figures
    tree = lines.tree(figures, report.currency, lines.names(figures, held_only=True))
    return render_page(
        "job.html",
        report=report,
        sections=sections,
        title=job_document.title(report),
        headline=job_document.headline(report),
        facts=job_document.facts(report),
        key_figures=ratios.key_figures(figures, held_only=True),
        tree=tree,
        priced=lines.priced(figures),
        waterfall=waterfall(tree),
        timeline=timeline(report.timeline, report.timezone),
        attempts=job_document.attempt_table(report),
        gpus=job_document.gpu_table(report, _MOST_GPUS),
    )
