"""How far a fast stage may differ from the stock one, and how the difference is measured."""

from typing import TYPE_CHECKING

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.ops import box_iou

from refute.models.detectors import Candidates
from refute.models.generators import Generated
from refute.receipts.evidence import Difference

if TYPE_CHECKING:
    from refute.fast.grounding_dino import FastGroundingDino

Audit = dict[str, Difference]
# Mean grey levels. In half precision the stock path itself moves with the batch size.
PIXEL_TOLERANCE = {torch.float32: 0.05, torch.float16: 2.0, torch.bfloat16: 8.0}
LOGIT_TOLERANCE = {torch.float32: 0.002, torch.float16: 0.1, torch.bfloat16: 0.5}
LIKELY_TOKENS = 50
STEERING_TOLERANCE = 0.1
# A change must be this many times the rounding noise before its size can be compared.
CLEAR_OF_NOISE = 5
SCORE_TOLERANCE = 0.05
IOU_TOLERANCE = 0.02
# Boxes whose scores are this close are a near-tie: either may come first.
BOX_SCORE_TOLERANCE = 0.02
PROPOSAL_TOLERANCE = 0.1


def _difference(values: Tensor, tolerance: float) -> Difference:
    worst = values.abs().max()
    return Difference(value=float(worst) if worst.isfinite() else None, tolerance=tolerance)


def compare_images(fast: Generated, stock: Generated, arms: int, dtype: torch.dtype) -> Audit:
    """Steering is measured from the first arm."""
    ours, theirs = fast.outputs.flatten(1).float(), stock.outputs.flatten(1).float()
    errors = torch.where(fast.finite, (ours - theirs).abs().mean(1), torch.nan)
    audit = {"mean_grey_levels": _difference(errors, PIXEL_TOLERANCE[dtype])}
    return audit | _share_of_steering(ours.view(arms, -1), theirs.view(arms, -1), PIXEL_TOLERANCE[torch.float32])


def compare_logits(fast: Tensor, stock: Tensor, dtype: torch.dtype) -> Audit:
    """Each is (arm, position, token), with steering measured from the first arm.

    Only likely tokens count: no other is ever chosen.
    """
    likely = stock[:1].topk(min(LIKELY_TOKENS, stock.shape[2])).indices.expand(len(stock), -1, -1)
    ours, theirs = (logits.log_softmax(2).gather(2, likely).flatten(1) for logits in (fast, stock))
    audit = {"log_probability": _difference(ours - theirs, LOGIT_TOLERANCE[dtype])}
    return audit | _share_of_steering(ours, theirs, LOGIT_TOLERANCE[torch.float32])


def _share_of_steering(ours: Tensor, theirs: Tensor, floor: float) -> Audit:
    """A faint effect could be lost altogether within the tolerance on the outputs themselves."""
    our_change, their_change = ours[1:] - ours[0], theirs[1:] - theirs[0]
    noise = (ours[0] - theirs[0]).square().mean().sqrt()
    clear = their_change.square().mean(1).sqrt() > CLEAR_OF_NOISE * noise + floor
    reproduced = (our_change * their_change).sum(1) / their_change.square().sum(1)
    return {"share_of_steering": _difference(1 - reproduced[clear], STEERING_TOLERANCE)} if clear.any() else {}


def compare_scores(fast: Tensor, stock: Tensor) -> Audit:
    """Each is (image, score or subject)."""
    return {"score_points": _difference(fast - stock, SCORE_TOLERANCE)}


def compare_boxes(fast: Candidates, stock: list[Candidates]) -> Audit:
    overlaps, score_gaps = [], []
    for ours, finite, theirs in zip(fast.best(), fast.finite, stock, strict=False):
        best_score = theirs.best()[0, 4]
        score_gaps.append(torch.where(finite, ours[4].clamp(min=0) - best_score.clamp(min=0), torch.nan))
        near_best = theirs.boxes[0, theirs.logits[0].sigmoid() >= best_score - BOX_SCORE_TOLERANCE]
        overlaps.append(box_iou(ours[None, :4], near_best).max() if best_score >= 0 else best_score.new_ones(()))
    return {
        "one_minus_iou": _difference(1 - torch.stack(overlaps), IOU_TOLERANCE),
        "box_score": _difference(torch.stack(score_gaps), BOX_SCORE_TOLERANCE),
    }


def compare_grounding(fast: "FastGroundingDino", batch: Tensor, images: list[Image]) -> Audit:
    """Grounding DINO ranks some 13,000 proposals, and each rank has a query of its own.

    Any rounding reorders near-ties there, in the stock path too. So the scores that it ranks by are compared
    first, and then the boxes that follow from the stock path's order.
    """
    stock, matches = zip(*map(fast.dino.detect_with_matches, images), strict=True)
    theirs = torch.cat([*matches, *[matches[-1]] * (len(batch) - len(images))])
    found, ours = fast.detect_with_matches(batch, order_by=theirs)
    gaps = ((ours - theirs) / theirs.std(1, keepdim=True))[: len(images)]
    return compare_boxes(found, list(stock)) | {"proposal_score_in_sd": _difference(gaps, PROPOSAL_TOLERANCE)}
