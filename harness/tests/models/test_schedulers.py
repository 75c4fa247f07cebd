"""Steps and noise under every scheduler that is accepted."""

import json
import shutil

import diffusers
import pytest
import torch

from refute.base.errors import ModelError
from refute.fast.generator import FastGenerator
from refute.models.edits.addition import Addition
from refute.models.generators.diffusion import DiffusionGenerator
from refute.models.schedulers import ACCEPTED, PNDM, steered_passes
from refute.plan.intervention import Intervention, Mask
from tests.models import helpers
from tests.support.shrunken import SITE, WIDTH

# Raised inside diffusers.
pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__")
STOCHASTIC = {
    "DPMSolverMultistepScheduler": {"algorithm_type": "sde-dpmsolver++"},
    "DPMSolverSinglestepScheduler": {"algorithm_type": "sde-dpmsolver++"},
    "EDMDPMSolverMultistepScheduler": {"algorithm_type": "sde-dpmsolver++"},
    PNDM: {"skip_prk_steps": True},
}


def set_scheduler(folder, name, **config):
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"scheduler": ["diffusers", name]}))
    (folder / "scheduler/scheduler_config.json").write_text(json.dumps({"_class_name": name} | config))


@pytest.fixture(scope="module")
def generator(models, tmp_path_factory):
    root = tmp_path_factory.mktemp("schedulers")
    shutil.copytree(models / "sd1", root / "sd1")
    return helpers.generator(root, "sd1", steps=2, size=16)


def use(generator, name, at_steps, **config):
    set_scheduler(generator.folder, name, **config)
    generator.pipeline.scheduler = getattr(diffusers, name)(**config)
    intervention = Intervention(site=SITE, feature=0, mask=Mask(), strength=1.0, at_steps=at_steps)
    return DiffusionGenerator.locate(generator.spec, generator.folder, intervention, {})


@pytest.mark.parametrize("name", ACCEPTED)
def test_every_pass_has_a_step_and_every_arm_the_same_noise(generator, name):
    site = use(generator, name, [0, 1], **STOCHASTIC.get(name, {}))
    pixels, finite = generator.generate([("a dog", 3)], site, Addition(torch.zeros(2, WIDTH)))
    assert site.passes == (True,) * len(generator.pipeline.scheduler.timesteps)
    assert finite.all() and helpers.grey_gap(*pixels).mean() < 0.05


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_fast_path_follows_every_scheduler(generator, name):
    site, edit = use(generator, name, [1], **STOCHASTIC.get(name, {})), helpers.steering(generator, count=2)[1]
    pairs = [("a dog", 3), ("a cat", 4)]
    fast, stock = (path.generate(pairs, site, edit).outputs for path in (FastGenerator(generator), generator))
    assert helpers.grey_gap(fast, stock).mean() < 0.05


@pytest.mark.parametrize(
    ("name", "config", "passes"),
    [
        ("EulerDiscreteScheduler", {}, "01001"),
        ("HeunDiscreteScheduler", {}, "001100001"),
        ("KDPM2DiscreteScheduler", {}, "001100001"),
        (PNDM, {"skip_prk_steps": True}, "001001"),
        (PNDM, {}, "00001111000001"),
    ],
)
def test_at_steps_counts_steps(generator, name, config, passes):
    set_scheduler(generator.folder, name, **config)
    assert steered_passes(generator.folder, 5, [1, 4]) == tuple(one == "1" for one in passes)
    (scheduler := getattr(diffusers, name)(**config)).set_timesteps(5)
    assert len(scheduler.timesteps) == len(passes)


def test_only_steered_steps_are_observed(generator):
    def observed(at_steps):
        seen = []
        generator.observe(
            [("a dog", 0)], use(generator, "HeunDiscreteScheduler", at_steps), lambda _, __, output: seen.append(output)
        )
        return torch.stack(seen)

    every = observed(None)
    assert torch.equal(observed([0]), every[:2]) and torch.equal(observed([1]), every[2:])


def test_an_unpaired_scheduler_is_refused_by_name(generator):
    set_scheduler(generator.folder, "DPMSolverSDEScheduler")
    intervention = Intervention(site=SITE, feature=0, mask=Mask(), strength=1.0)
    with pytest.raises(ModelError, match=r"DPMSolverSDEScheduler, which .* the same noise"):
        DiffusionGenerator.locate(generator.spec, generator.folder, intervention, {})
