"""Generation whose outputs are images."""

from collections.abc import Sequence
from typing import Any

from refute.base.pictures import Pixels, encode_png
from refute.compute import audit
from refute.compute.generation import Generation
from refute.compute.jobs import Generate, Output
from refute.compute.paths import batches
from refute.compute.pixels import CODECS
from refute.fast import Unsupported
from refute.fast.generator import FastGenerator
from refute.fast.transformer import FastTransformer
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.diffusion import DiffusionGenerator
from refute.receipts.evidence import Maker


class ImageGeneration(Generation):
    noun = "the image"
    _fast: FastGenerator | FastTransformer | None = None

    def _batches(self, job: Generate) -> list[list[Pair]]:
        return batches(job.pairs, len(job.pairs) + job.spare)

    def _audited_pairs(self, job: Generate) -> Sequence[Pair]:
        first, last = job.setup.audit_pairs
        return [first] + [last] * (len(job.pairs) + job.spare - 1)

    def _trial(self, pairs: Sequence[Pair], rows: list[int], few: Edit) -> tuple[Any, audit.Audit]:
        if not isinstance(generator := self.generator, DiffusionGenerator):
            raise Unsupported("the fast path needs a stock pipeline")
        fast = self._fast or (FastGenerator if generator.family.denoiser == "unet" else FastTransformer)(generator)
        fast.check_site(self._site)
        ends = sorted({0, len(pairs) - 1})
        stock = generator.generate([pairs[at] for at in ends], self._site, few)
        compared = [row * len(pairs) + at for row in rows for at in ends]
        images = Generated(*(part[compared] for part in fast.generate(pairs, self._site, self._edits[0])))
        # Kept only once it has run, so that one that ran out of memory gives it back.
        self._fast = fast
        return fast, audit.compare_images(images, stock, len(rows), generator.dtype)

    def _output(self, job: Generate, outputs: Sequence[Pixels], maker: Maker) -> Output:
        return Output(None, maker, tuple(CODECS.map(encode_png, outputs)), tuple(outputs))
