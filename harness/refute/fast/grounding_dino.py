"""Grounding DINO for one prompt and one image size, so that its text and position terms are computed once."""

from contextlib import suppress
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.grounding_dino import modeling_grounding_dino

from refute.fast import ops, require
from refute.fast.layers import Dense, FeedForward, working_dtype
from refute.fast.preprocess import Preprocessor
from refute.fast.swin import Swin
from refute.models.detectors import Candidates, GroundingDino

LOGIT_EPS = 1e-5


class _Deformable:
    def __init__(self, stock: Any, pyramid: ops.Pyramid, dtype: torch.dtype) -> None:
        self.pyramid, self.heads = pyramid, stock.n_heads
        self.values, self.out = Dense.of(dtype, stock.value_proj), Dense.of(dtype, stock.output_proj)
        self.sampling = Dense.of(dtype, stock.sampling_offsets, stock.attention_weights)

    def __call__(self, queries: Tensor, vision: Tensor, anchors: Tensor) -> Tensor:
        values, sampling = self.values(vision), self.sampling(queries)
        return self.out(ops.deformable_attention(values, sampling, anchors, self.pyramid, self.heads))


class _Attention:
    def __init__(self, stock: Any, dtype: torch.dtype) -> None:
        self.heads = stock.num_attention_heads
        self.query, self.key, self.value, self.out = (
            Dense.of(dtype, layer) for layer in (stock.query, stock.key, stock.value, stock.out_proj)
        )

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return self.out(ops.attention(self.query(queries), self.key(keys), self.value(values), self.heads))


def _fuse(layer: Any, vision: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
    """Attention between image and text, with every projection moved onto the few text tokens.

    The stock layer widens some 13,000 image tokens fourfold, three times over. Here they are never widened.
    """
    stock, dtype = layer.attn, vision.dtype
    heads = (stock.num_heads, stock.head_dim)
    vision, text = ops.layer_norm(vision, layer.layer_norm_vision, dtype), layer.layer_norm_text(text)
    keys = stock.text_proj(text).unflatten(-1, heads) * stock.scale
    probes = torch.einsum("bthd,hdc->bhtc", keys, stock.vision_proj.weight.unflatten(0, heads))
    offsets = torch.einsum("bthd,hd->bht", keys, stock.vision_proj.bias.unflatten(0, heads))
    logits = ops.precise_bmm(probes.flatten(1, 2).to(dtype), vision.mT)

    pooled = ops.precise_bmm(logits.softmax(-1).to(dtype), vision).unflatten(1, (stock.num_heads, -1))
    read = torch.einsum("bhtc,hdc->bthd", pooled, stock.values_vision_proj.weight.unflatten(0, heads))
    text_change = stock.out_text_proj(read.flatten(2) + stock.values_vision_proj.bias)

    values = stock.values_text_proj(text).unflatten(-1, heads)
    messages = torch.einsum("bthd,chd->bhtc", values, stock.out_vision_proj.weight.unflatten(1, heads))
    # Each head's weights sum to 1, so each carries its share of the bias.
    messages = (messages + stock.out_vision_proj.bias / stock.num_heads) * layer.vision_param
    weights = (logits.unflatten(1, (stock.num_heads, -1)) + offsets[..., None]).softmax(2).flatten(1, 2)
    vision.baddbmm_(weights.to(dtype).mT, messages.flatten(1, 2).to(dtype))
    return vision, text + layer.text_param * text_change


class _Captured(Exception):
    """Leaves the stock model once it has shown what its encoder is given."""


def _encoder_inputs(dino: GroundingDino, side: int) -> dict[str, Any]:
    captured: dict[str, Any] = {}

    def capture(_: object, args: object, kwargs: dict[str, Any]) -> None:
        captured.update(kwargs)
        raise _Captured

    first_layer = dino.model.model.encoder.layers[0]
    with suppress(_Captured), first_layer.register_forward_pre_hook(capture, with_kwargs=True):
        dino.model(pixel_values=torch.zeros(1, 3, side, side, device=dino.device), **dino.tokens)
    return captured


class FastGroundingDino:
    def __init__(self, dino: GroundingDino) -> None:
        self.dino, self.model, config = dino, dino.model.model, dino.model.config
        dtype = self.dtype = working_dtype(dino.device)
        require(config.two_stage and config.embedding_init_target, "the two-stage model")
        self.preprocess = Preprocessor.like(dino.processor)
        self.backbone = Swin(self.model.backbone.conv_encoder.model, self.preprocess.side, dtype)
        self.projections = [
            (conv.weight.to(dtype, memory_format=torch.channels_last), conv, norm)
            for conv, norm in self.model.input_proj_vision
        ]
        given = _encoder_inputs(dino, self.preprocess.side)
        self.text, self.text_mask = given["text_features"], ~given["text_self_attention_masks"]
        self.text_positions = self.model.encoder.layers[0].get_text_position_embeddings(
            self.text, None, given["text_position_ids"]
        )
        self.positions = given["vision_position_embedding"].to(dtype)
        self.points = given["reference_points"][:, :, 0].contiguous()
        shapes = [(int(height), int(width)) for height, width in given["spatial_shapes_list"]]
        firsts = accumulate((height * width for height, width in shapes), initial=0)
        table = [(*shape, first) for shape, first in zip(shapes, firsts, strict=False)]
        pyramid = ops.Pyramid(shapes, torch.tensor(table, dtype=torch.int32, device=dino.device))
        _, self.proposals = self.model.generate_encoder_output_proposals(
            given["vision_features"], given["key_padding_mask"], shapes
        )
        self.is_proposal = self.proposals.isfinite().all(-1, keepdim=True)
        self.propose = Dense.of(dtype, self.model.enc_output)

        def feed_forward(layer: Any) -> FeedForward:
            return FeedForward(dtype, layer.fc1, config.activation_function, layer.fc2)

        self.encoder = [
            (layer, _Deformable(layer.deformable_layer.self_attn, pyramid, dtype), feed_forward(layer.deformable_layer))
            for layer in self.model.encoder.layers
        ]
        self.decoder = [
            (
                layer,
                _Attention(layer.self_attn, dtype),
                _Attention(layer.encoder_attn_text, dtype),
                _Deformable(layer.encoder_attn, pyramid, dtype),
                feed_forward(layer),
            )
            for layer in self.model.decoder.layers
        ]
        first, second = self.model.decoder.reference_points_head.layers
        self.place = Dense.of(dtype, first), Dense.of(dtype, second)

    def detect(self, images: Tensor) -> Candidates:
        return self.detect_with_matches(images)[0]

    def detect_with_matches(self, images: Tensor, order_by: Tensor | None = None) -> tuple[Candidates, Tensor]:
        """The decoder starts from the proposals that best match the text. The audit supplies its own order."""
        vision, text = self.encode(self.preprocess(images))
        tokens = ops.layer_norm(self.propose(vision * self.is_proposal), self.model.enc_output_norm, self.dtype)
        matches = ops.precise_bmm(text.to(self.dtype), tokens.mT).amax(1)
        chosen = (matches if order_by is None else order_by).topk(self.model.config.num_queries).indices[:, :, None]
        changes = self.model.encoder_output_bbox_embed(tokens.take_along_dim(chosen, 1).float())
        boxes, logits = self.decode(vision, text, (changes + self.proposals.take_along_dim(chosen, 1)).sigmoid())
        return self.dino.candidates(boxes, logits, images.shape[2], images.shape[1]), matches

    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        sources = [features.permute(0, 3, 1, 2) for features in self.backbone(pixels)]
        # The first extra level reads the backbone's last map, and each later one the level before it.
        sources.append(sources[-1])
        levels: list[Tensor] = []
        for index, (weight, conv, norm) in enumerate(self.projections):
            source = sources[index] if index < len(sources) else levels[-1]
            projected = functional.conv2d(source, weight, None, conv.stride, conv.padding)
            levels.append(ops.group_norm(projected, norm, shift=conv.bias, silu=False))
        vision = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
        text, text_mask = self.text.expand(len(vision), -1, -1), self.text_mask.expand(len(vision), -1, -1)
        for layer, deformable, feed_forward in self.encoder:
            vision, text = _fuse(layer.fusion_layer, vision, text)
            text, _ = layer.text_enhancer_layer(text, text_mask, self.text_positions)
            stock = layer.deformable_layer
            change = deformable(vision + self.positions, vision, self.points)
            vision = ops.layer_norm(vision, stock.self_attn_layer_norm, self.dtype, change)
            vision = ops.layer_norm(vision, stock.final_layer_norm, self.dtype, feed_forward(vision))
        return vision, text

    def decode(self, vision: Tensor, text: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes stay in float32 throughout."""
        stock, dtype, words = self.model.decoder, self.dtype, text.to(self.dtype)
        queries = self.model.query_position_embeddings.weight.to(dtype).repeat(len(vision), 1, 1)
        for index, (layer, among_queries, to_text, to_vision, feed_forward) in enumerate(self.decoder):
            if index:
                boxes = (stock.bbox_embed[index - 1](queries.float()) + boxes.logit(LOGIT_EPS)).sigmoid()
            waves = modeling_grounding_dino.encode_sinusoidal_position_embedding(boxes, queries.shape[-1] // 2)
            place = self.place[1](self.place[0](waves.to(dtype)).relu_())
            placed = queries + place
            queries = ops.layer_norm(queries, layer.self_attn_layer_norm, dtype, among_queries(placed, placed, queries))
            change = to_text(queries + place, words, words)
            queries = ops.layer_norm(queries, layer.encoder_attn_text_layer_norm, dtype, change)
            change = to_vision(queries + place, vision, boxes)
            queries = ops.layer_norm(queries, layer.encoder_attn_layer_norm, dtype, change)
            queries = ops.layer_norm(queries, layer.final_layer_norm, dtype, feed_forward(queries))
        final = stock.layer_norm(queries.float())
        return (self.dino.model.bbox_embed[-1](final) + boxes.logit(LOGIT_EPS)).sigmoid(), final @ text.mT
