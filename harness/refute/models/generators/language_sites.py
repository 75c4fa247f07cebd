"""Where a transformer is edited: which modules, found by their place in it, and at which tokens."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from torch import Tensor, nn

from refute.base.errors import ExperimentError, PlanError
from refute.plan.text_design import TextIntervention

# What transformers' architectures call the last projection of each sublayer. Its input is the heads, or the neurons.
ATTENTION_OUTPUTS = ("o_proj", "c_proj", "out_proj", "dense", "wo")
MLP_OUTPUTS = ("down_proj", "c_proj", "fc2", "dense_4h_to_h", "fc_out", "w2")


@dataclass(frozen=True)
class LanguageSite:
    intervention: TextIntervention
    # The model's list of layers.
    stack: str
    # Each module, with the columns of the site that it holds.
    modules: dict[str, slice]
    width: int
    # 0 in a residual stream.
    units_per_layer: int = 0

    @property
    def name(self) -> str:
        return self.intervention.site

    @property
    def unit_width(self) -> int:
        return self.width // (self.units_per_layer * len(self.modules)) if self.units_per_layer else 1

    @property
    def edits_new_tokens(self) -> bool:
        return self.intervention.positions in ("all", "generated")

    def to(self, device: object) -> Self:
        return self

    def layers_before(self) -> int:
        """How many run to their end before any edit is made."""
        layer = int(next(iter(self.modules)).removeprefix(f"{self.stack}.").partition(".")[0])
        return layer if self.units_per_layer else layer + 1

    def edited(self, length: int) -> list[int]:
        """The places in a prompt of this many tokens. Empty if it lacks one that the plan lists."""
        positions = self.intervention.positions
        if isinstance(positions, list):
            return sorted({at % length for at in positions}) if all(-length <= at < length for at in positions) else []
        # The first token has a huge norm, and serves every head as a place to rest. Editing it breaks the model.
        # The last token of the prompt yields the first new one.
        return list(range(1, length)) if positions in ("all", "prompt") else [length - 1]


def find_site(model: nn.Module, config: Any, intervention: TextIntervention) -> LanguageSite:
    """`model` needs no weights."""
    count = getattr(config, "num_hidden_layers", 0)
    lists = [name for name, part in model.named_modules() if isinstance(part, nn.ModuleList) and len(part) == count]
    lists = [name for name in lists if "vision" not in name and "audio" not in name]
    if not lists:
        raise PlanError(f"model: refute cannot find the list of layers in a {type(model).__name__}")
    for layer in [layer for layer, _ in intervention.units] or [intervention.layer]:
        if layer >= count:
            raise PlanError(f"intervention: there is no layer {layer}. This model has layers 0 to {count - 1}.")
    if intervention.family == "residual":
        width = config.hidden_size
        return LanguageSite(intervention, lists[0], {f"{lists[0]}.{intervention.layer}": slice(0, width)}, width)
    of_heads = intervention.family == "heads"
    layers = range(count) if of_heads else [intervention.layer]
    widths = dict(_projection(model, f"{lists[0]}.{layer}", of_heads) for layer in layers)
    width, noun = min(widths.values()), "head" if of_heads else "neuron"
    units = config.num_attention_heads if of_heads else width
    if width != max(widths.values()) or not isinstance(units, int):
        raise PlanError("intervention.site: the layers of this model differ in their heads. Use its residual stream.")
    for layer, unit in intervention.units:
        if unit >= units:
            raise PlanError(f"intervention: there is no {noun} {layer}.{unit}. A layer has {noun}s 0 to {units - 1}.")
    modules = {name: slice(at * width, (at + 1) * width) for at, name in enumerate(widths)}
    return LanguageSite(intervention, lists[0], modules, width * len(modules), units)


def _projection(model: nn.Module, layer: str, of_heads: bool) -> tuple[str, int]:
    """The name of a sublayer's last projection, and the width of its input."""
    parts = dict(model.get_submodule(layer).named_modules())
    attentions = tuple(f"{name}." for name, part in parts.items() if name and "Attention" in type(part).__name__)
    found = [
        name
        for name in parts
        if name.startswith(attentions) == of_heads
        and name.rpartition(".")[2] in (ATTENTION_OUTPUTS if of_heads else MLP_OUTPUTS)
    ]
    # A shared expert is only a part of its layer's MLP.
    if len(found) != 1 or "expert" in found[0]:
        what = "attention heads" if of_heads else "MLP"
        raise PlanError(f"intervention.site: {layer} has no plain {what}. Use its residual stream.")
    # GPT-2's Conv1D stores its weight transposed.
    return f"{layer}.{found[0]}", getattr(parts[found[0]], "in_features", None) or parts[found[0]].nx


# Takes a module's columns, its input and its stream, as (row, position, width). Gives the stream that goes on.
Visitor = Callable[[slice, Tensor, Tensor], Tensor]


@contextmanager
def hooked(model: nn.Module, site: LanguageSite, visit: Visitor, passes: Callable[[], int]) -> Iterator[None]:
    """Each of the site's modules must be reached once in each of the model's `passes`."""
    firings = 0

    def visited(columns: slice, given: Tensor, stream: Tensor) -> Tensor:
        nonlocal firings
        firings += 1
        return visit(columns, given, stream)

    def before(columns: slice, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return visited(columns, args[0], args[0]), *args[1:]

    def after(columns: slice, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        given = args[0] if args else kwargs["hidden_states"]
        # A block gives a tensor or a tuple, by architecture and by version.
        if isinstance(output, Tensor):
            return visited(columns, given, output)
        return visited(columns, given, output[0]), *output[1:]

    with ExitStack() as hooks:
        for name, columns in site.modules.items():
            module = model.get_submodule(name)
            if site.units_per_layer:
                hooks.enter_context(module.register_forward_pre_hook(partial(before, columns)))
            else:
                hooks.enter_context(module.register_forward_hook(partial(after, columns), with_kwargs=True))
        yield
    if firings != (due := passes() * len(site.modules)):
        raise ExperimentError(f"the hook on {site.name} fired {firings} times, not {due}: the text was not edited")
