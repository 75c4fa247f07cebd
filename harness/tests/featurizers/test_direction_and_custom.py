from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from refute.base.errors import ModelError
from refute.base.files import sha256
from refute.rules.judge import judge, listed_checks
from refute.rules.table import parse_table
from refute.verdict import Finding
from tests.support import projects
from tests.support.shrunken import WIDTH

OWN = """
import torch

class Own:
    def __init__(self, folder, device):
        self.directions = {directions}

    def encode(self, activations):
        return {features}
"""


def save(path, array):
    save_file({"any_name": array}, path) if path.suffix == ".safetensors" else np.save(path, array)


@pytest.mark.parametrize("name", ["d.npy", "d.safetensors"])
@pytest.mark.parametrize(("shape", "dtype"), [((6,), "float64"), ((3, 6), "float16")])
def test_directions_load_and_encode_nothing(load, tmp_path, name, shape, dtype):
    save(tmp_path / name, array := np.random.default_rng(0).normal(size=shape).astype(dtype))
    directions = load("direction", file=name, features=array.size // 6)
    np.testing.assert_array_equal(directions.directions, np.atleast_2d(array).astype("float32"))
    assert directions.encode(torch.ones(2, 6)) is None


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(6), "direction 0 is zero or not finite"),
        (np.array([[1.0] * 6, [np.nan] * 6]), "direction 1 is zero or not finite"),
        (np.ones((6, 2, 2)), "Save one array"),
        (np.ones((6, 2)), "Transpose"),
        (np.ones(6) * 1j, "cannot load"),
    ],
)
def test_an_unusable_direction_is_refused(load, tmp_path, array, message):
    save(tmp_path / "d.npy", array)
    with pytest.raises(ModelError, match=message):
        load("direction", file="d.npy", features=1)


def test_of_several_arrays_none_is_guessed(load, tmp_path):
    save_file({"mean": np.ones(6), "probe": np.ones(6)}, tmp_path / "d.safetensors")
    with pytest.raises(ModelError, match=r"mean.*probe.*Save one array"):
        load("direction", file="d.safetensors", features=1)


def test_a_pickle_in_an_npy_file_is_never_run(load, tmp_path, pickled_code):
    save(tmp_path / "d.npy", np.array([pickled_code], dtype=object))
    with pytest.raises(ModelError, match="cannot load"):
        load("direction", file="d.npy", features=1)


def test_a_study_of_a_direction_names_its_controls_as_the_weaker_kind(models, tmp_path):
    (tmp_path / "probe").mkdir()
    save(path := tmp_path / "probe/d.npy", np.ones(WIDTH))
    direction = {"kind": "direction", "path": "probe", "file": "d.npy", "features": 1}
    plan = projects.whole_image_plan(models) | {
        "featurizer": direction | {"sha256": {"d.npy": sha256(path.read_bytes())}}
    }
    result = projects.run(sealed := projects.seal(tmp_path, "probe/main", plan), models)
    table = parse_table(result.files["scores.csv"].encode(), Path("scores.csv"), sealed.plan)
    all_hold = dict.fromkeys(listed_checks(sealed.plan), Finding.of(True, 1, 1, ""))
    assert "controls are random directions, the weaker kind" in judge(table, sealed.plan, given=all_hold).notes
    assert result.evidence.steering.densities == {}


@pytest.fixture
def own(load):
    def own(directions="torch.ones(12, 6)", features="activations @ self.directions.T"):
        return load("custom", code="own.py:Own", source=OWN.format(directions=directions, features=features))

    return own


def test_an_own_class_need_not_decode_and_cannot_alter_its_input(own):
    sae, patches = own(features="activations.mul_(2) @ self.directions.T"), torch.ones(2, 6)
    assert sae.encode(patches).tolist() == [[12] * 12] * 2
    assert patches.eq(1).all()
    assert sae.decode(torch.ones(2, 12)) is None


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"directions": "torch.ones(6, 12)"}, "Transpose"),
        ({"directions": "1 / 0"}, "cannot load own.py:Own: ZeroDivisionError"),
        ({"features": "None"}, "the result of encode is a NoneType"),
        ({"features": "activations.topk(2)"}, "not a tensor or an array"),
        ({"features": "activations"}, r"has shape \(2, 6\), not \(2, 12\)"),
        ({"features": "torch.zeros(2, 12) / 0"}, "not finite"),
    ],
)
def test_an_own_class_that_breaks_the_contract_is_named(own, parts, message):
    with pytest.raises(ModelError, match=message):
        own(**parts).encode(torch.ones(2, 6))
