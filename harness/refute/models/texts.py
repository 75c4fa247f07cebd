"""Refuse a text that a model would silently cut."""

from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass
from typing import Any, Self

from refute.base.errors import PlanError


@dataclass(frozen=True)
class TextLimit:
    tokens: Callable[[str], Sized]
    limit: int

    @classmethod
    def of(cls, tokenizer: Any, limit: int) -> Self:
        return cls(lambda text: tokenizer(text, verbose=False).input_ids, min(limit, tokenizer.model_max_length))

    def check(self, texts: Iterable[str], section: str) -> None:
        for text in texts:
            if (length := len(self.tokens(text))) > self.limit:
                raise PlanError(
                    f"{section}: {text!r} is {length} tokens long, and the limit is {self.limit}. Shorten it."
                )
