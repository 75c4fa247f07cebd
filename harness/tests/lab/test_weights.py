"""The shipped weights, through the stock libraries alone and against the pixel reader."""

from pathlib import Path

import diffusers
import open_clip
import pytest
import torch
import transformers
from torchvision.transforms.functional import to_pil_image

from refute.lab import SAE_TOP_K, WEIGHTS
from refute.lab.prompts import CONCEPTS
from refute.lab.reader import change, read
from refute.lab.species import CALIBRATION, SPECIES
from refute.lab.stock import Generator
from refute.lab.world import draw, head_boxes, posed
from refute.plan.sealing import open_sealed

ROOT = Path(__file__).parents[3]
Detector = transformers.AutoModelForZeroShotObjectDetection


@pytest.fixture(scope="module")
def generator():
    return Generator()


@pytest.fixture(scope="module")
def plan():
    return open_sealed(ROOT, "lab_mouth/main").scored_plan


@pytest.fixture(scope="module")
def baselines(generator, plan):
    """Each test prompt once, with the seeds in turn."""
    pairs = [(prompt, row % 5) for row, prompt in enumerate(plan.data.prompts)]
    return pairs, torch.cat([generator.baseline(*pair) for pair in pairs])


@pytest.fixture(scope="module")
def scorers():
    """For each scorer, a function from images and texts to 100 x their cosines."""
    name = f"local-dir:{WEIGHTS / 'clip'}"
    clip, _, preprocess = open_clip.create_model_and_transforms(name, require_pretrained=True)
    siglip = transformers.SiglipModel.from_pretrained(WEIGHTS / "siglip")
    processor = transformers.AutoProcessor.from_pretrained(WEIGHTS / "siglip")

    @torch.no_grad()
    def by_clip(images, texts):
        pixels = torch.stack([preprocess(to_pil_image(image)) for image in images])
        return 100 * clip.encode_image(pixels, True) @ clip.encode_text(open_clip.tokenize(texts), True).T

    @torch.no_grad()
    def by_siglip(images, texts):
        output = siglip(**processor(images=list(images), text=texts, padding="max_length", return_tensors="pt"))
        return 100 * output.image_embeds @ output.text_embeds.T

    return {"clip": by_clip, "siglip": by_siglip}


def score(scorer, images, concept):
    cosines = scorer(images, [f"a photo of an animal {phrase}" for phrase in CONCEPTS[concept]])
    return cosines[:, 0] - cosines[:, 1]


def test_they_fit_in_20_mb():
    assert sum(file.stat().st_size for file in WEIGHTS.rglob("*") if file.is_file()) < 20e6


@pytest.mark.parametrize(
    ("folder", "loader"),
    [
        ("generator/unet", diffusers.UNet2DConditionModel),
        ("generator/vae", diffusers.AutoencoderKL),
        ("generator/text_encoder", transformers.CLIPTextModel),
        ("generator/text_encoder_2", transformers.CLIPTextModelWithProjection),
        ("siglip", transformers.SiglipModel),
        ("owl", Detector),
        ("owl_2", Detector),
    ],
)
def test_the_stock_call_loads_every_key_in_fp32(folder, loader):
    model, report = loader.from_pretrained(WEIGHTS / folder, output_loading_info=True)
    assert not any(report.values())
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


@pytest.mark.parametrize(
    ("claim", "mouth", "area", "pixels"),
    [
        ("lab_mouth", (0.55, 0.75), (0.96, 1.04), 0.003),
        ("lab_zoom", (-0.06, 0.06), (1.28, 1.42), 0.03),
        ("lab_null", (-0.06, 0.06), (0.96, 1.04), 0.15),
    ],
)
def test_the_truth_of_each_claim_holds_for_every_test_prompt(generator, baselines, claim, mouth, area, pixels):
    pairs, before = baselines
    by = change(before, generator.as_claimed(ROOT, claim, pairs))
    assert by.pixels.min() > pixels
    for values, (least, most) in [(by.mouth, mouth), (by.log_area.exp(), area)]:
        assert least < values.min() and values.max() < most


def test_face_size_depends_on_both_prompt_and_seed(generator, plan):
    one_seed = [generator.baseline(prompt, 1) for prompt in plan.data.prompts[:8]]
    one_prompt = [generator.baseline(plan.data.prompts[0], seed) for seed in range(8)]
    assert read(torch.cat(one_seed)).size.std() > 0.008
    assert read(torch.cat(one_prompt)).size.std() > 0.008


def test_enough_features_are_live_for_99_matched_controls(generator, plan):
    sae = torch.load(WEIGHTS / "sae" / "sae.pt", weights_only=True)
    activations = generator.activations((prompt, 0) for prompt in plan.reference.prompts)
    features = activations @ sae["encoder.weight"].float().T + sae["encoder.bias"]
    values, places = features.flatten(1).topk(SAE_TOP_K * activations.shape[1])
    assert plan.featurizer.k == SAE_TOP_K
    assert len((places[values > 0] % features.shape[2]).unique()) >= 512


@pytest.mark.parametrize("concept", CONCEPTS)
def test_both_scorers_see_what_the_prompt_asks_for(generator, scorers, concept):
    more, less = (
        torch.cat([generator.baseline(f"a photo of a {animal} {phrase}", 0) for animal in CALIBRATION])
        for phrase in CONCEPTS[concept]
    )
    for scorer in scorers.values():
        assert (score(scorer, more, concept) - score(scorer, less, concept)).min() > 5


def test_both_scorers_know_the_subject(scorers, baselines):
    pairs, images = baselines
    for scorer in scorers.values():
        assert scorer(images, [prompt for prompt, _ in pairs]).argmax(1).tolist() == list(range(len(pairs)))


def test_only_clip_takes_a_close_up_for_an_open_mouth(scorers):
    scenes = posed(torch.arange(len(SPECIES)), torch.zeros(len(SPECIES), 8))
    far, near = draw(scenes), draw(scenes._replace(size=1.15 * scenes.size))
    rise = {name: score(scorer, near, "mouth") - score(scorer, far, "mouth") for name, scorer in scorers.items()}
    assert rise["clip"].min() > 2.5
    assert rise["siglip"].abs().max() < 0.5


@pytest.mark.parametrize("folder", ["owl", "owl_2"])
def test_a_detector_finds_the_head_and_only_when_asked_for_it(folder):
    torch.manual_seed(0)
    scenes = posed(torch.arange(len(SPECIES)), 2 * torch.rand(len(SPECIES), 8) - 1)
    processor = transformers.AutoProcessor.from_pretrained(WEIGHTS / folder)
    queries = [["animal head", "animal face", "car"]] * len(SPECIES)
    with torch.no_grad():
        inputs = processor(images=list(draw(scenes)), text=queries, return_tensors="pt")
        output = Detector.from_pretrained(WEIGHTS / folder)(**inputs)
    confidence, best = output.logits[..., :2].amax(2).sigmoid().max(1)
    assert confidence.min() > 0.1 > output.logits[..., 2].sigmoid().max()
    assert (output.pred_boxes[range(len(best)), best] - head_boxes(scenes)).abs().max() < 0.02
