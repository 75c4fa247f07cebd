"""SAEs saved by SAELens: ReLU, TopK and JumpReLU. It saves a trained BatchTopK as JumpReLU."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from refute.base.errors import ModelError
from refute.models.featurizers.base import checked_tensors
from refute.models.featurizers.per_patch import (
    OWN_CLASS,
    Config,
    Normalisation,
    PerPatch,
    read_config,
    standardised,
    top_k,
    unnormalised,
)
from refute.models.loading import tensors_in

SHAPES = {"W_enc": ("width", "features"), "b_enc": ("features",), "W_dec": ("features", "width"), "b_dec": ("width",)}


def _to_constant_norm(activations: Tensor) -> tuple[float, Tensor]:
    scale = activations.norm(dim=-1, keepdim=True) / activations.shape[-1] ** 0.5
    return 0.0, scale.masked_fill(scale == 0, 1)


NORMALISATIONS: dict[str, Normalisation] = {
    "none": unnormalised,
    "layer_norm": standardised,
    "constant_norm_rescale": _to_constant_norm,
}


class SaelensConfig(Config):
    architecture: Literal["standard", "topk", "jumprelu"]
    d_in: PositiveInt
    d_sae: PositiveInt
    k: PositiveInt | None = None
    apply_b_dec_to_input: bool = True
    # The other two need statistics that the files do not hold, unless they were folded into the weights.
    normalize_activations: Literal["none", "layer_norm", "constant_norm_rescale"] = "none"
    rescale_acts_by_decoder_norm: bool = False
    reshape_activations: Literal["none"] = "none"
    # Only before version 6.
    activation_fn: Literal["relu", "topk"] = "relu"
    # These change no feature: refute always computes in float32.
    dtype: Any = None
    device: Any = None
    metadata: Any = None

    @model_validator(mode="before")
    @classmethod
    def _from_before_version_6(cls, config: Any) -> Any:
        """Then the options stood among those of training, and a TopK SAE could call itself standard."""
        if not isinstance(config, dict) or "metadata" in config:
            return config
        options = {"architecture": "standard"} | {key: config[key] for key in cls.model_fields if key in config}
        options["activation_fn"] = config.get("activation_fn_str", config.get("activation_fn", "relu"))
        if options["activation_fn"] == "topk" and options["architecture"] == "standard":
            options["architecture"] = "topk"
        stated = config.get("normalize_activations")
        options["normalize_activations"] = "expected_average_only_in" if stated is True else stated or "none"
        arguments = config.get("activation_fn_kwargs")
        options["metadata"] = config
        return options | (arguments if isinstance(arguments, dict) else {})

    @model_validator(mode="after")
    def _suits_its_architecture(self) -> Self:
        is_top_k = self.architecture == "topk"
        needs_top_k = self.k is not None or self.activation_fn == "topk" or self.rescale_acts_by_decoder_norm
        if needs_top_k != is_top_k or (is_top_k and self.k is None):
            raise ValueError("a topk SAE states k, and no other has k or rescale_acts_by_decoder_norm")
        return self


def load(config_path: Path, checkpoint: Path, device: torch.device) -> PerPatch:
    config = read_config(config_path, SaelensConfig)
    shapes = SHAPES | ({"threshold": ("features",)} if config.architecture == "jumprelu" else {})
    saved = tensors_in(checkpoint)
    # SAELens once saved this with every SAE. Only fine-tuning moved it from 1.
    for name in ("scaling_factor", "finetuning_scaling_factor"):
        if name in saved and not (saved.pop(name) == 1).all():
            raise ModelError(f"{checkpoint}: its {name} is not all 1, so the SAE was fine-tuned. {OWN_CLASS}")
    tensors = checked_tensors(checkpoint, saved, shapes, device, features=config.d_sae, width=config.d_in)
    encoder, bias, directions = tensors["W_enc"].T, tensors["b_enc"], tensors["W_dec"]
    if config.rescale_acts_by_decoder_norm:
        norms = directions.norm(dim=1)
        encoder, bias = encoder * norms[:, None], bias * norms
        directions = torch.nn.functional.normalize(directions)

    def jump_relu(values: Tensor) -> Tensor:
        return values.relu() * (values > tensors["threshold"])

    activation: Callable[[Tensor], Tensor] = jump_relu if "threshold" in tensors else torch.relu
    featurizer = PerPatch(
        encoder=encoder,
        directions=directions,
        input_bias=tensors["b_dec"] if config.apply_b_dec_to_input else 0.0,
        feature_bias=bias,
        output_bias=tensors["b_dec"],
        activation=top_k(config.k) if config.k else activation,
        normalisation=NORMALISATIONS[config.normalize_activations],
    )
    trained = config.metadata if isinstance(config.metadata, dict) else {}
    featurizer.site = _site_of(str(trained.get("hook_name") or trained.get("hook_point")))
    featurizer.centred = (trained.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights")
    return featurizer


def _site_of(hook: str) -> str | None:
    """From TransformerLens's name. The stream before a block is the output of the block before."""
    if not (match := re.fullmatch(r"blocks\.(\d+)\.(.+)", hook)):
        return None
    layer = int(match[1])
    sites = {"hook_resid_post": f"residual.{layer}", "mlp.hook_post": f"mlp.{layer}"}
    return (sites | ({"hook_resid_pre": f"residual.{layer - 1}"} if layer else {})).get(match[2], hook)
