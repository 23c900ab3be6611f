"""An answer as one self-contained page."""

from gpuledger.render.answer import Answer
from gpuledger.render.charts.curves import colour, curves
from gpuledger.render.pages import render_page


def render(answer: Answer) -> str:
    return render_page("answer.html", answer=answer, curves=curves, colour=colour)
