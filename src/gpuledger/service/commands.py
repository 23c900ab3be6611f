"""The answers to commands that are given with --server, written out as they would be locally."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gpuledger.billing.budgets import model as budgets
from gpuledger.billing.budgets.document import document as budgets_document
from gpuledger.config import Config
from gpuledger.config.settings import overlaid, zone_of
from gpuledger.errors import InputError
from gpuledger.findings import reports
from gpuledger.ledger.book import Book, open_book
from gpuledger.ledger.job import jobs_of_id
from gpuledger.ledger.keys import parse_where, spellings
from gpuledger.ledger.question import Question
from gpuledger.ledger.report_document import report_document
from gpuledger.now.document import now_document
from gpuledger.render import forms
from gpuledger.render.document import Document
from gpuledger.review import asking, latest
from gpuledger.service import answers, mail, redaction
from gpuledger.service.errors import NoSuchJob, Refusal
from gpuledger.service.jobs import seen_job
from gpuledger.service.middleware import SignedIn
from gpuledger.service.now import seen_now
from gpuledger.service.scope import Answer, Scope
from gpuledger.service.viewer import Viewer
from gpuledger.service.views import view_of

router = APIRouter(prefix="/api/v1", include_in_schema=False)
_ANOTHER_RELEASE = "Install the release of gpuledger that the service runs."


class Asked(BaseModel):
    """The options of any command, as they were typed."""

    model_config = ConfigDict(extra="forbid", str_max_length=2000)

    format: Literal["table", "json", "csv", "html"]
    terminal: forms.Terminal | None = None  # None: it goes to a file
    timezone: str | None = None
    rate: str | None = None
    start: str | None = None
    end: str | None = None
    month: str | None = None
    by: list[str] = Field([], max_length=200)
    where: list[str] = Field([], max_length=1000)
    compare: str | None = None
    full: bool = False
    top: int | None = Field(None, ge=1)
    job_id: str = ""
    turn: mail.Switch | None = None

    @field_validator("terminal")
    @classmethod
    def _usable(cls, terminal: forms.Terminal) -> forms.Terminal:
        try:
            encoding = codecs.lookup(terminal.encoding).name
            "".encode(encoding)
        except LookupError:
            encoding = "ascii"
        return replace(terminal, width=min(max(terminal.width, 1), 10_000), encoding=encoding)


@dataclass
class Call:
    """One command of one viewer."""

    name: str
    asked: Asked
    viewer: Viewer
    request: Request

    @cached_property
    def config(self) -> Config:
        """The service's, with the command's --timezone and --rate."""
        return overlaid(self.request.app.state.cache.config, self.asked.timezone, self.asked.rate)

    @cached_property
    def scope(self) -> Scope:
        """Raises NoRecords if the store is empty."""
        state = self.request.app.state
        return Scope(state.cache, state.live, self.viewer, generated=state.generated)

    def question(self) -> Question:
        asked, where = self.asked, parse_where(self.asked.where)
        zone = zone_of(self.config)
        question = Question.parse(zone, asked.start, asked.end, asked.by, where, asked.month)
        for key, values in question.where.items():
            spellings(key, values)  # here, where anyone may be told of their own typo
        return question

    def of_store(
        self,
        question: Question,
        answer: Callable[[Book, Question, reports.View], Answer],
        *,
        of_job: bool = False,
    ) -> Answer:
        """`answer` gets the question and the view that are left to the viewer. It is kept."""

        def viewed(book: Book, question: Question) -> Answer:
            view = view_of(self.viewer.held_to(question.where))
            if self.asked.timezone is None and self.asked.rate is None:
                return answer(book, question, view)
            with open_book(book.store, self.config, zone_of(self.config)) as other:
                return answer(other, question, view)

        key = self.name, self.asked.model_dump_json(exclude={"terminal"})
        return self.scope.document(key, question, viewed, of_job=of_job)


def _report(call: Call) -> Document:
    question, compare = call.question(), call.asked.compare
    other = None if compare is None else question.compared(compare, zone_of(call.config))
    for one in filter(None, (question, other)):
        one.window(call.scope.extent)  # anyone may be told that theirs is empty

    def answer(book: Book, question: Question, view: reports.View) -> Document:
        answers.check_groups(book, question)
        compared = other and replace(other, where=question.where)
        report, parts = reports.report_as(
            book, question, compared, call.asked.format, view, full=call.asked.full
        )
        return report_document(replace(report, generated=call.scope.generated), parts)

    return call.of_store(question, answer)


def _latest_jobs(call: Call) -> Document:
    question = latest.of_user(call.question(), call.viewer.user)
    question.window(call.scope.extent)  # anyone may be told that theirs is empty

    def answer(book: Book, question: Question, _: reports.View) -> Document:
        held, most = call.viewer.held_to(question.where), latest.most_listed(call.asked.format)
        found = answers.list_jobs(book, question, held, "latest", 0, most)
        return latest.latest_document(found, question.where)

    return call.of_store(question, answer)


def _job(call: Call) -> Document:
    if not call.asked.job_id:
        return _latest_jobs(call)
    job_id, question, live = (
        asking.plain_id(call.asked.job_id),
        call.question(),
        call.request.app.state.live,
    )

    def answer(book: Book, question: Question, view: reports.View) -> asking.Answer:
        if live.has_scheduler and not jobs_of_id(book, job_id, question):
            raise NoSuchJob
        return asking.from_book(book, job_id, question, view)

    return seen_job(
        live,
        call.viewer,
        call.config,
        job_id,
        question,
        key=("command", call.asked.timezone, call.asked.rate),
        stored=lambda: call.of_store(question, answer, of_job=True),
        of_book=lambda book, question, held: answer(book, question, view_of(held)),
    ).document(call.config)


def _mail(call: Call) -> Document:
    words = mail.switch(call.config, call.viewer, call.asked.turn)
    return Document("Mail", lambda _: [words])


def _now(call: Call) -> Document:
    return now_document(seen_now(call.request.app.state.live, call.viewer, call.config))


def _findings(call: Call) -> Document:
    def answer(book: Book, question: Question, view: reports.View) -> Document:
        return reports.findings_as(book, question, call.asked.top, call.asked.format, view)

    (question := call.question()).window(call.scope.extent)
    return call.of_store(question, answer)


def _budgets(call: Call) -> Document:
    audience = redaction.audience_of(call.viewer)
    if audience and not audience.teams and not any(map(audience.has, call.config.budgets)):
        cure = "`gpuledger report` shows what your own jobs cost."
        raise Refusal(403, "a team's budgets are shown to its leads", cure)
    budgets.require_budgets(call.config)
    as_of_ms, month = budgets.asked_time(zone_of(call.config), call.asked.month, call.asked.end)

    def answer(book: Book, _: Question, __: reports.View) -> Document:
        found = budgets.recorded_budgets(book, as_of_ms, month, audience)
        return budgets_document(redaction.own_budgets(found, audience) if audience else found)

    return call.of_store(Question(), answer)


ANSWERS: dict[str, Callable[[Call], Document]] = {
    "report": _report,
    "job": _job,
    "now": _now,
    "mail": _mail,
    "findings": _findings,
    "budgets": _budgets,
}


@router.post("/command")
def command(
    request: Request,
    viewer: SignedIn,
    name: Annotated[str, Query(description="The command, such as `report`.")],
    options: Annotated[str, Query(description="Its options, as a JSON object.")],
) -> Response:
    """Answers a command that is given `--server`, with `text`, `warnings` and `notes` to print.

    The command is in the query and not in a body, because the credential vouches for the query.
    """
    try:
        asked = _parsed(name, options)
        document = ANSWERS[name](Call(name, asked, viewer, request))
    except (InputError, Refusal) as error:
        status = error.status if isinstance(error, Refusal) else 400
        cause = error.as_typed if isinstance(error, Refusal) else error.cause
        return JSONResponse({"cause": cause, "cure": error.cure}, status)
    if asked.format == "table" and asked.terminal:
        text, has_warned = forms.for_terminal(document, asked.terminal)
    else:
        text, has_warned = forms.as_text(document, asked.format), False
    warnings, notes = forms.asides(document, asked.format, has_warned=has_warned)
    return JSONResponse({"text": text, "warnings": warnings, "notes": notes})


def _parsed(name: str, options: str) -> Asked:
    if name not in ANSWERS:
        raise InputError(f"the service does not answer {name!r}", _ANOTHER_RELEASE)
    try:
        return Asked.model_validate_json(options)
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        option = str(next(iter(fault["loc"]), "options")).replace("_", "-")
        if "extra" in fault["type"]:
            raise InputError(f"the service does not know --{option}", _ANOTHER_RELEASE) from None
        cause = f"the service does not take this --{option}: {fault['msg']}"
        raise InputError(cause, "Correct it, or leave it out.") from None
