"""A planner's answer, in the format asked for."""

from pathlib import Path

from gpuledger.cli.output import Views, show
from gpuledger.render import answer_terminal
from gpuledger.render.answer import Answer, as_json, as_rows


def show_answer(answer: Answer, format: str, output: Path | None) -> None:
    # Rows have no place for what is missing.
    warnings = answer.warnings + (answer.missing if format == "csv" else [])
    views = Views(answer_terminal.draw, as_json, as_rows, _render, footnotes=True)
    show(answer, views, format, output, warnings)


def _render(answer: Answer) -> str:
    from gpuledger.render import answer_page  # the chart library is slow to load

    return answer_page.render(answer)
