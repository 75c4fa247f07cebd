import pytest

from refute.base.errors import PlanError
from refute.base.files import read_bytes, size_text, write_without_loss
from refute.base.limits import MIB


def test_a_write_takes_the_first_name_at_which_nothing_is_lost(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"mine")
    (tmp_path / "a-2.csv").mkdir()
    (tmp_path / "a-3.csv").symlink_to("nowhere")
    names = [write_without_loss(tmp_path / "a.csv", data).name for data in (b"one", b"two", b"one")]
    assert names == ["a-4.csv", "a-5.csv", "a-4.csv"]
    assert write_without_loss(tmp_path / "a.csv", b"three", replaceable=b"two".__eq__).name == "a-5.csv"
    assert [(tmp_path / name).read_bytes() for name in ("a.csv", "a-4.csv", "a-5.csv")] == [b"mine", b"one", b"three"]


def test_no_size_is_rounded_to_nothing_or_to_its_limit(tmp_path):
    assert [size_text(size) for size in (40, 40_000, 3 * MIB, 2**31)] == ["40 B", "39.1 KiB", "3.0 MiB", "2.0 GiB"]
    (tmp_path / "plan").write_bytes(bytes(MIB + 7))
    with pytest.raises(PlanError, match="the file is over the limit of 1 MiB, by 7 B"):
        read_bytes(tmp_path / "plan", MIB, PlanError)
