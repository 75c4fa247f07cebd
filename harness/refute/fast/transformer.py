"""A stock transformer pipeline whose blocks are compiled, and run once for all arms until the first edit."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from refute.fast import ops
from refute.fast.layers import Stack, upload, with_modules
from refute.fast.stock_modules import map_batches, shared, twin_of
from refute.fast.vae import Decoder
from refute.models.edits import Edit
from refute.models.generators import Generated, Pair
from refute.models.generators.diffusion import DiffusionGenerator
from refute.models.generators.diffusion_sites import TRANSFORMER_STACKS
from refute.models.generators.hooks import Block


class FastTransformer:
    def __init__(self, generator: DiffusionGenerator) -> None:
        stock = generator.pipeline
        self.denoiser = twin_of(stock.transformer)
        decoder = Stack(Decoder(stock.vae, generator.dtype))
        vae = with_modules(stock.vae, {"decoder": decoder, "post_quant_conv": None})
        vae.disable_slicing()
        self.generator = copy.copy(generator)
        self.generator.pipeline = copy.copy(stock)
        vars(self.generator.pipeline).update(transformer=self.denoiser, vae=vae)
        self.blocks = [block for name in TRANSFORMER_STACKS for block in getattr(self.denoiser, name, ())]
        if generator.device.type == "cuda" and ops.triton_starts():
            for block in self.blocks:
                # Blocks of one class share their compiled code, and the hook stays outside it.
                block.forward = partial(_at_any_batch_size, torch.compile(block.forward))

    def check_site(self, site: Block) -> None:
        """Any will do."""

    def release(self) -> None:
        """Nothing is kept between batches."""

    def generate(self, pairs: Sequence[Pair], site: Block, edit: Edit) -> Generated:
        arms, passes = len(edit), 0
        sharing = ExitStack()

        def share(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if not passes:
                rows = upload(torch.arange(len(args[0] if args else kwargs["hidden_states"])), self.generator.device)
                sharing.enter_context(shared(self.blocks, rows[::arms], rows // arms))

        def stop_at_first_edit(*_: object) -> None:
            nonlocal passes
            if site.steers(passes):
                sharing.close()
            passes += 1

        with sharing, ExitStack() as hooks:
            if not site.reads_text:
                hooks.enter_context(self.denoiser.register_forward_pre_hook(share, with_kwargs=True))
                hooks.enter_context(site.module(self.denoiser).register_forward_hook(stop_at_first_edit))
            return self.generator.generate(pairs, site, edit)


def _at_any_batch_size(compiled: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calibration and the test differ in their batch, and would otherwise each be compiled."""
    rows = len(args[0] if args else kwargs["hidden_states"])
    map_batches(lambda one: torch._dynamo.maybe_mark_dynamic(one, 0), rows, (args, kwargs))
    return compiled(*args, **kwargs)
