import hashlib
import os
import shutil

import pytest

from refute.api.conclusions import write_report
from refute.base.errors import ReceiptError
from refute.report import history, write_index
from tests.rating.helpers import human_run
from tests.report import runs
from tests.report.reading import headline, index_rows, page, section, text

FAILING = {"target": 0}


@pytest.mark.parametrize(
    ("verdict", "scores"),
    [
        ("PASS", {}),
        ("FAIL", {"effects": FAILING}),
        ("INCONCLUSIVE", {"undetected": 5}),
        ("INCONCLUSIVE", {"undetected": 16}),
        ("INCONCLUSIVE", {"area": 2}),
        ("INVALID", {"effects": {"planted": 5}}),
    ],
)
def test_the_headline_gives_the_verdict_and_its_reason(tmp_path, verdict, scores):
    sealed = runs.seal(tmp_path, crops=True)
    result = runs.result(sealed, **scores)
    runs.write(sealed, result)
    line = headline(page(tmp_path, recheck=True))
    assert line.startswith(f"{verdict} main")
    assert result.judgement.reason in line
    assert ("effect under clip" in line) == (verdict in ("PASS", "FAIL"))


def test_a_pass_does_not_hide_earlier_runs_or_earlier_plans(tmp_path):
    strict = runs.seal(tmp_path, rules={"min_effect": {"clip": 9.0}})
    runs.write(strict)
    lenient = runs.seal(tmp_path)
    runs.write(lenient, effects=FAILING)
    runs.write(lenient, runs.withheld(runs.result(lenient)))
    names = [runs.write(lenient).name for _ in range(2)]
    markup = page(tmp_path)
    for line in headline(markup), index_rows(tmp_path)["demo"]:
        assert line.startswith("PASS")
        assert "1 earlier run of another sealed version of this plan gave FAIL." in line
        assert "1 earlier run gave FAIL. 1 earlier run gave NO VERDICT." in line
        assert "sealed and run in 2 versions" in line
    listed = section(markup, "history")
    assert all(part in listed for part in [strict.seal.sha256, lenient.seal.sha256, "deselected", *names])


def test_a_newest_run_without_a_verdict_is_not_shown_as_the_pass_before_it(tmp_path):
    sealed = runs.seal(tmp_path)
    runs.write(sealed)
    runs.write(sealed, runs.withheld(runs.result(sealed)))
    line = headline(page(tmp_path))
    assert line.startswith("NO VERDICT")
    assert "1 earlier run gave PASS" in line


def rewrite(file, old, new):
    """Keeps the size and the modification time."""
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def forge(run):
    before = hashlib.sha256((run / "receipt.json").read_bytes()).hexdigest()
    rewrite(run / "receipt.json", b'"FAIL"', b'"PASS"')
    after = hashlib.sha256((run / "receipt.json").read_bytes()).hexdigest()
    rewrite(run / "SHA256SUMS", before.encode(), after.encode())
    return after


DAMAGE = {
    "scores.csv does not match": lambda run: rewrite(run / "scores.csv", b",20,", b",21,"),
    "SHA256SUMS does not match": lambda run: rewrite(run / "receipt.json", b'"FAIL"', b'"PASS"'),
    "main.toml does not match": lambda run: rewrite(run / "sealed/prereg/demo/main.toml", b"2.0", b"0.1"),
    "receipt.json: no such file": lambda run: (run / "receipt.json").unlink(),
    "receipt.json is damaged": lambda run: (run / "receipt.json").write_text("{"),
    "hash in its folder's name": forge,
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_damaged_run_is_never_a_verdict_even_if_it_was_intact_before(tmp_path, problem):
    run = runs.write(runs.seal(tmp_path), effects=FAILING)
    assert headline(page(tmp_path)).startswith("FAIL")
    DAMAGE[problem](run)
    markup = page(tmp_path)
    assert headline(markup).startswith("DAMAGED")
    assert problem in headline(markup)
    assert not {"PASS", "FAIL"} & set(text(markup).split())
    assert str(tmp_path) not in markup


def test_a_recheck_sees_a_verdict_that_does_not_follow_from_the_scores(tmp_path):
    run = runs.write(runs.seal(tmp_path), effects=FAILING)
    run.rename(run.with_name(run.name[:-8] + forge(run)[:8]))
    assert "but the scores give FAIL" in headline(page(tmp_path, recheck=True))
    assert headline(page(tmp_path)).startswith("DAMAGED")


def test_an_earlier_damaged_run_is_owned_up_to(tmp_path):
    sealed = runs.seal(tmp_path)
    (runs.write(sealed, effects=FAILING) / "scores.csv").unlink()
    runs.write(sealed)
    markup = page(tmp_path)
    assert "1 earlier, damaged run" in headline(markup)
    assert "DAMAGED scores.csv is missing" in section(markup, "history")


def test_a_run_copied_from_another_claim_gives_this_one_no_verdict(tmp_path):
    run = runs.write(runs.seal(tmp_path))
    shutil.copytree(run, tmp_path / "artifacts/other/main" / run.name)
    assert "no verdict: this is a run of demo/main" in headline(page(tmp_path, "other"))


def test_amendments_show_their_parents_run_or_not(tmp_path):
    main, first = runs.seal(tmp_path), runs.seal(tmp_path, "demo/first", crops=True)
    runs.write(first, undetected=5)
    parents = {"main": main.seal.sha256, "first": first.seal.sha256}
    amendment = {"parents": parents, "follows_up": "first", "seen": "The lost faces."}
    runs.write(runs.seal(tmp_path, "demo/second", crops=True, amendment=amendment))
    markup = page(tmp_path)
    assert headline(markup).startswith("NOT RUN")
    assert "Set aside by second" in headline(markup, "first")
    assert "Follows up first. It changes no setting of first. Seen by then: The lost faces." in section(
        markup, "history"
    )


def test_old_runs_are_hashed_once(tmp_path, monkeypatch):
    sealed = runs.seal(tmp_path)
    runs.write(sealed)
    page(tmp_path)
    newest, hashed, check = runs.write(sealed), [], history.file_problems
    monkeypatch.setattr(history, "file_problems", lambda run, receipt: hashed.append(run) or check(run, receipt))
    page(tmp_path)
    assert hashed == [newest]


def test_the_index_follows_each_new_report(tmp_path):
    sealed = runs.seal(tmp_path)
    runs.write(sealed)
    index = write_index(tmp_path / "artifacts")
    runs.write(sealed, effects=FAILING)
    write_report(tmp_path / "artifacts", "demo", images=True)
    assert "FAIL demo" in text(index.read_text("utf-8"))


def test_a_renamed_run_keeps_its_place(tmp_path):
    sealed = runs.seal(tmp_path)
    first, second = runs.write(sealed, effects=FAILING), runs.write(sealed)
    first.rename(first.with_name("paper-run"))
    second.rename(second.with_name("1st"))
    line = headline(page(tmp_path, recheck=True))
    assert line.startswith("PASS")
    assert "1 earlier run gave FAIL" in line


def test_an_unknown_claim_is_named_with_the_known_ones(tmp_path):
    runs.write(runs.seal(tmp_path))
    with pytest.raises(ReceiptError, match=r"no run of dome\. Claims with runs: demo"):
        page(tmp_path, "dome")


@pytest.mark.parametrize("scripted", [False, True])
def test_a_human_check_says_who_answered(tmp_path, scripted):
    human_run(tmp_path, scripted=scripted)
    markup = page(tmp_path, "paint", recheck=True)
    assert headline(markup, "human").startswith("NO VERDICT scripted answers" if scripted else "PASS human")
    assert "steered image chosen in 16 of 16" in section(markup, "evidence")
    assert ("scripted answers" in section(markup, "history")) == scripted
