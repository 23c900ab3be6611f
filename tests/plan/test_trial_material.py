"""A trial's documents, questions, passages and scores."""

import sys
import zipfile
from pathlib import Path

import pytest
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from gpuledger.errors import InputError
from gpuledger.plan.trial.material import read_documents, read_questions
from gpuledger.plan.trial.retrieval import Index, passages_of
from gpuledger.plan.trial.scoring import interval, is_right, questions_to_tell
from tests.commands import write


def write_pdf(name, text):
    """A page with the text, and a blank one."""

    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): one for key, one in entries.items()})

    writer, content = PdfWriter(), StreamObject()
    page = writer.add_blank_page(200, 200)
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    page[NameObject("/Resources")] = names(Font=names(F=font))
    content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
    page.replace_contents(content)
    writer.add_blank_page()
    writer.write(name)


def write_word(name, text):
    space = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    body = f"<body><p><r><t>{text}</t></r></p></body>"
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("word/document.xml", f'<document xmlns="{space}">{body}</document>')


def test_each_kind_of_document_is_read_and_what_is_not_is_named():
    write(
        "all/a.html",
        "<script>hidden()</script><h1>Quota</h1><p>Ask <a href=x>gpu_ops</a> &amp; wait",
    )
    write_pdf("all/b.PDF", "Jobs end at dawn.")
    write_word("all/c.docx", "Zoë keeps the keys.")
    write("all/sub/d.md", "# Racks")
    Path("all/e.txt").write_bytes("Café\r\nopen".encode("utf-16"))
    write("all/.git/notes.txt", "hidden")
    write("all/slides.pptx", "")
    questions = write("all/questions.txt", "question,answer")
    texts, warnings = read_documents([Path("all"), Path("all/e.txt")], [questions])
    assert texts == {
        "a.html": "# Quota\n\nAsk gpu_ops & wait",
        "b.PDF": "Jobs end at dawn.",
        "c.docx": "Zoë keeps the keys.",
        "e.txt": "Café\nopen",
        "sub/d.md": "# Racks",
    }
    assert "b.PDF has no text on 1 of its 2 pages" in warnings[0]
    assert warnings[1].endswith("Left out: slides.pptx.")


@pytest.mark.parametrize("name", ["a.pdf", "a.docx"])
def test_a_damaged_document_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"{name}: it cannot be read"):
        read_documents([write(name, "not really")])


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(InputError, match=r"pip install .*'pypdf>="):
        read_documents([write("a.pdf", "")])


def test_questions_as_a_spreadsheet_saves_them():
    rows = (
        "Question;Answer;Topic",
        "Who?;Ada | Lovelace;x",
        "Code?;007;",
        "Who?;Countess;",
        "Cost?;None;",
    )
    found = read_questions(write("q.csv", *rows))
    assert [(one.line, one.expected) for one in found] == [
        (2, ("Ada", "Lovelace", "Countess")),
        (3, ("007",)),
        (5, ("None",)),
    ]
    with pytest.raises(InputError, match="line 3: the answer has no word"):
        read_questions(write("q.csv", "question,answer", "Who?,Ada", "When?,"))


@pytest.mark.parametrize("header", ["Question,Expected Answer", "query,ground_truth"])
def test_the_columns_may_have_their_other_usual_names(header):
    (found,) = read_questions(write("q.csv", header, "Who?,Ada"))
    assert (found.text, found.expected) == ("Who?", ("Ada",))


def test_a_models_own_answers_are_never_taken_for_the_expected_ones():
    with pytest.raises(InputError, match="both 'Answer' and 'Expected Answer' could be"):
        read_questions(write("q.csv", "Question,Answer,Expected Answer", "Who?,Bob,Ada"))


def test_passages_lose_no_text_and_are_searched_in_any_script():
    text = f"Short.\n\n{'A sentence. ' * 200}\n\n{'word ' * 500}{'x' * 2500}\n\n東京は首都です。"
    passages = passages_of({"a": text})
    parts = [passage.removeprefix("[a]\n") for passage in passages]
    assert max(map(len, parts)) <= 1000
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert "東京" in Index(passages).search("首都はどこ?", 1)[0]


def test_bm25_finds_the_answers_of_squad(public_data):
    documents, _ = read_documents([public_data / "squad"])
    questions = read_questions(public_data / "squad" / "questions.csv")
    index = Index(passages_of(documents))
    found = [is_right(" ".join(index.search(one.text, 5)), one.expected) for one in questions]
    assert len(found) == 200
    assert sum(found) >= 180


@pytest.mark.parametrize(
    ("said", "expected", "right"),
    [
        ("It flows to the ATLANTIC.", "the Atlantic", True),
        ("About 2000 species", "2,000", True),
        ("It is $5.00.", "5", True),
        ("80GB", "80 GB", True),
        ("5-10 years", "5–10 years", True),
        ("首都は東京です", "東京", True),
        ("No, it may not.", "no", True),
        ("I have no idea.", "no", False),
        ("It is a B.", "A", False),
        ("at 08:30", "8:30", True),
        ("$1,250.50", "1250.5", True),
        ("Python 3.10", "3.1", False),
        ("20.5", "20", False),
        ("120", "20", False),
        ("-5 degrees", "5 degrees", False),
        ("C#", "C++", False),
        ("Germany", "German", False),
        ("within 60 days of delivery", "within 30 days of delivery", False),
        ("", "Paris", False),
    ],
)
def test_an_answer_is_right_if_it_holds_the_expected_words(said, expected, right):
    assert is_right(said, [expected]) is right


def test_the_interval_is_wilsons():
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion".
    assert interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    needed = questions_to_tell(1, 0.85)
    assert interval(needed - 1, needed - 1)[0] < 0.85 < interval(needed, needed)[0]
    assert questions_to_tell(17 / 20, 0.85) is None
