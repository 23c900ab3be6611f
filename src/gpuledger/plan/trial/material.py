"""Reading what a trial is made of: the documents as text, and the questions with their answers."""

import io
import logging
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuledger.errors import InputError, how_to_install
from gpuledger.parsing.cells import read_rows
from gpuledger.parsing.text import as_text
from gpuledger.plan.trial.scoring import words

MAX_QUESTIONS = 10_000
MAX_FILE_BYTES = 256 * 2**20  # for Word, unpacked too
MAX_TEXT_CHARACTERS = 50_000_000
_KINDS = "text, Markdown, HTML, PDF or Word (.docx)"
_SYNONYMS = dict.fromkeys(("questions", "query", "question_text"), "question") | dict.fromkeys(
    (
        *("answers", "expected", "expected_answer", "expected_answers", "expectedanswer"),
        *("expected_output", "correct_answer", "reference_answer", "gold_answer", "ground_truth"),
    ),
    "answer",
)


@dataclass(frozen=True)
class Question:
    text: str
    expected: tuple[str, ...]  # any one is right
    line: int


def read_questions(path: Path) -> list[Question]:
    """A question that is repeated counts once, with all its answers."""
    found: dict[str, Question] = {}
    cure = "Name the columns question and answer, or question and expected answer."
    for line, cells in read_rows(path, ("question", "answer"), cure, _SYNONYMS):
        text = " ".join(cells["question"].split())
        expected = [one.strip() for one in cells["answer"].split("|") if words(one)]
        if not text or not expected:
            cause = "the answer has no word or number" if text else "the question is empty"
            raise InputError(cause, "Fill it in, or remove the row.", file=path, line=line)
        first = found.get(text, Question(text, (), line))
        found[text] = Question(text, (*dict.fromkeys([*first.expected, *expected]),), first.line)
        if len(found) > MAX_QUESTIONS:
            cause = f"there are over {MAX_QUESTIONS:,} questions"
            raise InputError(cause, "Take a sample: a few hundred are enough.", file=path)
    if not found:
        raise InputError("the table has no rows", "Add a row for each question.", file=path)
    return list(found.values())


def read_documents(
    paths: Sequence[Path], apart: Sequence[Path] = ()
) -> tuple[dict[str, str], list[str]]:
    """The text of each document by its name, and warnings. The files `apart` are passed over."""
    texts: dict[str, str] = {}
    warnings, unread, size = [], [], 0
    seen = {path.resolve() for path in apart}
    for name, path in (one for given in paths for one in _files(given)):
        if path.resolve() in seen:
            continue
        seen.add(path.resolve())
        if path.suffix.lower() not in _READERS:
            unread.append(name)
            continue
        pages = _pages(path)
        text = "\n\n".join("\n".join(page.strip().splitlines()) for page in pages).strip()
        if blank := sum(not page.strip() for page in pages):
            where = f" on {blank} of its {len(pages)} pages" if text else ""
            warnings.append(f"{name} has no text{where}. Pictures and scans are not read.")
        if (size := size + len(text)) > MAX_TEXT_CHARACTERS:
            cause = f"the documents have over {MAX_TEXT_CHARACTERS:,} characters"
            raise InputError(cause, "Try a part of them.", file=path)
        if text:
            texts[str(path) if name in texts else name] = text.encode(errors="replace").decode()
    if not texts:
        cure = f"Give files of {_KINDS}. A scan needs OCR first."
        raise InputError("no text was found in --documents", cure)
    if unread:
        names = ", ".join(unread[:5]) + f" and {len(unread) - 5:,} more" * (len(unread) > 5)
        warnings.append(f"Only {_KINDS} is read. Left out: {names}.")
    return texts, warnings


def _files(given: Path) -> Iterator[tuple[str, Path]]:
    """In a fixed order, since a cache and the saved answers hold only for the same prompt."""
    try:
        if not given.is_dir():
            given.stat()
            yield given.name, given
            return
        for path in sorted(given.iterdir()):
            if path.name.startswith((".", "~$")):  # the second is Word's lock file
                continue
            if path.is_dir() and not path.is_symlink():
                yield from ((f"{path.name}/{name}", inner) for name, inner in _files(path))
            else:
                yield path.name, path
    except OSError as error:
        cause = f"it cannot be read: {error.strerror}"
        raise InputError(cause, "Check --documents.", file=given) from None


def _pages(path: Path) -> list[str]:
    try:
        _check_size(path.stat().st_size)
        return _READERS[path.suffix.lower()](path.read_bytes())
    except ImportError:
        cure = how_to_install("documents")
        raise InputError("HTML, PDF and Word need more packages", cure, file=path) from None
    except Exception as error:  # each library has errors of its own
        cause = f"it cannot be read: {getattr(error, 'strerror', None) or error}"
        cure = "Save it again without a password, or take it out of --documents."
        raise InputError(cause, cure, file=path) from None


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES // 2**20} MiB")


def _plain(content: bytes) -> list[str]:
    if "\0" in (text := as_text(content)):
        raise ValueError("it is not text")
    return [text]


def _html(content: bytes) -> list[str]:
    """As Markdown, which keeps headings and tables in few tokens."""
    from markdownify import markdownify

    text = markdownify(
        as_text(content),
        strip=["a", "img"],
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
    )
    return [text]


def _pdf(content: bytes) -> list[str]:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.ERROR)  # it tells of each fault that it mends
    return [page.extract_text() for page in PdfReader(io.BytesIO(content)).pages]


def _word(content: bytes) -> list[str]:
    import mammoth

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(sum(part.file_size for part in archive.infolist()))
    page = mammoth.convert_to_html(io.BytesIO(content), convert_image=lambda image: [])
    return _html(page.value.encode())


_READERS: dict[str, Callable[[bytes], list[str]]] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".mdx", ".rst"], _plain),
    **dict.fromkeys([".html", ".htm"], _html),
    ".pdf": _pdf,
    ".docx": _word,
}
