"""The image towers of open_clip, SigLIP and OWL, with their stacks of blocks fused and the rest left stock."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from PIL.Image import Resampling
from torch import Tensor, nn
from torch.nn.functional import normalize

from refute.base.pictures import Crop
from refute.fast import Unsupported, ops, require
from refute.fast.graphs import Graphed
from refute.fast.layers import Block, Dense, FeedForward, Stack, embed_patches, run_blocks, with_modules, working_dtype
from refute.fast.preprocess import Preprocessor
from refute.models.detectors import Candidates, Owl
from refute.models.scorers import Scorer
from refute.models.scorers.images import OpenClip, Siglip


def _autocast(device: torch.device) -> torch.autocast:
    is_half = working_dtype(device) == torch.float16
    return torch.autocast(device.type, torch.float16, enabled=is_half, cache_enabled=False)


def _open_clip_stack(transformer: Any, dtype: torch.dtype) -> Stack:
    blocks = []
    for stock in transformer.resblocks:
        plain = type(stock).__name__ == "ResidualAttentionBlock" and isinstance(stock.ls_1, nn.Identity)
        require(plain, "open_clip's plain blocks")
        first, activation, second = stock.mlp
        tanh = getattr(activation, "approximate", None) == "tanh"
        name = {"GELU": "gelu_pytorch_tanh" if tanh else "gelu", "QuickGELU": "quick_gelu"}
        blocks.append(
            Block(
                stock.ln_1,
                Dense.of(dtype, SimpleNamespace(weight=stock.attn.in_proj_weight, bias=stock.attn.in_proj_bias)),
                partial(ops.self_attention, heads=stock.attn.num_heads),
                Dense.of(dtype, stock.attn.out_proj),
                stock.ln_2,
                FeedForward(dtype, first, name.get(type(activation).__name__, ""), second),
            )
        )
    return Stack(partial(run_blocks, blocks))


def _transformers_stack(encoder: Any, config: Any, dtype: torch.dtype) -> Stack:
    blocks = [
        Block(
            stock.layer_norm1,
            Dense.of(dtype, stock.self_attn.q_proj, stock.self_attn.k_proj, stock.self_attn.v_proj),
            partial(ops.self_attention, heads=config.num_attention_heads),
            Dense.of(dtype, stock.self_attn.out_proj),
            stock.layer_norm2,
            FeedForward(dtype, stock.mlp.fc1, config.hidden_act, stock.mlp.fc2),
        )
        for stock in encoder.layers
    ]
    return Stack(lambda inputs_embeds, **_: SimpleNamespace(last_hidden_state=run_blocks(blocks, inputs_embeds)))


def _embed(tower: Any, pixels: Tensor) -> Tensor:
    with _autocast(pixels.device):
        output = tower(pixels)
    return normalize((output if isinstance(output, Tensor) else output.pooler_output).float())


class FastScorer:
    def __init__(self, scorer: Scorer) -> None:
        if not isinstance(scorer, OpenClip | Siglip):
            raise Unsupported("this kind of scorer has no fast path")
        self.scorer, self.dtype = scorer, working_dtype(scorer.device)
        if isinstance(scorer, OpenClip):
            visual = scorer.model.visual
            settings = visual.preprocess_cfg
            height, width = settings["size"]
            require(type(visual).__name__ == "VisionTransformer" and height == width, "a square ViT")
            require(settings["resize_mode"] in ("shortest", "squash"), "resizing without padding")
            resample = Resampling.BILINEAR if settings["interpolation"] == "bilinear" else Resampling.BICUBIC
            self.preprocess = Preprocessor(
                height, resample, settings["mean"], settings["std"], settings["resize_mode"] == "shortest"
            )
            tower = with_modules(visual, {"transformer": _open_clip_stack(visual.transformer, self.dtype)})
        else:
            vision = scorer.model.vision_model
            self.preprocess = Preprocessor.like(scorer.processor)
            stack = _transformers_stack(vision.encoder, scorer.model.config.vision_config, self.dtype)
            tower = with_modules(vision, {"encoder": stack})
        self.embed = Graphed(partial(_embed, tower))

    def similarity(self, images: Tensor, crops: Sequence[Crop] | None, texts: Sequence[str]) -> Tensor:
        """(image, text) cosines."""
        embeddings: Tensor = self.embed(self.preprocess(images, crops))
        return embeddings @ self.scorer.embed_texts(texts).T


class FastOwl:
    def __init__(self, owl: Owl, side: int) -> None:
        self.owl, self.dtype = owl, working_dtype(owl.device)
        self.preprocess = Preprocessor.like(owl.processor, rounds=not owl.pads_to_square)
        # OWLv2 blurs an image before shrinking it, which is left to its own processor.
        self.blurs = owl.pads_to_square and side > self.preprocess.side
        name = owl.model.config.model_type
        base = getattr(owl.model, name)
        self.queries = normalize(base.get_text_features(**owl.tokens).pooler_output)
        stack = _transformers_stack(base.vision_model.encoder, owl.model.config.vision_config, self.dtype)
        conv = base.vision_model.embeddings.patch_embedding
        embed = partial(embed_patches, Dense.of(self.dtype, conv), conv.stride[0])
        patches = Stack(lambda pixels: embed(pixels).permute(0, 3, 1, 2))
        # The stock code reads its dtype.
        patches.weight = conv.weight
        parts = {"vision_model.encoder": stack, "vision_model.embeddings.patch_embedding": patches, "text_model": None}
        self.model = with_modules(owl.model, {f"{name}.{path}": part for path, part in parts.items()})

    def detect(self, images: Tensor) -> Candidates:
        if self.blurs:
            pixels = self.owl.processor(images=images.permute(0, 3, 1, 2), return_tensors="pt").pixel_values
        else:
            pixels = self.preprocess(images)
        head = self.model.class_head
        with _autocast(images.device):
            patches = self.model.image_embedder(pixels)[0].flatten(1, 2).to(self.dtype)
            embeddings, offsets = head.dense0(patches), self.model.box_head(patches)
            shift, scale = head.logit_shift(patches), head.logit_scale(patches)
        # The last steps are in float32: half precision would move a box by a quarter of a pixel.
        logits = (normalize(embeddings.float(), dim=-1) @ self.queries.T + shift) * (head.elu(scale.float()) + 1)
        boxes = (offsets.float() + self.model.box_bias).sigmoid()
        return self.owl.candidates(boxes, logits, images.shape[2], images.shape[1])
