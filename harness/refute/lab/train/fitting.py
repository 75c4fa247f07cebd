"""The one training loop, and the pictures that it draws from."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from refute.lab.world import Scene, draw, random_scenes

MOMENTUM = 0.95
WEIGHT_DECAY = 0.02
WARM_UP_STEPS = 3


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Muon's Newton-Schulz iteration (Jordan and others, 2024) on a stack of matrices."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class _Optimiser:
    """Muon for hidden matrices and AdamW for the rest. torch's own Muon takes no convolutions."""

    def __init__(self, model: nn.Module, rate: Tensor, muon: bool) -> None:
        self.rate = rate
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        rest: list[Tensor] = []
        for name, weight in model.named_parameters():
            if weight.grad is not None:
                hidden = muon and weight.ndim > 1 and min(weight.shape[:2]) >= 16 and "embedding" not in name
                (by_shape[weight.shape] if hidden else rest).append(weight)
        self.stacks = [(weights, torch.zeros(len(weights), *shape)) for shape, weights in by_shape.items()]
        self.adam = torch.optim.AdamW(
            rest, rate, betas=(0.9, 0.98), weight_decay=0, fused=True, capturable=rate.is_cuda
        )

    @torch.no_grad()
    def step(self) -> None:
        self.adam.step()
        for weights, momentum in self.stacks:
            gradient = torch.stack([weight.grad for weight in weights if weight.grad is not None])
            ahead = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(2)
            update = _orthogonalised(ahead).reshape_as(momentum) * (0.2 * max(ahead.shape[1:]) ** 0.5)
            update.add_(torch.stack(weights), alpha=WEIGHT_DECAY).mul_(self.rate)
            torch._foreach_sub_(weights, update.unbind())


def _recorded(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`step` as a CUDA graph: models this small spend most of their time launching kernels."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_STEPS):
            step()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay


@dataclass(frozen=True)
class Trainer:
    name: str
    device: torch.device
    effort: float

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.effort))

    def half_precision(self) -> torch.autocast:
        return torch.autocast("cuda", torch.bfloat16, self.device.type == "cuda", cache_enabled=False)

    def pictures(self, count: int) -> tuple[Scene, Tensor]:
        with self.device:
            scenes = random_scenes(self.scaled(count))
        starts = range(0, len(scenes.size), 1024)
        return scenes, torch.cat([draw(scenes.take(slice(start, start + 1024))) for start in starts])

    def fit(
        self,
        stage: str,
        model: nn.Module,
        loss: Callable[[], Tensor],
        *,
        steps: int,
        rate: float = 3e-3,
        record: bool = True,
        muon: bool = True,
    ) -> None:
        """Train the weights that `loss` reaches. To be recorded, `loss` must stay on the device."""
        started, steps = time.monotonic(), self.scaled(steps)
        with self.device:
            model.zero_grad()
            loss().backward()
            optimiser = _Optimiser(model, torch.zeros(()), muon)

        def step() -> Tensor:
            with self.device:
                model.zero_grad()
                value = loss()
            value.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            return value.detach()

        advance = _recorded(step) if record and self.device.type == "cuda" else step
        for done in range(steps):
            optimiser.rate.fill_(rate * min((done + 1) / 50, 1, 1.4 * (1 - done / steps)))
            value = advance()
            if done % max(1, steps // 4) == 0 or done == steps - 1:
                if not value.isfinite():
                    raise FloatingPointError(f"The loss of {self.name} {stage} is {value} at step {done + 1}")
                progress = f"{done + 1}/{steps}: loss {value:.5f}, {time.monotonic() - started:.0f} s"
                print(self.name, stage, progress, flush=True)
