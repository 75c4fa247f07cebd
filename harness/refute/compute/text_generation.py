"""Generation whose outputs are texts, or the logits of two answers."""

import json
from collections.abc import Sequence
from typing import Any

import torch

from refute.compute import audit
from refute.compute.generation import Generation
from refute.compute.jobs import Generate, Output, even_batch
from refute.compute.paths import batches
from refute.fast.language import FastLanguageModel
from refute.fast.layers import upload
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.language import LanguageModel
from refute.models.generators.sampling import top
from refute.receipts.evidence import Maker

AUDITED_STEPS = 3
LOGIT_DECIMALS = 6
# What one batch may take beside the weights. A small GPU gives a third of its memory.
CPU_BYTES, GPU_BYTES = 3 * 2**30, 8 * 2**30


class TextGeneration(Generation):
    noun = "a logit"
    generator: LanguageModel
    _fast: FastLanguageModel | None = None

    def _batches(self, job: Generate) -> list[list[Pair]]:
        room, device = CPU_BYTES, self.generator.device
        if device.type == "cuda":
            room = min(GPU_BYTES, torch.cuda.get_device_properties(device).total_memory // 3)
        most = room // (self.generator.bytes_a_row(job.pairs) * len(self._edits[0]))
        return batches(job.pairs, even_batch(len(job.pairs), max(1, most)))

    def _audited_pairs(self, job: Generate) -> Sequence[Pair]:
        return job.setup.audit_pairs

    def _trial(self, pairs: Sequence[Pair], rows: list[int], few: Edit) -> tuple[FastLanguageModel, audit.Audit]:
        fast, site = self._fast or FastLanguageModel(self.generator), self._site
        _, ours = fast.with_logits(pairs, site, self._edits[0], AUDITED_STEPS)
        _, theirs = self.generator.with_logits(pairs, site, few, AUDITED_STEPS)
        steps, self._fast = min(len(ours), len(theirs)), fast
        # As (arm, pair, step, token).
        found, due = (torch.stack(logits[:steps], 1).unflatten(0, (-1, len(pairs))) for logits in (ours, theirs))
        return fast, audit.compare_logits(found[rows].flatten(1, 2), due.flatten(1, 2), self.generator.dtype)

    def _generate(self, path: Any, job: Generate, pairs: Sequence[Pair], edit: Edit) -> Generated:
        """Of the logits, only the likeliest token and those of the two answers leave the device."""
        outputs, finite = super()._generate(path, job, pairs, edit)
        if job.answers:
            answers, token = dict(zip(job.pairs, job.answers, strict=True)), self.generator.prompter.answer
            tokens = [[token(pair[0], answer, "prompts") for answer in answers[pair]] for pair in pairs]
            asked = outputs.gather(1, upload(tokens, outputs.device).repeat(len(edit), 1))
            outputs = torch.cat([top(outputs, 1)[1], asked], 1)
        return Generated(outputs, finite)

    def _output(self, job: Generate, outputs: Sequence[Any], maker: Maker) -> Output:
        """Each as JSON, which keeps spaces and line ends whole in a cell of a table."""
        value = self._prediction if job.answers else self.generator.text_of
        return Output([json.dumps(value(row.tolist()), ensure_ascii=False) for row in outputs], maker)

    def _prediction(self, row: list[float]) -> dict[str, object]:
        likeliest, positive, negative = (round(value, LOGIT_DECIMALS) for value in row)
        return {"top": self.generator.prompter.decode([int(likeliest)]), "positive": positive, "negative": negative}
