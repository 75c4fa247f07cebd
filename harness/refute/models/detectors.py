"""Open-vocabulary detectors, run the stock way: one image at a time, through their processors."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import box_convert

from refute.base import usercode
from refute.base.errors import ModelError
from refute.models.loading import (
    Loading,
    config_in,
    image_processor_in,
    pretrained,
    random_weights,
    reading,
    tokenizer_in,
)
from refute.models.texts import TextLimit
from refute.plan.models import DetectorSpec

OWL_CLASSES = {"owlvit": "OwlViTForObjectDetection", "owlv2": "Owlv2ForObjectDetection"}
SOUND_GROUNDING_DINO = (5, 23)


class Candidates(NamedTuple):
    # (image, candidate, 4): left, top, right, bottom, in pixels.
    boxes: Tensor
    # (image, candidate): minus infinity for one that is ruled out. Logits, because sigmoids round to ties.
    logits: Tensor
    # (image,). A NaN passes no threshold, so unchecked it would look like no detection.
    finite: Tensor

    def best(self) -> Tensor:
        """(image, 5): the best box and its score, which is -1 if every candidate is ruled out."""
        logits, index = self.logits.max(1, keepdim=True)
        boxes = self.boxes.gather(1, index[:, :, None].expand(-1, 1, 4))[:, 0]
        return torch.cat([boxes, torch.where(logits > -torch.inf, logits.sigmoid(), -1)], 1)


def _candidates(boxes: Tensor, logits: Tensor, width: int, height: int) -> Candidates:
    """From centred boxes as shares of the image, and logits as (image, candidate, text)."""
    finite = boxes.isfinite().flatten(1).all(1) & logits.isfinite().flatten(1).all(1)
    corners = box_convert(boxes.float(), "cxcywh", "xyxy")
    corners[..., 0::2] *= width
    corners[..., 1::2] *= height
    return Candidates(corners, logits.float().amax(-1), finite)


class Detector(ABC):
    @abstractmethod
    def detect(self, image: Image) -> Candidates: ...

    @staticmethod
    def text_limits(spec: DetectorSpec, folder: Path, *, rehearse: bool) -> list[TextLimit]:
        return []


def _config(folder: Path, *model_types: str) -> transformers.PretrainedConfig:
    config = config_in(folder)
    if config.model_type not in model_types:
        raise ModelError(f"{folder} holds a {config.model_type} model. Correct the detector's kind.")
    return config


class Owl(Detector):
    def __init__(self, spec: DetectorSpec, loading: Loading) -> None:
        config = _config(loading.folder, *OWL_CLASSES)
        self.device, self.pads_to_square = loading.device, config.model_type == "owlv2"
        self.processor = image_processor_in(loading.folder)
        self.model = pretrained(getattr(transformers, OWL_CLASSES[config.model_type]), loading, torch.float32)
        if loading.rehearse:
            _spread_heads(loading, self.model.box_head, self.model.class_head)
        length = config.text_config.max_position_embeddings
        tokenizer = tokenizer_in(loading.folder, rehearse=loading.rehearse)
        self.tokens = tokenizer(spec.queries, padding="max_length", max_length=length, return_tensors="pt")
        self.tokens.to(self.device)

    @staticmethod
    def text_limits(spec: DetectorSpec, folder: Path, *, rehearse: bool) -> list[TextLimit]:
        positions = _config(folder, *OWL_CLASSES).text_config.max_position_embeddings
        return [TextLimit.of(tokenizer_in(folder, rehearse=rehearse), positions)]

    def detect(self, image: Image) -> Candidates:
        pixels = self.processor(images=image, return_tensors="pt").pixel_values.to(self.device)
        output = self.model(self.tokens.input_ids, pixels, attention_mask=self.tokens.attention_mask)
        return self.candidates(output.pred_boxes, output.logits, *image.size)

    def candidates(self, boxes: Tensor, logits: Tensor, width: int, height: int) -> Candidates:
        if self.pads_to_square:
            width = height = max(width, height)
        return _candidates(boxes, logits, width, height)


class GroundingDino(Detector):
    def __init__(self, spec: DetectorSpec, loading: Loading) -> None:
        self.device = loading.device
        self.processor = image_processor_in(loading.folder)
        self.model = pretrained(transformers.GroundingDinoForObjectDetection, loading, torch.float32)
        # A rehearsal keeps the best box whatever its score.
        self.text_threshold = None if loading.rehearse else spec.text_threshold
        if loading.rehearse:
            _spread_heads(loading, self.model.bbox_embed[0].layers[-1])
            self.model.model.decoder.layer_norm.weight.mul_(0.05)
        tokenizer = tokenizer_in(loading.folder, rehearse=loading.rehearse)
        self.tokens = tokenizer(spec.queries, return_tensors="pt").to(self.device)
        not_words = {*tokenizer.all_special_ids, tokenizer.convert_tokens_to_ids(".")}
        is_word = [token not in not_words for token in self.tokens.input_ids[0].tolist()]
        self.is_word = torch.tensor(is_word, device=self.device)

    @staticmethod
    def text_limits(spec: DetectorSpec, folder: Path, *, rehearse: bool) -> list[TextLimit]:
        if tuple(map(int, transformers.__version__.split(".")[:2])) < SOUND_GROUNDING_DINO:
            raise ModelError(
                f"transformers {transformers.__version__} computes Grounding DINO's text positions wrongly. "
                "Install 5.23 or later."
            )
        positions = _config(folder, "grounding-dino").max_text_len
        return [TextLimit.of(tokenizer_in(folder, rehearse=rehearse), positions)]

    def detect(self, image: Image) -> Candidates:
        return self.detect_with_matches(image)[0]

    def detect_with_matches(self, image: Image) -> tuple[Candidates, Tensor]:
        """With how well each of the encoder's proposals matches the text, which the audit compares."""
        output = self.model(**self.processor(images=image, return_tensors="pt").to(self.device), **self.tokens)
        found = self.candidates(output.pred_boxes, output.logits[..., : len(self.is_word)], *image.size)
        return found, output.enc_outputs_class.amax(-1)

    def candidates(self, boxes: Tensor, logits: Tensor, width: int, height: int) -> Candidates:
        found = _candidates(boxes, logits, width, height)
        if self.text_threshold is None:
            return found
        # The stock post-processing uses the text threshold only to label a box, never to drop it.
        named = ((logits.sigmoid() > self.text_threshold) & self.is_word).any(-1)
        return found._replace(logits=found.logits.masked_fill(~named, -torch.inf))


def _spread_heads(loading: Loading, *heads: torch.nn.Module) -> None:
    """As initialised, the heads give fixed or saturated outputs, on which any audit would pass."""
    with random_weights(loading.device):
        for module in (module for head in heads for module in head.modules()):
            if isinstance(module, torch.nn.Linear):
                module.reset_parameters()


class CustomDetector(Detector):
    """The user's `Class(folder, device)`, with `detect(image, queries)` giving (left, top, right, bottom, score)s."""

    def __init__(self, spec: DetectorSpec, loading: Loading) -> None:
        self.code, self.queries = str(spec.code), spec.queries
        with reading(Path(self.code)):
            self.own = usercode.load(self.code, loading.code)(loading.folder, loading.device)

    def detect(self, image: Image) -> Candidates:
        rows = torch.as_tensor(self.own.detect(image, list(self.queries)), dtype=torch.float32).cpu()
        if not rows.numel():
            return Candidates(torch.zeros(1, 1, 4), torch.full((1, 1), -torch.inf), torch.tensor([True]))
        if rows.shape[1:] != (5,) or (rows[:, 2:4] <= rows[:, :2]).any() or ((rows[:, 4] - 0.5).abs() > 0.5).any():
            raise ModelError(f"{self.code}: detect must give (left, top, right, bottom, score from 0 to 1) rows")
        return Candidates(rows[None, :, :4], rows[None, :, 4].logit(), rows.isfinite().all()[None])
