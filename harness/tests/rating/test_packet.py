import io
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from hypothesis.strategies import integers, just, tuples
from PIL import Image

from refute.base.errors import ExperimentError, PlanError, ReceiptError, SealError
from refute.base.pictures import decode_png
from refute.plan.sealing import open_sealed
from refute.rating import png
from refute.rating.custody import Custody
from refute.rating.key import draw_key
from refute.rating.packet import image_name, pack
from refute.receipts.runs import latest_run
from refute.receipts.store import Store
from tests.rating import helpers
from tests.support import projects


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*.*")}


def repaint(root, draw):
    """As if these had been the study's images from the start."""
    shutil.rmtree(root / "artifacts")
    (root / "prereg/paint/main.first-run.json").unlink()
    for number, file in enumerate(sorted((root / "images").rglob("*.png"))):
        Image.fromarray(draw(file.stem.partition("_")[2], np.random.default_rng(number))).save(file)
    helpers.run_main(root)


@given(arrays.arrays(np.uint8, tuples(integers(1, 9), integers(1, 9), just(3))))
def test_a_padded_file_decodes_to_the_same_pixels(pixels):
    file = png.padded(pixels.shape[1::-1], png.compress(pixels, "secret", turn=1), 1000, "secret")
    Image.open(io.BytesIO(file)).verify()
    assert np.array_equal(decode_png(file), pixels)


def test_files_differ_only_in_pixels_even_if_steered_images_compress_far_better(root):
    repaint(root, lambda arm, rng: rng.integers(1, 8 if arm == "target" else 256, (48, 48, 3), np.uint8))
    packed = pack(helpers.add_human(root))
    files = sorted((packed.packet / "images").iterdir())
    assert len(files) == 40
    for leak in [
        lambda file: file.stat().st_size,
        lambda file: file.stat().st_mtime_ns,
        lambda file: file.stat().st_mode,
        # The header, and the length of the only data chunk.
        lambda file: file.read_bytes()[:41],
    ]:
        assert len(set(map(leak, files))) == 1
    assert all(len(zlib.compress(file.read_bytes(), 9)) >= 0.995 * file.stat().st_size for file in files)
    assert all(Image.open(file).info == {} for file in files)
    for left, right in zip(files[::2], files[1::2], strict=True):
        # Past the headers, no run of bytes is on both sides, even in a catch pair.
        runs = [
            {data[at : at + 32] for at in range(100, len(data) - 32)} for data in map(Path.read_bytes, (left, right))
        ]
        assert not runs[0] & runs[1]
    store = Store.of(root / "artifacts")
    for number, pair in enumerate(packed.dossier.key.pairs, start=1):
        for side in ("left", "right"):
            shown = Image.open(packed.packet / "images" / image_name(number, side))
            assert np.array_equal(shown, decode_png(store.read_image(getattr(pair, side))))


def test_two_keys_give_the_same_names_and_page(root, tmp_path):
    helpers.add_human(root)
    twin = shutil.copytree(root, tmp_path / "twin")
    first, second = (pack(helpers.custody(folder)) for folder in (root, twin))
    assert first.dossier.key.pairs != second.dossier.key.pairs
    assert contents(first.packet).keys() == contents(second.packet).keys()
    pages = [(one.packet / "index.html").read_text().replace(one.dossier.register.key, "") for one in (first, second)]
    assert pages[0] == pages[1]
    assert not re.search("paint|steered|baseline|animal|[0-9a-f]{32}", pages[0] + first.packet.name)
    assert not first.key_file.is_relative_to(first.packet.parent)


def test_sides_places_and_catch_images_are_fair_draws(root):
    dossier = pack(helpers.add_human(root)).dossier
    targets = {twins.target for twins in dossier.source.twins}
    keys = [draw_key(dossier.sealed, dossier.source, "") for _ in range(500)]
    lefts = [sum(pair.steered == "left" for pair in key.pairs) for key in keys]
    catches = [(at, pair) for key in keys for at, pair in enumerate(key.pairs) if not pair.steered]
    # The draws cannot be seeded, so each bound is over six standard errors wide.
    assert np.mean(lefts) == pytest.approx(8, abs=0.6)
    assert np.var(lefts) == pytest.approx(4, abs=1.7)
    assert np.mean([pair.left in targets for _, pair in catches]) == pytest.approx(0.5, abs=0.08)
    assert np.mean([at for at, _ in catches]) == pytest.approx(9.5, abs=0.9)


def test_packing_again_gives_the_same_packet(root, tmp_path):
    custody = helpers.add_human(root)
    first = pack(custody)
    before, register = contents(first.packet), custody.register_path.read_bytes()
    assert contents(pack(custody, tmp_path / "other").packet) == contents(pack(custody).packet) == before
    assert custody.register_path.read_bytes() == register


def test_other_artifacts_do_not_give_a_second_key(root, tmp_path):
    custody = helpers.add_human(root)
    elsewhere = shutil.copytree(custody.artifacts, tmp_path / "elsewhere")
    pack(custody)
    with pytest.raises(SealError, match="A plan has one key"):
        pack(Custody(custody.sealed, elsewhere))


@pytest.mark.parametrize(
    ("out", "message"),
    [("artifacts", "would hold the key"), ("prereg", "something else"), ("readers.py", "something else")],
)
def test_unsafe_destinations_are_refused_and_seal_nothing(root, out, message):
    custody = helpers.add_human(root)
    with pytest.raises(ExperimentError, match=message):
        pack(custody, root / out)
    assert custody.register() is None


def test_images_whose_size_tells_the_arm_are_refused(root):
    repaint(root, lambda arm, rng: rng.integers(1, 256, (16, 20 if arm == "target" else 16, 3), np.uint8))
    custody = helpers.add_human(root)
    with pytest.raises(ExperimentError, match="differ in size"):
        pack(custody)
    assert custody.register() is None
    assert [path.name for path in (custody.artifacts / "_packets").iterdir()] == [".gitignore"]


@pytest.mark.parametrize(("lost", "message"), [("paint", "Run that study first"), ("_store", "missing or damaged")])
def test_packing_needs_the_run_and_its_images(root, lost, message):
    shutil.rmtree(root / "artifacts" / lost)
    with pytest.raises(ExperimentError, match=message):
        pack(helpers.add_human(root))


def test_a_relabelled_score_table_is_refused(root):
    scores = latest_run(root / "artifacts", open_sealed(root, "paint/main")) / "scores.csv"
    scores.write_text(
        scores.read_text().replace("target", "x").replace("planted", "target").replace(",x,", ",planted,")
    )
    with pytest.raises(ReceiptError, match="does not match its hash"):
        pack(helpers.add_human(root))


def test_a_plan_may_rate_some_of_the_seeds(root):
    pairs = pack(helpers.add_human(root, seeds=[1])).dossier.key.pairs
    assert (len(pairs), {pair.seed for pair in pairs}) == (12, {1})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "Human"}, "kind is 'Human'"),
        ({"images_from": "other"}, "add it to \\[amendment.parents\\]"),
        ({"amendment": {"follows_up": "main"}}, "takes no other study's place"),
        ({"raters": ["Rater 1", "rater_1"]}, "list each rater once"),
        ({"raters": []}, "raters"),
        ({"rules": {"min_share": 70}}, "rules.min_share"),
        ({"seeds": [7]}, "main has no seed 7"),
        ({"catch_pairs": 17}, "at most 16"),
        ({"rules": {"max_p": 1e-6}}, "no answers on 16 pairs"),
        ({"rules": {"max_p": 1e-3}}, "no answers on 8 prompts"),
    ],
)
def test_bad_plans_are_refused_before_anyone_rates(root, changes, message):
    with pytest.raises(PlanError, match=message):
        projects.seal(root, helpers.STUDY, helpers.human_plan(root, **changes))
        pack(helpers.custody(root))
