"""The sections of a plan that pin a language model, and the models that judge its text."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from refute.base import limits
from refute.plan.base import Passage, Section, Text
from refute.plan.models import Precision, Source

SAMPLING = ("temperature", "top_k", "top_p", "may_end")
# The positive one, then the negative one.
TextPair = Annotated[list[Text], Field(min_length=2, max_length=2)]


class LanguageModelSpec(Source):
    precision: Precision = "float32"
    # Whether each prompt gets the start token. It moves results, and tokenizers differ on it, so it has no default.
    bos: bool | None = None
    # True for the model's own chat template, or that template as rendered text with {prompt} in it.
    chat: bool | Annotated[Passage, Field(pattern=r"\{prompt\}")] = False
    system: Passage | None = None
    # With none, the output is the next token's logits.
    new_tokens: int = Field(default=0, ge=0, le=limits.NEW_TOKENS)
    temperature: float = Field(default=1.0, ge=0)
    # 0 keeps every token.
    top_k: int = Field(default=50, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    # Whether the end-of-text token may be sampled. Default: only in a chat.
    may_end: bool | None = None
    # The most texts that are made at once. It is part of the plan because it changes the last bits of logits.
    batch: int = Field(default=1024, ge=1, le=16_384)

    @property
    def is_random(self) -> bool:
        return self.new_tokens > 0 and self.temperature > 0 and self.top_k != 1

    @model_validator(mode="after")
    def _says_how_prompts_begin(self) -> Self:
        if self.chat and self.bos is not None:
            raise ValueError("a chat template writes its own start token. Remove bos.")
        if not self.chat and self.bos is None:
            raise ValueError("say whether prompts get the start token, with bos = true or false, or set chat = true")
        if self.system and self.chat is not True:
            raise ValueError("system goes with chat = true")
        return self

    @model_validator(mode="after")
    def _samples_or_not(self) -> Self:
        if not self.new_tokens and (stated := [name for name in SAMPLING if name in self.model_fields_set]):
            raise ValueError(f"{stated[0]} is for sampled text. Set new_tokens, or remove it.")
        return self


class TextScorerSpec(Source):
    kind: Literal["classifier", "entailment", "logit_difference", "custom"]
    # This scorer's labels or hypotheses, in place of the measure's.
    texts: TextPair | None = None
    # On a GPU. A CPU always uses float32.
    precision: Precision = "float32"

    @property
    def needs_files(self) -> bool:
        return self.kind != "logit_difference"

    @property
    def label(self) -> str:
        return super().label if self.needs_files else "no model"

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        if not self.needs_files and self.model_fields_set != {"kind"}:
            raise ValueError("a logit_difference reads the generator's own logits. Give only its kind.")
        return self


class GateSpec(Source):
    precision: Precision = "float32"


class TopicSpec(GateSpec):
    """A sentence embedder."""


class FluencySpec(GateSpec):
    """Another causal language model."""


class Gates(Section):
    topic: TopicSpec
    fluency: FluencySpec
