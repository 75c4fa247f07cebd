"""Make a job's outputs in every arm, along the fast path if that passes the audit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from refute.compute.jobs import Generate, Output, Pending, even_batch
from refute.compute.paths import batches, choose_path, copy_to_host, require_finite
from refute.models.edits import Basis, Edit
from refute.models.edits.addition import Addition
from refute.models.edits.features import FeatureEdit
from refute.models.edits.knockout import Knockout
from refute.models.generators import Generated, Generator, Pair
from refute.plan.intervention import BaseIntervention
from refute.receipts.evidence import Difference, Maker


def edit_class(intervention: BaseIntervention) -> type[Edit]:
    if intervention.encodes or intervention.member_masks:
        return FeatureEdit
    return Addition if intervention.edit == "add" else Knockout


class Generation(ABC):
    """There is one subclass for each kind of output."""

    noun: str
    _fast: Any = None

    def __init__(self, generator: Generator, why_stock: str | None) -> None:
        self.generator, self.why_stock = generator, why_stock
        self._paths: dict[tuple[str, int, int], tuple[Any, Maker]] = {}
        self._prepared: object = None

    def release(self) -> None:
        """Give back what the fast path keeps for the next batch: its graphs, and any cache of keys and values."""
        if self._fast:
            self._fast.release()

    def prepare(self, job: Generate, site: Any, basis: Basis) -> None:
        intervention = job.setup.intervention
        if self._prepared != (job.setup.identity, job.arms):
            kind = edit_class(intervention)
            made_at = {effect: at for at, effect in enumerate(dict.fromkeys(map(kind.effect, job.arms)))}
            self._groups = batches(list(made_at), even_batch(len(made_at), self.generator.spec.batch))
            self._site, self._edits = site, [kind.of(group, basis, intervention) for group in self._groups]
            self._rows = [made_at[kind.effect(arm)] for arm in job.arms]
            self._prepared = (job.setup.identity, job.arms)
        arms, pairs = self._groups[0], self._audited_pairs(job)
        # Each batch shape is audited: a kernel can be right at one and wrong at another.
        if (shape := (job.setup.identity, len(arms), len(pairs))) not in self._paths:
            self.release()
            rows = sorted({0, min(1, len(arms) - 1), len(arms) - 1})
            few = edit_class(intervention).of([arms[at] for at in rows], basis, intervention)
            trial, dtypes = partial(self._trial, pairs, rows, few), (self.generator.dtype,) * 2
            self._paths[shape] = choose_path(
                job.setup.generator, basis.device, len(arms), dtypes, self.why_stock, trial
            )
        self._path = self._paths[shape]

    def start(self, job: Generate) -> Pending:
        (fast, maker), rows, groups = self._path, self._rows, self._batches(job)
        made = [self._generate(fast or self.generator, job, pairs, edit) for pairs in groups for edit in self._edits]
        wait = copy_to_host(*(torch.cat(part) for part in zip(*made, strict=True)))
        places = np.arange(sum(len(part.finite) for part in made)).reshape(len(groups), -1, len(groups[0]))
        order = places.transpose(0, 2, 1)[:, :, rows].flatten()[: job.size]

        def finish() -> Output:
            outputs, finite = wait()
            labels = [
                f"{prompt!r}, seed {seed}, arm {arm.name}" for (prompt, seed), arm in product(job.pairs, job.arms)
            ]
            require_finite(finite[order], labels, self.noun)
            return self._output(job, [outputs[at] for at in order], maker)

        return finish

    def _generate(self, path: Any, job: Generate, pairs: Sequence[Pair], edit: Edit) -> Generated:
        generated: Generated = path.generate(pairs, self._site, edit)
        return generated

    @abstractmethod
    def _batches(self, job: Generate) -> list[list[Pair]]:
        """The job's pairs in batches of one size, of which the last may be filled up."""

    @abstractmethod
    def _audited_pairs(self, job: Generate) -> Sequence[Pair]: ...

    @abstractmethod
    def _trial(self, pairs: Sequence[Pair], rows: list[int], few: Edit) -> tuple[Any, dict[str, Difference]]:
        """The fast path, and how far these `rows` of its first edit are from the stock path under `few`."""

    @abstractmethod
    def _output(self, job: Generate, outputs: Sequence[Any], maker: Maker) -> Output: ...
