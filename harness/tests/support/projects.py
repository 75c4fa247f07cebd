"""Small projects for tests: plans over the shrunken models, and the means to seal and run them."""

import hashlib
from pathlib import Path

import tomlkit

from refute.authoring.checks import prepare_seal
from refute.compute.session import Session
from refute.compute.settings import Settings
from refute.plan.sealing import seal_plan
from refute.study.run import run_study

SHARED = Path(__file__).parents[4] / "shared"
TEXTS = {"positive": "an animal with its mouth open", "negative": "an animal with its mouth closed"}
WHOLE_IMAGE_RULES = {
    "set": "whole_image",
    "min_effect": {"clip": 2.0},
    "max_p": 0.01,
    "max_shuffle_pass_rate": 0.01,
    "shuffles": 200,
    "seed": 1,
    "min_seed_effect": 1.0,
    "max_subject_drop": 5.0,
}
CROP_RULES = {
    "set": "crops",
    "min_effect": {"clip": 1.0},
    "max_dropped_pairs": 2,
    "resamples": 200,
    "seed": 1,
    "lower_percentile": 2.5,
    "matched_area_ratio": 1.25,
    "min_matched_pairs": 10,
    "full_frame_area": 0.9,
}


def merged(base, changes):
    """`base` with `changes` laid over it, table by table. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if nested else value
    return {key: value for key, value in result.items() if value is not None}


def pinned(folder):
    """A plan's pins for a folder that stands in for the hub repository of its name."""
    weights = [file for file in sorted(folder.rglob("*")) if file.suffix in (".safetensors", ".pt")]
    hashes = {file.relative_to(folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest() for file in weights}
    return {"repo": f"shrunken/{folder.name}", "revision": "a" * 40, "sha256": hashes}


def whole_image_plan(models, **changes):
    sae = pinned(models / "sae")
    plan = {
        "format": 1,
        "statement": "Feature 0 of a random SAE opens the mouth.",
        "model": pinned(models / "sdxl")
        | {"variant": "fp16", "precision": "float32", "size": 32, "steps": 1, "guidance": 0.0},
        "featurizer": sae | {"kind": "goodfire", "file": next(iter(sae["sha256"])), "features": 256, "k": 10},
        "intervention": {
            "site": "down_blocks.2.attentions.1",
            "feature": 0,
            "mask": {"box": [0.25, 0.25, 0.75, 0.75]},
            "strength": 2.0,
        },
        "data": {"prompts": ["a dog", "a cat"], "seeds": [0, 1]},
        "calibration": {"prompts": ["a goat"], "seeds": [0], "strengths": [1.0, 2.0]},
        "reference": {"prompts": ["a zebra", "a panda"], "seeds": [0]},
        "controls": {"count": 2},
        "measure": TEXTS,
        "scorers": {"clip": pinned(models / "clip") | {"kind": "open_clip"}},
        "rules": WHOLE_IMAGE_RULES,
    }
    return merged(plan, changes)


def detector(models, name):
    if name == "dino":
        own = {"kind": "grounding_dino", "queries": ["animal head. animal face."], "text_threshold": 0.0}
    else:
        own = {"kind": "owl", "queries": ["animal head", "animal face"]}
    return pinned(models / name) | own | {"threshold": 0.0}


def crop_plan(models, detector_name="dino", **changes):
    crops = {
        "detector": detector(models, detector_name),
        "measure": {"crop_scale": 1.3},
        "scorers": {"siglip": pinned(models / "siglip") | {"kind": "siglip"}},
    }
    rules = CROP_RULES | {"min_effect_in_sd": {"siglip": 0.5}}
    return merged(whole_image_plan(models, **crops) | {"rules": rules}, changes)


def write_plan(root, study, plan):
    path = root / "prereg" / f"{study}.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomlkit.dumps(plan))
    return path


def seal(root, study, plan):
    write_plan(root, study, plan)
    return seal_plan(root, study)


def seal_fully(root, study, plan):
    """As `refute seal` does, with its checks, and with the files of models and images locked."""
    write_plan(root, study, plan)
    return seal_plan(root, study, prepare_seal(root, study)[1])


def run(sealed, models=None, **settings):
    with Session(Settings(sealed.root / "artifacts", models=models, **settings), sealed.root) as session:
        return run_study(sealed, session)
