"""Running a trial: each question alone, after all the documents, and after retrieved passages."""

import math
import time
from collections.abc import Callable
from functools import cached_property, partial

from gpuledger import progress
from gpuledger.errors import InputError
from gpuledger.plan.trial.endpoint import Endpoint, NoReplyError, Reply, TooLongError
from gpuledger.plan.trial.material import Question
from gpuledger.plan.trial.results import ALONE, CAG, NAMES, RAG, Answer, Setup, Trial, Tried
from gpuledger.plan.trial.retrieval import Index, passages_of
from gpuledger.plan.trial.scoring import phrase, quotable
from gpuledger.plan.trial.spending import Call, Purse, key_of
from gpuledger.plan.wording import small_money
from gpuledger.render.numbers import counted

_INSTRUCTION = "Answer the question in as few words as you can."
_WITH_TEXT = f"{_INSTRUCTION} Use the words of the documents."
_BYTES_A_TOKEN = 4
_TEMPLATE_TOKENS = 100  # that a server may put round the messages
_BATCH = 32  # passages to embed at once
_FAILURES_IN_A_ROW = 3  # end a rung
_SAY_EVERY_S = 30

_Get = Callable[[Call], Reply | None]


def _size(*texts: str) -> int:
    return sum(len(text.encode()) for text in texts)


def _tokens(*texts: str) -> int:
    """An estimate, since only the server has the tokenizer."""
    return math.ceil(_size(*texts) / _BYTES_A_TOKEN)


class Asker:
    """`say` is given the estimate before anything is sent, and then the progress."""

    def __init__(
        self, setup: Setup, endpoint: Endpoint, purse: Purse, say: Callable[[str], None]
    ) -> None:
        self._setup, self._endpoint, self._purse, self._say = setup, endpoint, purse, say
        self._rungs = {name: Tried(name, setup) for name in NAMES}
        self._passages = passages_of(setup.documents)
        self._index = Index(self._passages)
        self._batches = [
            self._passages[at : at + _BATCH]
            for at in range(0, len(self._passages) if setup.embedder else 0, _BATCH)
        ]
        whole = "\n\n".join(f"[{name}]\n{text}" for name, text in setup.documents.items())
        self._systems = {ALONE: _INSTRUCTION, CAG: f"{_WITH_TEXT}\n\n{whole}", RAG: _WITH_TEXT}
        self._system_keys = {name: key_of(text) for name, text in self._systems.items()}
        self._system_words = {name: len(text.split()) for name, text in self._systems.items()}
        # No token is shorter than a byte. The server's first count then gives a closer bound.
        self._most_system_tokens = {
            name: _size(text) + _TEMPLATE_TOKENS for name, text in self._systems.items()
        }
        self._said_s = time.monotonic()

    def run(self, warnings: list[str]) -> Trial:
        setup, purse = self._setup, self._purse
        self._index_by(purse.recall)
        self._announce()
        # A rung at a time keeps the server's cache warm, and the dearest goes last.
        for rung in (self._rungs[name] for name in (ALONE, RAG, CAG)):
            try:
                if obstacle := rung.obstacle or self._try(rung):
                    _rule_out(rung, obstacle)
            except InputError as error:
                kept = " The answers so far are saved." * bool(purse.sent)
                raise InputError(error.cause, error.cure + kept, file=error.file) from None
        if absent := sum(
            not self._quotes(one) for one in setup.questions if quotable(one.expected)
        ):
            warnings = [
                *warnings,
                f"For {absent:,} of the {len(setup.questions):,} questions no passage has the "
                "expected answer word for word, so a right answer may be scored as wrong. Keep "
                "answers short, and put | between other wordings.",
            ]
        return Trial(
            setup,
            list(self._rungs.values()),
            self._endpoint.url,
            purse.saved.folder,
            purse.sent,
            purse.spent if setup.is_priced else None,
            purse.total if setup.is_priced else None,
            purse.is_exact,
            purse.limit if purse.ran_out else None,
            warnings,
        )

    def _announce(self) -> None:
        """Rules out what cannot fit, and says what the rest will take."""
        setup, prices = self._setup, self._setup.prices
        prompts, embedded = list[int](), 0
        for name, rung in self._rungs.items():
            system, sizes = _tokens(self._systems[name]), []
            for question in setup.questions:
                vector: list[float] = []
                if name == RAG and setup.embedder:
                    saved = self._purse.recall(self._embedding([question.text]))
                    embedded += 0 if saved else _tokens(question.text)
                    vector = saved.vectors[0] if saved and rung.index else []
                user = _user_text(question, self._search(name, question, vector))
                if reply := self._purse.recall(self._call(name, user)):
                    self._learn(name, reply)
                else:
                    sizes.append(system + _tokens(user))
            if obstacle := self._past_window(max(sizes, default=0), "about "):
                _rule_out(rung, obstacle)
            else:
                prompts += sizes
        unsaved = (one for one in self._batches if not self._purse.recall(self._embedding(one)))
        embedded += sum(_tokens(*batch) for batch in unsaved)
        said = f"{counted(len(prompts), 'answer')} to ask of {self._endpoint.url}: about"
        said += (
            f" {sum(prompts):,} tokens in and at most {len(prompts) * setup.answer_tokens:,} out"
        )
        said += f", and about {embedded:,} to embed." if embedded else "."
        if not prompts:
            said = "There is nothing left to ask."
        elif setup.is_priced and prices.chat:
            cost = sum(prices.chat.cost(size, setup.answer_tokens) for size in prompts)
            cost += prices.embedding.cost(embedded) if prices.embedding else 0
            said += f" That is up to about {small_money(cost, 'USD')}, if nothing is cached."
            said += f" It stops at {small_money(self._purse.limit, 'USD')} (--max-cost)."
        else:
            said += " Their cost is not known: give --token-price."
        self._say(said + " If you stop it, the same command resumes." * bool(prompts))

    def _try(self, rung: Tried) -> str | None:
        """Asks the questions, and returns what rules the rung out, if anything does.

        Without money, or after failures in a row, it still gathers the saved answers.
        """
        if rung.name == RAG and not rung.index and not self._index_by(self._purse.buy):
            return None
        failures, keys = 0, []
        questions = progress.each(self._setup.questions, f"Trying {NAMES[rung.name]}")
        for number, question in enumerate(questions):
            self._log_progress(rung, number)
            get = self._purse.buy if failures < _FAILURES_IN_A_ROW else self._purse.recall
            try:
                asked = self._ask(rung.name, question, get)
            except NoReplyError as error:
                rung.failures.append((question, f"{error.cause}. {error.cure}"))
                failures += 1
                continue
            except TooLongError as error:
                return f"the prompt and --output-tokens do not fit; {error.cause}"
            if not asked:
                continue
            answer, user = asked
            reply = answer.reply
            keys.append(self._call(rung.name, user).key)
            if cut := self._cut(rung, answer, user):
                for key in keys:  # or they would stand after the server is mended
                    self._purse.saved.forget(key)
            if obstacle := cut or self._past_window(reply.prompt_tokens or 0):
                return obstacle
            self._learn(rung.name, reply)
            if reply.cut_at_tokens and not reply.text:
                cause = f"all {reply.cut_at_tokens:,} tokens went before an answer began."
                rung.failures.append((question, f"{cause} Raise --output-tokens."))
                failures += 1
            else:
                rung.answers.append(answer)
                failures = 0
        return None

    def _ask(self, name: str, question: Question, get: _Get) -> tuple[Answer, str] | None:
        """The answer and the user's message that it was given to; None if `get` has no reply."""
        embedding = None
        embeds = name == RAG and self._setup.embedder
        if embeds and not (embedding := get(self._embedding([question.text]))):
            return None
        start_s = time.monotonic()
        passages = self._search(name, question, embedding.vectors[0] if embedding else [])
        search_s = time.monotonic() - start_s + (embedding.latency_s if embedding else 0)
        user = _user_text(question, passages)
        if not (reply := get(self._call(name, user))):
            return None
        found = None
        if passages and (quotes := self._quotes(question)):
            found = any(quote in self._phrases[one] for one in passages for quote in quotes)
        return Answer(question, reply, found, search_s, embedding), user

    def _cut(self, rung: Tried, answer: Answer, user: str) -> str | None:
        """The sign, if there is one, that the server dropped a part of the prompt."""
        if (read := answer.reply.prompt_tokens) is None:
            return None
        # A word is at least a token, but for a few that tokenizers join.
        if read < 0.9 * (words := self._system_words[rung.name] + len(user.split())):
            return f"the server cut a prompt of {words:,} words to {read:,} tokens"
        if rung.name == CAG:
            same = {one.question for one in rung.answers if one.reply.prompt_tokens == read}
            asked = [
                one
                for one in self._rungs[ALONE].answers
                if one.question in same | {answer.question}
            ]
            sizes = [one.reply.prompt_tokens for one in asked if one.reply.prompt_tokens]
            if sizes and max(sizes) - min(sizes) > 1:
                return f"the server cut prompts of different lengths to {read:,} tokens"
        return None

    def _past_window(self, prompt_tokens: int, about: str = "") -> str | None:
        window, answer = self._setup.context_window, self._setup.answer_tokens
        if not window or not prompt_tokens or prompt_tokens + answer <= window:
            return None
        return (
            f"a prompt of {about}{prompt_tokens:,} tokens and --output-tokens of {answer:,} are "
            f"beyond the context window of {window:,}"
        )

    def _search(self, name: str, question: Question, vector: list[float]) -> list[str]:
        return (
            self._index.search(question.text, self._setup.passages, vector) if name == RAG else []
        )

    def _index_by(self, get: _Get) -> bool:
        """Adds the passages' embeddings to the index. False unless `get` has them all."""
        replies = [reply for batch in self._batches if (reply := get(self._embedding(batch)))]
        if len(replies) < len(self._batches):
            return False
        self._rungs[RAG].index = replies
        self._index.add_vectors([vector for reply in replies for vector in reply.vectors])
        return True

    def _call(self, name: str, user: str) -> Call:
        setup, endpoint = self._setup, self._endpoint
        return Call(
            key_of(endpoint.url, setup.model, self._system_keys[name], user),
            partial(endpoint.answer, setup.model, self._systems[name], user, setup.answer_tokens),
            setup.prices.chat,
            self._most_system_tokens[name] + _size(user),
            setup.answer_tokens,
        )

    def _embedding(self, texts: list[str]) -> Call:
        model, endpoint = self._setup.embedder or "", self._endpoint
        send = partial(endpoint.embed, model, texts)
        most = _size(*texts) + 2 * len(texts)  # each has a first and a last marker
        return Call(key_of(endpoint.url, model, texts), send, self._setup.prices.embedding, most)

    def _learn(self, name: str, reply: Reply) -> None:
        self._most_system_tokens[name] = reply.prompt_tokens or self._most_system_tokens[name]

    def _quotes(self, question: Question) -> list[str]:
        """Its expected answers that stand in some passage."""
        return [quote for quote in quotable(question.expected) if quote in self._all_phrases]

    @cached_property
    def _phrases(self) -> dict[str, str]:
        return {passage: phrase(passage.partition("\n")[2]) for passage in self._passages}

    @cached_property
    def _all_phrases(self) -> str:
        return "\n".join(self._phrases.values())

    def _log_progress(self, rung: Tried, done: int) -> None:
        """Where no terminal shows it."""
        if not progress.watcher() and time.monotonic() - self._said_s > _SAY_EVERY_S:
            self._said_s = time.monotonic()
            self._say(f"Trying {NAMES[rung.name]}: {done:,} of {len(self._setup.questions):,}")


def _rule_out(rung: Tried, obstacle: str) -> None:
    if rung.name == ALONE:
        raise InputError(f"even with a question alone, {obstacle}", "Lower --output-tokens.")
    rung.obstacle, rung.answers = obstacle, []


def _user_text(question: Question, passages: list[str]) -> str:
    return "\n\n".join([*passages, f"Question: {question.text}"])
