"""Scorers and detectors against their libraries used by hand, and their fast paths against both."""

import open_clip
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from refute.base.pictures import Crop, Detection
from refute.fast.grounding_dino import FastGroundingDino
from refute.fast.towers import FastOwl, FastScorer
from tests.models import helpers

TEXTS = ["a dog", "a very lazy dog over the fox"]
PIXELS, IMAGES = helpers.noise_images(2, 61)


def by_hand(folder):
    if folder.name == "clip":
        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        image, texts = (
            model.eval().encode_image(transform(IMAGES[0])[None]),
            model.encode_text(open_clip.tokenize(TEXTS)),
        )
        return (normalize(image) @ normalize(texts).T)[0]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS, padding="max_length", return_tensors="pt")
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(IMAGES[0], return_tensors="pt").pixel_values
    output = transformers.AutoModel.from_pretrained(folder)(tokens.input_ids, pixels)
    return (output.image_embeds @ output.text_embeds.T)[0]


@pytest.fixture(scope="module", params=["clip", "siglip"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def scorer(models, name):
    return helpers.scorer(models, name)


def test_a_scorer_gives_its_librarys_cosines(models, name, scorer):
    expected = by_hand(models / name)
    torch.testing.assert_close(scorer.similarity(IMAGES[0], TEXTS), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(FastScorer(scorer).similarity(PIXELS, None, TEXTS)[0], expected, atol=1e-4, rtol=0)


def test_trap_a_texts_embedding_is_the_same_alone_or_beside_a_longer_one(models, name):
    alone, beside = (helpers.scorer(models, name).embed_texts(texts) for texts in (TEXTS[:1], TEXTS))
    assert torch.equal(alone[0], beside[0])


edges = st.lists(st.integers(0, 61), min_size=2, max_size=2, unique=True).map(sorted)


@given(across=edges, down=edges)
def test_trap_preprocessing_matches_the_stock_processor_on_any_crop(scorer, across, down):
    crops = [Crop(0, 0, 61, 61), Crop(across[0], down[0], across[1], down[1])]
    preprocess = FastScorer(scorer).preprocess
    stock = torch.cat([scorer.preprocess(image.crop(crop)) for image, crop in zip(IMAGES, crops, strict=True)])
    levels = (preprocess(PIXELS, crops) - stock).abs() * 255 * torch.tensor(preprocess.std)[:, None, None]
    assert levels.max() < 1.01
    assert levels.mean() < 0.05


@pytest.mark.parametrize("name", ["owlv2", "owlv2_small", "owlvit", "dino"])
def test_a_detectors_fast_path_gives_the_stock_boxes(models, name):
    detector = helpers.detector(models, name)
    pixels, images = helpers.noise_images(2, 32)
    fast = (FastGroundingDino(detector) if name == "dino" else FastOwl(detector, 32)).detect(pixels)
    for at, image in enumerate(images):
        stock = detector.detect(image)
        torch.testing.assert_close(fast.boxes[at], stock.boxes[0], atol=0.02, rtol=0)
        torch.testing.assert_close(fast.logits[at], stock.logits[0], atol=2e-3, rtol=0)
        assert stock.logits.std() > 0.02


@pytest.mark.parametrize("name", ["owlv2", "owlvit", "dino"])
def test_the_best_box_is_that_of_the_stock_post_processing_on_an_oblong_image(models, name):
    detector, image = helpers.detector(models, name), IMAGES[0].crop((0, 0, 61, 40))
    output = detector.model(**detector.processor(image, return_tensors="pt"), **detector.tokens)
    (found,) = detector.processor.post_process_object_detection(output, threshold=0, target_sizes=[(40, 61)])
    best = found["scores"].argmax()
    torch.testing.assert_close(
        detector.detect(image).best()[0], torch.cat([found["boxes"][best], found["scores"][best, None]])
    )


def test_a_grounding_dino_box_needs_a_word_above_the_text_threshold(models):
    detector = helpers.detector(models, "dino", text_threshold=0.25)
    # Tokens: [CLS] animal head . animal face . [SEP]
    chances = torch.full((1, 3, 8), 0.01)
    chances[0, 0, [0, 3, 7]] = 0.9
    chances[0, 1, [3, 5]] = torch.tensor([0.6, 0.3])
    chances[0, 2, 2] = 0.5
    boxes = torch.tensor([[[0.5, 0.5, side, side] for side in (0.2, 0.4, 0.6)]])
    assert detector.candidates(boxes, chances.logit(), 100, 100).best()[0].tolist() == pytest.approx(
        [30, 30, 70, 70, 0.6]
    )
    assert detector.candidates(boxes[:, :1], chances[:, :1].logit(), 100, 100).best()[0, 4] == -1


def test_area_is_of_the_unclipped_box_and_capped_at_one():
    assert Detection(-10, 0, 40, 20, 1, 100, 100).area == 0.1
    assert Detection(-10, -10, 110, 110, 1, 100, 100).area == 1


def test_a_crop_is_a_square_about_the_centre_clipped_to_the_image():
    assert Detection(40, 45, 60, 55, 1, 100, 100).crop(1.3) == (37, 37, 63, 63)
    assert Detection(-10, 80.4, 20, 100, 1, 100, 100).crop(1.3) == (0, 71, 24, 100)


@given(st.floats(-50, 150), st.floats(-50, 150), st.floats(1e-6, 300))
def test_a_crop_is_never_empty(x, y, side):
    crop = Detection(x, y, x + side, y + side, 1, 100, 80).crop(1.3)
    assert 0 <= crop.left < crop.right <= 100
    assert 0 <= crop.top < crop.bottom <= 80
