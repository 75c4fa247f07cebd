"""The base of every JSON file that refute writes and reads back."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from refute.base import limits
from refute.base.errors import RefuteError
from refute.base.files import decode, read_bytes

Sha256 = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def to_bytes(self) -> bytes:
        return f"{self.model_dump_json(indent=1)}\n".encode()

    @classmethod
    def read(cls, path: Path, error: type[RefuteError]) -> Self:
        text = decode(read_bytes(path, limits.RECEIPT_BYTES, error), path, error)
        try:
            return cls.model_validate_json(text)
        except ValidationError as cause:
            problems = cause.errors()
            for problem in problems:
                if problem["loc"] == ("format",):
                    raise error(f"{path} has format {problem['input']!r}. Upgrade refute to read it.") from None
            field = ".".join(map(str, problems[0]["loc"]))
            raise error(f"{path} is damaged: {field or 'JSON'}: {problems[0]['msg']}") from None
