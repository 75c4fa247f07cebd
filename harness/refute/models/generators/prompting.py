"""From a plan's prompts and answers to a language model's tokens."""

import re
from datetime import datetime
from functools import cached_property
from pathlib import Path

from refute.base.errors import PlanError
from refute.models.loading import reading, tokenizer_in
from refute.plan.text_models import LanguageModelSpec

# Some chat templates write today's date, which would change the prompts after sealing.
TODAY = re.compile(r"""strftime_now\(\s*(?:(["'])(.*?)\1\s*\))?""")
FIXED_DATE = datetime(2025, 1, 1)


def _fixed_date(call: re.Match[str]) -> str:
    if not call[1]:
        raise PlanError("model.chat: this template reads the clock. Give it as rendered text, with {prompt} in it.")
    return repr(FIXED_DATE.strftime(call[2]))


def _shared_length(one: list[int], other: list[int]) -> int:
    return next((at for at, token in enumerate(one) if other[at : at + 1] != [token]), len(one))


class Prompter:
    def __init__(self, spec: LanguageModelSpec, folder: Path) -> None:
        self.spec, self.folder, self.tokenizer = spec, folder, tokenizer_in(folder, rehearse=False)
        self._encoded: dict[tuple[str, str], list[int]] = {}
        if spec.bos and self.tokenizer.bos_token_id is None:
            raise PlanError(f"model.bos: {spec.label} has no start token. Set it to false.")
        if spec.chat is True and not self.tokenizer.chat_template:
            raise PlanError(f"model.chat: {spec.label} has no chat template. Remove it, and set bos.")

    def render(self, prompt: str) -> str:
        if self.spec.chat is not True:
            return (self.spec.chat or "{prompt}").replace("{prompt}", prompt)
        messages = [{"role": "system", "content": self.spec.system}] if self.spec.system else []
        with reading(self.folder):
            rendered: str = self.tokenizer.apply_chat_template(
                [*messages, {"role": "user", "content": prompt}],
                tokenize=False,
                add_generation_prompt=True,
                chat_template=TODAY.sub(_fixed_date, self.tokenizer.get_chat_template()),
            )
        return rendered

    def encode(self, prompt: str, answer: str = "") -> list[int]:
        """The tokenizer adds nothing of its own: the start token is the plan's choice, or the template's."""
        if (prompt, answer) not in self._encoded:
            tokens = self.tokenizer(self.render(prompt) + answer, add_special_tokens=False, verbose=False).input_ids
            self._encoded[prompt, answer] = [self.tokenizer.bos_token_id] * bool(self.spec.bos) + list(tokens)
        return self._encoded[prompt, answer]

    def decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    @cached_property
    def opening(self) -> int:
        """How many tokens stay out of means, norms and covariances: the first, and a template's fixed start."""
        return max(1, _shared_length(self.encode("a"), self.encode("I")))

    def answer(self, prompt: str, answer: str, field: str) -> int:
        """The token that `answer` is when it follows the prompt."""
        before, after = self.encode(prompt), self.encode(prompt, answer)
        if after[:-1] == before:
            return after[-1]
        pieces = [self.decode([token]) for token in after[_shared_length(before, after) :]]
        raise PlanError(
            f"{field}: {answer!r} after {prompt[-60:]!r} is not one token, but {pieces}. Choose an answer that is. "
            "A word begins with a space, and the prompt before it ends with none."
        )
