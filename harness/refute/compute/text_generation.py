"""Generation whose outputs are texts, or the logits of two answers."""

import json
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch

from refute.compute import audit
from refute.compute.generation import Generation
from refute.compute.jobs import Generate, Output, Setup
from refute.fast.language import FastLanguageModel
from refute.models.edits import Edit
from refute.models.generators.language import LanguageModel
from refute.receipts.evidence import Maker

AUDITED_STEPS = 3
LOGIT_DECIMALS = 6


class TextGeneration(Generation):
    noun = "a logit"
    generator: LanguageModel

    def _trial(self, setup: Setup, rows: list[int], few: Edit) -> tuple[FastLanguageModel, audit.Audit]:
        fast, pairs = FastLanguageModel(self.generator), setup.audit_pairs
        batch = self.generator.batch(pairs, self._site)
        _, ours = fast.continue_from(pairs, batch, self._site, self._edits[0], audited_steps=AUDITED_STEPS)
        _, theirs = self.generator.continue_from(pairs, batch, self._site, few, audited_steps=AUDITED_STEPS)
        steps = min(len(ours), len(theirs))
        # As (arm, pair, step, token).
        found, due = (torch.stack(logits[:steps], 1).unflatten(0, (-1, len(pairs))) for logits in (ours, theirs))
        return fast, audit.compare_logits(found[rows].flatten(1, 2), due.flatten(1, 2), self.generator.dtype)

    def _output(self, job: Generate, outputs: Sequence[Any], maker: Maker) -> Output:
        """Each as JSON, which keeps spaces and line ends whole in a cell of a table."""
        generator, prompter = self.generator, self.generator.prompter
        values: list[object] = [generator.text_of(tokens.tolist()) for tokens in outputs if not job.answers]
        tokens = [
            [prompter.answer(prompt, answer, "prompts") for answer in answers]
            for (prompt, _), answers in zip(job.pairs, job.answers, strict=False)
        ]
        for (answers, _), logits in zip(product(tokens, job.arms), outputs, strict=False):
            positive, negative = (round(float(logits[token]), LOGIT_DECIMALS) for token in answers)
            values.append({"top": prompter.decode([int(logits.argmax())]), "positive": positive, "negative": negative})
        return Output([json.dumps(value, ensure_ascii=False) for value in values], maker)
