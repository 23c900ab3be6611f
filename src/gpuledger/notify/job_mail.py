"""The mail to a job's owner when it ends, and the owners who want none."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlencode

from gpuledger.config import Config
from gpuledger.config.settings import store_of, zone_of
from gpuledger.errors import InputError
from gpuledger.findings.wording import kind_name
from gpuledger.ingest import source_state
from gpuledger.ingest.collecting import explained
from gpuledger.ledger.book import Book, open_book
from gpuledger.ledger.job_document import held_in_words
from gpuledger.ledger.question import Question
from gpuledger.notify.alerting import SENDING_S, Fired
from gpuledger.notify.delivery import Message, Owner, addresses_of, send
from gpuledger.notify.receipts import Receipt, Receipts, sole_sender
from gpuledger.records.times import DAY_MS, HOUR_MS
from gpuledger.render.document import Blocks, Document, Headline, Item, Items, Section, Text
from gpuledger.review import asking
from gpuledger.review.document import review_part
from gpuledger.review.verdict import Review
from gpuledger.sources.prometheus import PrometheusCollector
from gpuledger.store import manifest
from gpuledger.store.snapshot import Snapshot
from gpuledger.store.transaction import writing

TOPIC = "job_mail"
NO_MAIL = "gpuledger/no-mail"  # in a Slurm job's comment, or as a pod's label or annotation
LATEST_MS = DAY_MS  # after this, a job's end is no news
TELEMETRY_PATIENCE_MS = HOUR_MS // 4
RETRY_PATIENCE_MS = 7 * 60_000  # a Kubernetes Job waits up to six minutes before its next pod

_SINCE, _DONE, _OPTED_OUT = "since", "done", "no_job_mail/"
# An array is one job here, and has ended once all its tasks have.
_ENDED = r"""
    WITH recent AS (
        SELECT DISTINCT cluster, regexp_replace(job_id, '^(\d+)_[\d\[].*', '\1') AS whole_id
        FROM whole_attempts WHERE last_day >= $since // 86400000 AND end_ms >= $since AND finished
    )
    SELECT cluster, whole_id AS job_id, "user", arg_max(team, end_ms) AS team,
        arg_max(labels, end_ms) AS labels, arg_max(comment, end_ms) AS comment,
        arg_max(state, end_ms) AS state, arg_max(source, end_ms) AS source, max(end_ms) AS end_ms
    FROM (SELECT *, regexp_replace(job_id, '^(\d+)_[\d\[].*', '\1') AS whole_id
        FROM whole_attempts
        WHERE NOT inferred AND NOT runaway AND coalesce(end_ms, dusk_ms()) >= $since)
    JOIN recent USING (cluster, whole_id)
    GROUP BY cluster, whole_id, "user"
    HAVING bool_and(finished) AND bool_or(start_ms IS NOT NULL AND gpus > 0)
    ORDER BY end_ms"""


@dataclass(frozen=True)
class _Ended:
    cluster: str
    job_id: str
    user: str | None
    team: str | None
    labels: list[str] | None
    comment: str | None
    state: str | None
    source: str
    end_ms: int

    @property
    def key(self) -> str:
        """Names no one, so that `store forget` leaves nothing behind."""
        return _digest(repr((self.cluster, self.job_id, self.user, self.end_ms)))

    @property
    def asks_for_none(self) -> bool:
        names = (label.partition("=")[0] for label in self.labels or ())
        return NO_MAIL in (self.comment or "") or NO_MAIL in names

    def may_go_on(self, now_ms: int) -> bool:
        is_retried = self.source in ("kubernetes", "kube_state") and self.state != "COMPLETED"
        is_soon = now_ms < self.end_ms + RETRY_PATIENCE_MS
        return self.state in ("REQUEUED", "RESIZING") or (is_retried and is_soon)


def has_opted_out(store: Path, user: str) -> bool:
    return _OPTED_OUT + _digest(user) in manifest.load(store).state


def set_opted_out(store: Path, user: str, opted_out: bool) -> None:
    with writing(store) as transaction:
        if opted_out:
            transaction.manifest.state[_OPTED_OUT + _digest(user)] = "true"
        else:
            transaction.manifest.state.pop(_OPTED_OUT + _digest(user), None)


def setting_in_words(config: Config, user: str) -> str:
    """Which mails this user gets."""
    if has_opted_out(store_of(config), user):
        return f"No mail goes to {user} when a job ends."
    if config.notify.job_end is None:
        return "This site sends no mail when a job ends."
    which = "a job" if config.notify.job_end == "all" else "a wasteful job"
    return f"A mail goes to {user} when {which} ends."


def is_in_use(config: Config) -> bool:
    """Whether the mail is on, or a round has yet to note that it was switched off."""
    with suppress(InputError):  # others tell of a store that cannot be read
        return bool(config.notify.job_end) or _SINCE in Receipts(store_of(config), TOPIC).by_key
    return False


def mail_ended_jobs(config: Config, now_ms: int, started_ms: int | None = None) -> Fired:
    """One round. The first notes `started_ms`, or else now: no job that ended earlier is mailed."""
    fired, store = Fired(), store_of(config)
    if not is_in_use(config):
        return fired
    with sole_sender(store, TOPIC) as receipts:
        if receipts is None:
            return fired
        if config.notify.job_end is None:  # or switching it on again would mail the time between
            receipts.by_key.clear()
            receipts.save(now_ms)
            return fired
        first_ms = (started_ms or now_ms) // 1000 * 1000
        since = receipts.by_key.setdefault(_SINCE, Receipt(first_ms, now_ms))
        since.last_ms = now_ms if now_ms - since.last_ms > DAY_MS else since.last_ms
        receipts.save(now_ms)
        snapshot = Snapshot.open(store)
        if snapshot.manifest.files:
            with open_book(snapshot, config, zone_of(config)) as book:
                _round(book, receipts, max(since.first_ms, now_ms - LATEST_MS), now_ms, fired)
        receipts.by_key = {
            key: receipt
            for key, receipt in receipts.by_key.items()
            if key == _SINCE or receipt.first_ms >= now_ms - LATEST_MS - HOUR_MS
        }
        receipts.save(now_ms)
    return fired


def mail_guarded(config: Config, now_ms: int) -> Fired:
    """The same, but whatever goes wrong becomes a warning, so that collecting goes on."""
    try:
        return mail_ended_jobs(config, now_ms)
    except Exception as error:
        return Fired(warnings=[f"could not mail ended jobs: {explained(error)}"])


def _round(book: Book, receipts: Receipts, since_ms: int, now_ms: int, fired: Fired) -> None:
    stop_s, due = time.monotonic() + SENDING_S, []
    sampled_ms = max(_sampled_until_ms(book, now_ms), now_ms - TELEMETRY_PATIENCE_MS)
    for row in book.db.rows(_ENDED, {"since": since_ms}):
        job = _Ended(**row)
        receipt = receipts.by_key.get(job.key) or Receipt(job.end_ms, job.end_ms)
        if _DONE not in receipt.arrived and job.end_ms <= sampled_ms and not job.may_go_on(now_ms):
            due.append((job, receipt))
    # Those that keep failing go last, so that they cannot starve the rest.
    for job, receipt in sorted(due, key=lambda pair: pair[1].failures):
        if time.monotonic() > stop_s:
            break
        receipts.by_key[job.key] = receipt
        try:
            for line in _deliver(book, job, receipt, fired):
                receipts.save(now_ms)
                fired.sent.append(line)
        except InputError as error:  # one job's records must not stop the others' mail
            receipt.arrived.append(_DONE)
            fired.warnings.append(f"no mail is sent of job {job.job_id}: {error.cause}")


def _sampled_until_ms(book: Book, now_ms: int) -> int:
    """A verdict waits for the job's last samples."""
    health = source_state.health_by_source(book.store.manifest)
    names = [PrometheusCollector(source).name for source in book.config.collect.prometheus]
    read_ms = [health[name].last_success_ms or 0 if name in health else 0 for name in names]
    return min(read_ms, default=now_ms)


def _deliver(book: Book, job: _Ended, receipt: Receipt, fired: Fired) -> Iterator[str]:
    """Yields a line for the log as each mail arrives, by when `receipt` says so."""
    config = book.config
    is_unwanted = (
        job.asks_for_none or _OPTED_OUT + _digest(job.user or "") in book.store.manifest.state
    )
    # A team's channel would hear of every job of all its members.
    personal = config.notify.model_copy(update={"teams": {}, "team_template": None})
    owner = Owner(job.user, job.team, job.cluster or None, job.labels)
    addresses = addresses_of(config.model_copy(update={"notify": personal}), owner)
    if is_unwanted or not addresses:
        receipt.arrived.append(_DONE)
        return
    where = {"cluster": [job.cluster]} if job.cluster else {}
    where |= {"user": [job.user]} if job.user else {}  # its id may be another's by now
    answer = asking.from_book(book, job.job_id, Question(where=where))
    answer = answer.updated(found := asking.glance(config, answer))
    review = answer.review(config)
    # Tasks that may not start yet are in no record. The array's next end is another receipt's.
    if (found and found.waiting) or not (config.notify.job_end == "all" or review.is_wasteful):
        receipt.arrived.append(_DONE)
        return
    message = Message.of(_document(answer, review, config), html=True)
    left = [address for address in addresses if _digest(address) not in receipt.arrived]
    for address in list(left):
        delivery = send(config, [address], message, retry=False)
        if not delivery.delivered:
            receipt.failures += 1
            fired.unfinished.add(TOPIC)
            fired.warnings.append(f"the mail of job {job.job_id} waits: {delivery.error}")
            continue
        left.remove(address)
        receipt.arrived = [*receipt.arrived, _digest(address)] if left else [_DONE]
        yield f"mail sent to {address}: {message.title}"


def _document(answer: asking.Answer, review: Review, config: Config) -> Document:
    job, url = answer.report.job, (config.dashboard.url or "").rstrip("/")
    name = f"Job {job.job_id} ({job.name})" if job.name else f"Job {job.job_id}"
    title = f"{name} has ended" + ", and left GPUs idle" * review.is_wasteful
    fixes = [
        Item(kind_name(finding.kind), finding.action)
        for finding in asking.owners_findings(answer.findings)
    ]
    query = urlencode({"id": job.job_id} | ({"cluster": job.cluster} if job.cluster else {}))
    more = f"{url}/job?{query}" if url else f"`gpuledger job {job.job_id}`."
    stop = f"open {url}/mail or run" if url else "run"

    def blocks(page: bool) -> Blocks:
        yield Headline(title, [review.verdict, held_in_words(answer.report)])
        for block in review_part(review, answer.report).blocks(False):
            if isinstance(block, Section):
                yield replace(block, title="") if block.bare else block
        yield Section("What to do", [Items(fixes)]) if fixes else None
        last = f"For more, see {more}", f"To stop these mails, {stop} `gpuledger mail off`."
        yield Section("", [Text(line, "note") for line in last])

    return Document(title, blocks, subtitle="GPU ledger")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
