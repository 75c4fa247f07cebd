"""Units of work. Each names everything that its result depends on, and can be sent to another machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from refute.base.files import content_digest, json_digest
from refute.base.pictures import Crop, Pixels
from refute.compute.pixels import Pictures, PixelCache
from refute.models.arms import Arm
from refute.plan.intervention import BaseIntervention
from refute.plan.models import GeneratorSpec, Source
from refute.plan.text_models import LanguageModelSpec
from refute.receipts.evidence import Maker, Weights

# Raise it whenever the same inputs would give other pixels or scores, beyond rounding.
METHOD = 1
# These say where a model came from, or are applied afterwards. What was loaded is given by the files' hashes.
NOT_IDENTITY = {"repo", "revision", "package", "path", "sha256", "git_blob", "threshold"}


@dataclass(frozen=True)
class Model:
    """A plan's section, with the files that it resolved to."""

    section: str
    spec: Source
    weights: Weights
    code: Mapping[str, bytes]

    @cached_property
    def identity(self) -> str:
        code = [content_digest(name, source) for name, source in self.code.items()]
        return json_digest([self.spec.model_dump(exclude=NOT_IDENTITY), self.weights.files, code])


@dataclass(frozen=True)
class Setup:
    """A generator, and how it is edited."""

    generator: Model
    featurizer: Model | None
    intervention: BaseIntervention
    # The sealed files that the intervention names.
    files: Mapping[str, bytes]
    reference: tuple[tuple[str, int], ...]
    # Never test prompts.
    audit_pairs: tuple[tuple[str, int], ...]
    # With `at_steps`, whether each pass of the UNet is steered.
    passes: tuple[bool, ...] = ()

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.generator, self.featurizer) if self.featurizer else (self.generator,)

    @cached_property
    def identity(self) -> str:
        # A language model's means and random directions come from the reference prompts.
        reference = [self.reference] * isinstance(self.generator.spec, LanguageModelSpec)
        # Where a step takes several passes, `at_steps` alone does not say which are steered.
        spec, edit = self.generator.spec, self.intervention.identity(self.files)
        passes = [self.passes] * (isinstance(spec, GeneratorSpec) and len(self.passes) > spec.steps)
        return json_digest([[one.identity for one in self.models], *edit, *reference, *passes])


class Output(NamedTuple):
    value: Any
    maker: Maker
    pngs: tuple[bytes, ...] = ()
    # The same images, to spare decoding them.
    pixels: tuple[Pixels, ...] = ()


# Waits for the device and finishes the job. It is called on another thread, while the next job starts.
Pending = Callable[[], Output]


class Inputs(NamedTuple):
    pictures: Pictures
    audit: Pictures


@dataclass(frozen=True)
class Job(ABC):
    stage: ClassVar[str]
    # The kind of device, and whether the fast path is allowed.
    context: tuple[str, bool]

    @cached_property
    def key(self) -> str:
        return json_digest([METHOD, self.stage, self.context, self.depends_on()])

    @property
    @abstractmethod
    def size(self) -> int:
        """In outputs."""

    @property
    @abstractmethod
    def models(self) -> tuple[Model, ...]: ...

    @abstractmethod
    def depends_on(self) -> list[Any]: ...

    def load(self, cache: PixelCache, *, decode: bool) -> Inputs | None:
        return None


@dataclass(frozen=True)
class GeneratorJob(Job):
    setup: Setup
    pairs: tuple[tuple[str, int], ...]

    @property
    def models(self) -> tuple[Model, ...]:
        return self.setup.models


@dataclass(frozen=True)
class Observe(GeneratorJob):
    """Measure the median patch norm and each feature's density."""

    stage = "reference"
    # Whether a feature counts by the norm that it contributes, and not by its patches alone.
    weighted: bool = False

    @property
    def size(self) -> int:
        return len(self.pairs)

    def depends_on(self) -> list[Any]:
        passes = [] if all(self.setup.passes) else [self.setup.passes]
        return [
            *(model.identity for model in self.models),
            *self.setup.intervention.observed(),
            *passes,
            self.pairs,
            *["weighted"] * self.weighted,
        ]


@dataclass(frozen=True)
class FindSiblings(GeneratorJob):
    """List the features whose directions have at least this cosine with one feature's."""

    stage = "siblings"
    feature: int
    cosine: float

    @property
    def size(self) -> int:
        return 1

    def depends_on(self) -> list[Any]:
        return [*(model.identity for model in self.models), self.setup.intervention.site, self.feature, self.cosine]


@dataclass(frozen=True)
class Generate(GeneratorJob):
    """Make each (prompt, seed) in all its arms."""

    stage = "images"
    arms: tuple[Arm, ...]
    # For logits: each pair's positive and negative answer.
    answers: tuple[tuple[str, str], ...] = ()
    # How many times the last pair is repeated, so that the batch has a shape that has been audited.
    spare: int = 0

    @property
    def size(self) -> int:
        return len(self.pairs) * len(self.arms)

    def depends_on(self) -> list[Any]:
        return [
            self.setup.identity,
            *chain(*self.pairs),
            [arm.key for arm in self.arms],
            *self.answers,
            *[self.spare] * bool(self.spare),
        ]


@dataclass(frozen=True)
class Measurement(Job):
    """Both images of a pair are always in one job, so they never meet different devices or paths."""

    model: Model
    images: tuple[str, ...]
    # What the fast path pads each batch to. None for images of any size, which take the stock path.
    batch: int | None
    audit_images: tuple[str, ...]
    # For messages.
    labels: tuple[str, ...] = field(compare=False)

    @property
    def size(self) -> int:
        return len(self.images)

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    def load(self, cache: PixelCache, *, decode: bool) -> Inputs:
        read = cache.pixels if decode and self.batch else cache.files
        return Inputs(read(self.images), cache.files(self.audit_images))


@dataclass(frozen=True)
class Detect(Measurement):
    """Find each image's best box, whatever its score."""

    stage = "boxes"

    def depends_on(self) -> list[Any]:
        return [self.model.identity, self.images, self.batch]


@dataclass(frozen=True)
class Score(Measurement):
    """Give each image, or its crop, a score and, if `prompts` are given, its likeness to its own prompt."""

    stage = "scores"
    texts: tuple[str, str]
    prompts: tuple[str, ...] | None
    # None stands for a whole image.
    crops: tuple[Crop | None, ...]

    def depends_on(self) -> list[Any]:
        return [self.model.identity, self.images, self.batch, self.texts, self.prompts, self.crops]


@dataclass(frozen=True)
class ScoreTexts(Job):
    """Measure a language model's outputs, each of which is given as JSON."""

    stage = "scores"
    model: Model
    outputs: tuple[str, ...]
    texts: tuple[str, str]
    prompts: tuple[str, ...]
    labels: tuple[str, ...] = field(compare=False)

    @property
    def size(self) -> int:
        return len(self.outputs)

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    def depends_on(self) -> list[Any]:
        return [self.model.identity, type(self.model.spec).__name__, self.outputs, self.texts, self.prompts]


def even_batch(count: int, most: int) -> int:
    """The least batch size that takes no more batches than `most` would."""
    batches = -(-count // most)
    return -(-count // batches)
