"""Score a language model's outputs."""

import json

import numpy as np
import torch

from refute.compute.jobs import Output, Pending, ScoreTexts
from refute.compute.paths import choose_path, copy_to_host, require_finite
from refute.models.scorers import Scorer


class TextScoring:
    def __init__(self, scorer: Scorer, job: ScoreTexts, inputs: None, device: torch.device, why_stock: object) -> None:
        self.scorer, why = scorer, "texts are always scored the stock way"
        _, self.maker = choose_path(job.model, device, 1, (scorer.dtype,) * 2, why, lambda: (None, {}))

    def start(self, job: ScoreTexts, inputs: None) -> Pending:
        wait = copy_to_host(self.scorer.score([json.loads(output) for output in job.outputs], job.texts, job.prompts))

        def finish() -> Output:
            (points,) = wait()
            require_finite(np.isfinite(points).all(1).tolist(), job.labels, f"the score of {job.model.section}")
            return Output(points.tolist(), self.maker)

        return finish
