"""Corrected files, scripted files given one at a time, and answers pasted into mail."""

import json
import quopri
import textwrap

import pytest

from refute.base.errors import Awaiting, TableError
from refute.rating import intake
from refute.rating.packet import pack
from refute.verification.run import verify_run
from tests.rating import helpers
from tests.rating.helpers import answers, custody, score
from tests.support.command import refute

ANN, BOB = "Ann Lee", "bob"


@pytest.fixture
def key(root):
    return pack(helpers.add_human(root, raters=[ANN, BOB])).dossier.key


def record(root, *given):
    with pytest.raises(Awaiting) as awaiting:
        score(root, *given)
    return str(awaiting.value)


def test_a_corrected_name_frees_the_wrong_one_in_any_order(root, key):
    mistaken = answers(key, ANN, wrong=[0])
    record(root, mistaken)
    anns, corrected = answers(key, ANN), mistaken | {"rater": BOB, "revision": 1}
    with pytest.raises(TableError, match="correct it on the page"):
        score(root, anns)
    files = [helpers.save(root, one) for one in (anns, mistaken, corrected)]
    said = refute("rate", "score", helpers.STUDY, *files, cwd=root)
    assert f"Left out {files[1]}: another file corrects it." in said.text
    assert f"Recorded {files[2]}, in place of Ann Lee's earlier file." in said.text
    assert [entry.rater for entry in custody(root).register().superseded] == [ANN]
    receipt = verify_run(helpers.finish(root, anns, mistaken, corrected))
    assert receipt.problems == []
    assert "a file from Ann Lee was corrected" in receipt.receipt.notes
    assert [receipt.receipt.figures["raters"][name]["result"]["steered"] for name in (ANN, BOB)] == [16, 15]


@pytest.mark.parametrize("other_sitting", [False, True])
def test_a_late_declaration_counts_and_cannot_be_taken_back(root, key, other_sitting):
    blind = answers(key, ANN)
    record(root, blind)
    late = (answers(key, ANN, choices=[]) if other_sitting else blind) | {"seen": ["report"]}
    assert "Ann Lee had seen labelled images" in record(root, late)
    assert "Ann Lee had seen labelled images" in record(root, blind)
    with pytest.raises(TableError, match="The first ones stand"):
        score(root, answers(key, ANN, revision=2))
    advice = record(root, late | {"rater": BOB, "revision": 2})
    assert advice.count("had seen labelled images") == 2


def test_a_correction_changes_no_choice_and_no_result(root, key):
    first = answers(key, ANN, wrong=range(8))
    record(root, first)
    with pytest.raises(TableError, match="The first ones stand"):
        score(root, answers(key, ANN, started_at=first["started_at"], seen=["results"], revision=1))
    score(root, answers(key, BOB))
    before = custody(root).register()
    with pytest.raises(TableError, match=r"Ann Lee had seen the report.*has been scored.*--deviation"):
        score(root, first | {"seen": ["report"], "revision": 1})
    assert custody(root).register() == before


def test_a_disputed_declaration_is_on_the_verdict_line(root, key):
    notes = score(root, answers(key, ANN, seen=["disputed"]), answers(key, BOB)).judgement.notes
    assert notes == ("Ann Lee had labelled images declared under their name in another sitting",)


def test_scripted_files_add_up_and_a_copy_is_not_a_second_rater(root, key):
    first = answers(key, ANN, scripted=True)
    copy = first | {"rater": BOB}
    with pytest.raises(TableError, match="a copy of Ann Lee's"):
        score(root, first, copy)
    score(root, first)
    with pytest.raises(TableError, match="a copy of Ann Lee's"):
        score(root, copy)
    assert list(score(root, copy | {"revision": 1}).figures["raters"]) == [BOB]
    assert list(score(root, answers(key, ANN, scripted=True)).figures["raters"]) == [ANN, BOB]
    checked = verify_run(helpers.finish(root, answers(key, ANN, wrong=range(8), scripted=True)))
    assert (checked.problems, checked.receipt.figures["share"]) == ([], 0.75)


def compact(given):
    return json.dumps(given, separators=(",", ":"))


def cut(text, width, joint):
    return joint.join(text[at : at + width] for at in range(0, len(text), width))


@pytest.mark.parametrize(
    "mail",
    [
        lambda text: cut(text, 72, "\r\n"),
        lambda text: cut(text, 50, " \n "),
        lambda text: text.replace(" ", "\n"),
        lambda text: f"Hi {{name}},\n\n{textwrap.indent(cut(text, 60, chr(10)), '> > ')}\n\n{text}\n-- \nAnn :-}}",
        lambda text: quopri.encodestring(text.encode()).decode(),
        lambda text: text.replace('"', "\N{RIGHT DOUBLE QUOTATION MARK}"),
    ],
    ids=["wrapped", "folded", "wrapped in the name", "quoted", "quoted-printable", "curly quotes"],
)
def test_text_that_went_through_mail_is_the_same_answers(root, key, mail):
    given = answers(key, ANN, wrong=[3], scripted=True)
    (path := root / "mail.txt").write_text(mail(compact(given)), encoding="utf-8")
    assert intake.score(custody(root), [path]) == score(root, given)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-40], "cut short.*as an attachment"),
        (lambda text: f"{text}\n{text.replace(ANN, BOB)}", "2 different sets of answers"),
        (lambda text: f"Hi\n{text.replace('left', 'lift')}", r"altered on their way, at choices\.\d+\.side"),
    ],
)
def test_mail_that_cannot_be_read_names_the_cause(root, key, spoil, message):
    (path := root / "mail.txt").write_text(spoil(compact(answers(key, ANN))))
    with pytest.raises(TableError, match=message):
        intake.score(custody(root), [path])
