"""Score tables, as people and spreadsheets save them. Manifests share their reader."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

from refute.base import limits
from refute.base.errors import TableError
from refute.base.tabular import write_rows
from refute.rules.table import parse_table, read_table

PROMPTS = ["a caf\u00e9", "=1+1"]
ARMS = ["baseline", "target", "planted", "random_2", "random_10"]
ROWS = [[*key, at - 7.5, 0.25] for at, key in enumerate(product(PROMPTS, [0, 1], ARMS))]
CLEAN = write_rows(["prompt", "seed", "arm", "clip", "area"], ROWS).decode()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
SAME = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "capitals and spaces": CLEAN.upper().replace(",", " , "),
    "title and empty rows": "Scores, final\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
    "reversed": HEADER + "".join(reversed(LINES)),
    "an index column": "," + HEADER + "".join(f"{at},{line}" for at, line in enumerate(LINES)),
    "decomposed accents": CLEAN.replace("\u00e9", "e\u0301"),
    "typeset minus, float seeds": CLEAN.replace("-", "\N{MINUS SIGN}").replace(",1,", ",1.0,"),
    "no apostrophe, other arm spelling": CLEAN.replace("'", "").replace("random_", "Random "),
}
BROKEN = {
    "there is no row for '=1+1', seed 1, random_10": "".join([HEADER, *LINES[:-1]]),
    "line 22: 'a café', seed 0, baseline is already on line 2": CLEAN + LINES[0],
    "line 2: the prompt 'a cat' is not in the plan": CLEAN.replace("a caf\u00e9", "a cat"),
    "line 7: the seed '5' is not in the plan": CLEAN.replace(",1,", ",5,"),
    "line 3: the arm 'steered' is not baseline": CLEAN.replace("target", "steered"),
    "random_10 is one more random feature than the plan's 2": CLEAN.replace("random_10", "random_3", 1),
    "1 random features, where the plan has 2": "".join(line for line in [HEADER, *LINES] if "random_2" not in line),
    "random_7446 is the claimed feature itself": CLEAN.replace("random_10", "random_7446"),
    "no rows for random_2, which the plan names": CLEAN.replace("random_2", "random_3"),
    "line 2: clip is empty, where a finite score is due": CLEAN.replace("-7.5", ""),
    "line 2: clip is nan, where": CLEAN.replace("-7.5", "nan"),
    "line 2: clip is '#DIV/0!', which is not a plain number": CLEAN.replace("-7.5", "#DIV/0!"),
    "line 2: 6 cells under 5 columns": CLEAN.replace("-7.5", "-7,5"),
    "line 2: area is 25.0. Give a share": CLEAN.replace("0.25", "25"),
    "line 21: the row ends before its area cell": CLEAN.removesuffix(",0.25\n"),
    "no column named area": CLEAN.replace("area", "size"),
    "the column clip appears twice": CLEAN.replace("area", "area,CLIP"),
    "no rows under the header": HEADER,
    "has format 2. Upgrade": CLEAN.replace("area", "area,format").replace("0.25", "0.25,2"),
}


@pytest.fixture
def plan(read):
    return read("amendment_2", data={"prompts": PROMPTS, "seeds": [0, 1]}, controls={"count": 2, "named": [2]})


@pytest.mark.parametrize("form", SAME)
def test_every_ordinary_form_gives_the_same_table(plan, form):
    table = parse_table(SAME[form].encode(), Path("s.csv"), plan)
    assert table.arms == tuple(ARMS)
    assert table.columns["clip"].flatten().tolist() == [row[3] for row in ROWS]
    assert (table.columns["area"] == 0.25).all()


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_table_names_its_line_and_cause(plan, message):
    with pytest.raises(TableError, match=r"^s\.csv") as error:
        parse_table(BROKEN[message].encode(), Path("s.csv"), plan)
    assert message in str(error.value)


@pytest.mark.parametrize("empty", ["", "NA"])
def test_an_image_with_no_detection_needs_no_score(plan, empty):
    table = parse_table(CLEAN.replace("-7.5,0.25", f"{empty},{empty}").encode(), Path("s.csv"), plan)
    assert np.argwhere(np.isnan(table.columns["area"])).tolist() == [[0, 0, 0]]


def test_a_prompt_is_never_written_as_a_formula():
    assert LINES[-1].startswith("'=1+1,")


def test_a_table_past_the_limit_is_refused_unread(plan, tmp_path):
    with (tmp_path / "s.csv").open("wb") as file:
        file.truncate(limits.TABLE_BYTES + 1)
    with pytest.raises(TableError, match="over the limit of 512 MiB"):
        read_table(tmp_path / "s.csv", plan)
