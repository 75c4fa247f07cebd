"""A BatchTopK sparse autoencoder in Goodfire's layout. It sees activations only, never a label."""

from pathlib import Path

import torch
from torch import Tensor, nn

from refute.lab import SAE_TOP_K
from refute.lab.train.fitting import Trainer

FEATURES = 2048
REVIVED_PER_PATCH = 32
# A feature that fires on a smaller share of patches than this is put to work on what the others leave.
RAREST = 2e-4


def _largest(values: Tensor, count: int) -> Tensor:
    kept, places = values.topk(count, sorted=False)
    return torch.zeros_like(values).scatter(-1, places, kept)


def train(trainer: Trainer, activations: Tensor, file: Path, *, features: int = FEATURES, k: int = SAE_TOP_K) -> None:
    """`activations` are (images, patches, width). The top k x patches values are kept within each image."""
    _, patches, width = activations.shape
    mean = activations.mean((0, 1))
    encoder, decoder = nn.Linear(width, features), nn.Linear(features, width)
    decoder.weight.data = nn.functional.normalize(torch.randn(width, features), dim=0)
    encoder.weight.data = 0.3 * decoder.weight.data.T.contiguous()
    density = torch.ones(features) / features

    def directions() -> Tensor:
        return nn.functional.normalize(decoder.weight, dim=0)

    def loss() -> Tensor:
        centred = activations[torch.randint(len(activations), (64,))] - mean
        raw = encoder(centred)
        active = _largest(raw.relu().flatten(1), k * patches).view_as(raw)
        error = centred - active @ directions().T - decoder.bias
        density.lerp_((active > 0).float().mean((0, 1)), 0.02)
        revived = _largest(nn.functional.softplus(raw, beta=4) * (density < RAREST), REVIVED_PER_PATCH)
        total: Tensor = error.square().mean() + (error.detach() - revived @ directions().T).square().mean() / 8
        return total

    model = nn.ModuleDict({"encoder": encoder, "decoder": decoder})
    trainer.fit("sae", model, loss, steps=4000, muon=False)
    with torch.no_grad():
        decoder.weight.copy_(directions())
        encoder.bias.sub_(encoder.weight @ mean)
        decoder.bias.add_(mean)
    file.parent.mkdir(exist_ok=True)
    torch.save({key: tensor.half().cpu() for key, tensor in model.state_dict().items()}, file)
