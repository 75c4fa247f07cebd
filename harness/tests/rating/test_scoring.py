import json
import shutil
from dataclasses import replace

import pytest

from refute.base.errors import Awaiting, SealError, TableError
from refute.plan.deviations import record_deviation
from refute.rating import intake, study
from refute.rating.packet import pack
from refute.rating.summary import figure_lines
from refute.receipts.runs import read_receipt, write_run
from refute.rules.summary import verdict_lines
from refute.verdict import Verdict
from refute.verification.run import verify_run
from tests.rating import helpers
from tests.rating.helpers import answers, custody, score

TWO = ["rater_1", "rater_2"]


def packed_key(root, **changes):
    return pack(helpers.add_human(root, **changes)).dossier.key


def places_of(key, prompts):
    real = [pair for pair in key.pairs if pair.steered]
    return {place for place, pair in enumerate(real) if int(pair.prompt[-1]) in prompts}


def replace_rater(root, old="rater_1", new="rater_2"):
    return intake.replace_rater(custody(root), old, new, why="Was sent a labelled sheet.", seen="No answers.")


@pytest.mark.parametrize(
    ("wrong", "verdict"),
    [
        ([()], Verdict.PASS),
        ([range(8)], Verdict.FAIL),
        ([range(16)], Verdict.FAIL),
        ([range(8), range(4, 12)], Verdict.FAIL),
        ([(), range(8)], Verdict.INCONCLUSIVE),
        ([(), range(16)], Verdict.INCONCLUSIVE),
        ([(), (), range(8)], Verdict.PASS),
    ],
)
def test_verdicts_are_recomputed_from_the_run_folder_alone(root, tmp_path, wrong, verdict):
    run = shutil.copytree(helpers.human_run(root, *wrong), tmp_path / "sent")
    shutil.rmtree(root)
    checked = verify_run(run)
    assert (checked.receipt.verdict, checked.problems) == (verdict, [])


@pytest.mark.parametrize(
    ("rules", "failed"),
    [
        ({"min_share": 0.875}, []),
        ({"min_share": 0.876}, ["H2"]),
        ({"max_p": 137 / 2**16}, ["H1"]),
        ({"by_prompt": True}, ["H3"]),
    ],
)
def test_each_rule_can_fail_alone(root, rules, failed):
    key = packed_key(root, rules={"by_prompt": False} | rules)
    judgement = score(root, answers(key, wrong=places_of(key, {0}))).judgement
    assert [finding.rule for finding in judgement.findings if finding.outcome == "fail"] == failed
    assert judgement.verdict == ("FAIL" if failed else "PASS")
    assert any("by prompt" in note for note in judgement.notes) == (not failed)


def test_summary(root, snapshot):
    key = packed_key(root)
    given = answers(key, wrong=[0], marked=[0, 1], seen=["results"])
    result = score(root, given)
    left = sum(choice["side"] == "left" for choice in given["choices"]) / 20
    lines = [*verdict_lines(helpers.STUDY, result.judgement, custody(root).sealed.plan), *figure_lines(result.figures)]
    assert [line.replace(f"left in {left:.0%} of", "left in LEFT of") for line in lines] == snapshot


def test_nothing_is_scored_until_every_rater_has_answered(root):
    key = packed_key(root, raters=TWO)
    with pytest.raises(Awaiting, match="No answers yet from rater_2"):
        score(root, answers(key))
    assert list(score(root, answers(key, "Rater 2")).figures["raters"]) == TWO


@pytest.mark.parametrize("seen", ["report", "labelled_images"])
@pytest.mark.parametrize("rated", [{}, {"choices": []}])
def test_a_rater_who_saw_labels_does_not_count(root, seen, rated):
    key = packed_key(root)
    with pytest.raises(Awaiting, match="rater_1 had seen labelled images"):
        score(root, answers(key, seen=[seen], **rated))
    with pytest.raises(TableError, match="The first ones stand"):
        score(root, answers(key))
    replace_rater(root)
    assert 'value="rater_2"' in (pack(custody(root)).packet / "index.html").read_text()
    run = helpers.finish(root, answers(key, "rater_2", wrong=range(8)))
    receipt = read_receipt(run)
    assert (receipt.verdict, receipt.figures["share"]) == (Verdict.FAIL, 0.5)
    assert (receipt.notes, list(receipt.figures["excluded"])) == (["rater_1 was replaced by rater_2"], ["rater_1"])
    assert verify_run(run).problems == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("nobody", "new", "the raters are"), ("rater_1", "Rater 2", "has been on the list"), ("rater_1", " ", "name")],
)
def test_bad_replacements_record_nothing(root, old, new, message):
    helpers.add_human(root, raters=TWO)
    with pytest.raises(SealError, match=message):
        replace_rater(root, old, new)
    assert custody(root).sealed.deviations == ()


def test_a_fail_cannot_be_rated_away(root):
    key = packed_key(root)
    failing = answers(key, wrong=range(8))
    helpers.finish(root, failing)
    assert score(root, failing).judgement.verdict == Verdict.FAIL
    with pytest.raises(TableError, match="The first ones stand"):
        score(root, answers(key))
    with pytest.raises(SealError, match="those answers stand"):
        replace_rater(root)
    with pytest.raises(TableError, match="people's are already on record"):
        score(root, answers(key, scripted=True))
    details = {"rater": "rater_1", "replaced_by": "rater_2"}
    record_deviation(root, helpers.STUDY, key.plan, "By hand.", "The FAIL.", details)
    with pytest.raises(SealError, match="Blind answers always count"):
        score(root, answers(key, "rater_2"))
    custody(root).register_path.unlink()
    with pytest.raises(SealError, match="lacks answers that were scored"):
        pack(custody(root))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda given: given.update(packet="a" * 64), "rater_2 rated packet aaaaaaaa"),
        (lambda given: given["choices"].pop(2), r"rater_2 left 1 of 20 pairs unanswered \(3\)"),
        (lambda given: given.update(choices=[]), "rater_2 left 20 of 20"),
        (lambda given: given["choices"].append(given["choices"][0]), "once each"),
        (lambda given: given["choices"].reverse(), "once each"),
        (lambda given: given["choices"][0].update(side="tie"), "choices.0.side"),
        (lambda given: given.update(rater="stranger"), "stranger is not among the raters"),
        (lambda given: given.update(scripted=True), "together with a script's"),
        (lambda given: given.pop("seen"), "seen: Field required"),
        (lambda given: given.pop("scripted"), "scripted: Field required"),
        (lambda given: given.update(format=2), "has format 2"),
    ],
)
def test_bad_answers_are_refused_by_name_and_nothing_is_recorded(root, spoil, message):
    key = packed_key(root, raters=TWO)
    spoil(bad := answers(key, "rater_2"))
    with pytest.raises(TableError, match=rf"answers-\d+\.json.*{message}"):
        score(root, answers(key), bad)
    assert custody(root).register().answers == {}


def test_one_sitting_is_not_two_raters(root):
    given = answers(packed_key(root, raters=TWO))
    with pytest.raises(TableError, match="a copy of rater_1's"):
        score(root, given, given | {"rater": "rater_2"})


def test_a_file_that_an_editor_saved_again_is_the_same_answers(root):
    given = answers(packed_key(root))
    path = root / "answers (1).txt"
    path.write_text(json.dumps(given, indent=4, sort_keys=True), encoding="utf-8-sig", newline="\r\n")
    assert intake.score(custody(root), [path]) == score(root, given)


@pytest.mark.parametrize(("name", "message"), [("key.json", "sealed"), ("answers/*.json", "received")])
def test_an_altered_key_or_answer_is_caught(root, name, message):
    helpers.human_run(root, range(8))
    [path] = custody(root).folder(custody(root).register()).glob(name)
    path.write_text(path.read_text().replace(': "left"', ': "right"'))
    with pytest.raises(SealError, match=f"changed after (it was|they were) {message}"):
        study.run_study(custody(root))


def test_a_key_that_mislabels_the_images_is_caught_though_sealed(root):
    dossier = pack(helpers.add_human(root)).dossier
    swapped = [pair.model_copy(update={"left": pair.right, "right": pair.left}) for pair in dossier.key.pairs]
    key = dossier.key.model_copy(update={"pairs": swapped})
    register = dossier.register.model_copy(update={"key": key.digest()})
    custody(root).keep(replace(dossier, key=key, register=register))
    with pytest.raises(SealError, match="as their run labels them"):
        score(root, answers(key))


@pytest.mark.parametrize("declared_by", ["file", "option"])
def test_scripted_answers_give_no_verdict_and_take_no_place(root, declared_by):
    key = packed_key(root)
    given = answers(key, scripted=declared_by == "file")
    result = score(root, given, scripted=declared_by == "option")
    lines = verdict_lines(helpers.STUDY, result.judgement, custody(root).sealed.plan)
    assert lines[0] == "paint/human: NO VERDICT (scripted answers, not a human result)"
    assert all("script" in line.lower() for line in [*lines, *figure_lines(result.figures)])
    assert (result.figures["scripted"], result.figures["steered"]) == (True, 16)
    assert verify_run(write_run(root / "artifacts", custody(root).sealed, result)).problems == []
    with pytest.raises(Awaiting):
        study.run_study(custody(root))
    with pytest.raises(TableError, match="were scored as a script's"):
        score(root, given | {"scripted": False})
    human = score(root, answers(key))
    assert (human.judgement.verdict, human.figures["scripted"]) == (Verdict.PASS, False)
    assert "opened for a script's trial" in human.judgement.notes[0]


def test_a_receipt_that_passes_scripted_answers_does_not_verify(root):
    result = score(root, answers(packed_key(root), scripted=True))
    forged = replace(result, judgement=replace(result.judgement, verdict=Verdict.PASS))
    problems = verify_run(write_run(root / "artifacts", custody(root).sealed, forged)).problems
    assert any("says PASS" in problem for problem in problems)
