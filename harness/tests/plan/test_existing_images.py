import numpy as np
import pytest
from PIL import ExifTags, Image

from refute.base.errors import ExperimentError, TableError
from refute.base.files import sha256
from refute.base.pictures import decode_png
from refute.plan.reading import read_plan
from refute.receipts.store import Store
from refute.study.existing import import_images
from tests.support import painted, projects

FIRST = "0_baseline.png"
# Dark on the left and light on the right, wider than tall.
GREY = np.tile(np.repeat(np.uint8([40, 200]), 24), (16, 1))
TURNED = Image.Exif()
TURNED[ExifTags.Base.Orientation] = 6


@pytest.fixture
def folder(tmp_path):
    painted.add_study(tmp_path, "c/s")
    return tmp_path / "images/c/s"


@pytest.fixture
def first_image(tmp_path):
    def first_image():
        store = Store(tmp_path / "store")
        units, columns, _ = import_images(tmp_path, read_plan(tmp_path, "c/s").plan, store)
        assert columns["file_sha256"][0] == sha256((tmp_path / "images/c/s" / FIRST).read_bytes())
        return np.asarray(decode_png(store.read_image(units[0].outputs["baseline"]))).astype(int)

    return first_image


def edit_manifest(folder, old, new):
    (folder / "manifest.csv").write_text((folder / "manifest.csv").read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P")]
    + [("JPEG", mode) for mode in ("RGB", "L", "CMYK")]
    + [("WEBP", mode) for mode in ("RGB", "RGBA")],
)
@pytest.mark.parametrize("turned", [False, True])
def test_every_format_and_mode_reads_as_a_viewer_shows_it(folder, first_image, kind, mode, turned):
    stored, options = (np.rot90(GREY), {"exif": TURNED}) if turned else (GREY, {})
    Image.fromarray(stored).convert(mode).save(folder / FIRST, kind, quality=100, lossless=True, **options)
    np.testing.assert_allclose(first_image(), np.dstack([GREY] * 3), atol=2 if kind == "JPEG" else 0)


def test_sixteen_bits_are_scaled_and_not_clipped(folder, first_image):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(folder / FIRST)
    np.testing.assert_array_equal(first_image()[:, :, 0], GREY)


@pytest.mark.parametrize("kind", ["PNG", "WEBP"])
def test_transparency_lies_over_white(folder, first_image, kind):
    Image.fromarray(np.uint8([[[9, 9, 9, 0], [0, 0, 0, 102], [9, 9, 9, 255]]])).save(
        folder / FIRST, kind, lossless=True
    )
    assert first_image()[0, :, 0].tolist() == [255, 153, 9]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: Image.new("RGB", (4, 4)).save(path, "GIF"), "it is not PNG, JPEG or WebP"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "truncated"),
        (lambda path: Image.new("1", (8000, 8000)).save(path), "is over 50,000,000 pixels"),
    ],
)
def test_an_unreadable_image_is_named(folder, first_image, spoil, message):
    spoil(folder / FIRST)
    with pytest.raises(ExperimentError, match=f"{FIRST} cannot be read as an image: .*{message}"):
        first_image()


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("absent.png", "line 2: there is no file .*absent.png"),
        ("../s/0_target.png", "line 3: 0_target.png is already on line 2"),
        ("", "line 2: file is not a path"),
    ],
)
def test_a_bad_manifest_row_is_named(folder, first_image, new, message):
    edit_manifest(folder, FIRST, new)
    with pytest.raises(TableError, match=message):
        first_image()


def test_a_windows_path_finds_its_file(folder, first_image):
    edit_manifest(folder, FIRST, f"..\\s\\{FIRST}")
    assert first_image().shape == (16, 16, 3)


def test_a_hash_in_the_manifest_pins_its_image(folder, first_image):
    edit_manifest(folder, "arm,file", "arm,file,sha256")
    edit_manifest(folder, FIRST, f"{FIRST},{sha256((folder / FIRST).read_bytes()).upper()}")
    first_image()
    Image.new("RGB", (4, 4)).save(folder / FIRST)
    with pytest.raises(TableError, match=r"line 2: .* not the sealed one"):
        first_image()


def test_a_study_takes_mixed_sizes_and_says_that_it_did_not_make_them(tmp_path):
    sealed = painted.add_study(tmp_path, "c/s")
    path = tmp_path / "images/c/s" / FIRST
    Image.open(path).resize((301, 7)).save(path, "WEBP", lossless=True)
    result = projects.run(sealed)
    assert result.judgement.verdict == "PASS"
    assert any("did not make" in note for note in result.evidence_notes)
