"""Where a human check is kept until it is scored: hashes beside the plan, secrets among the artifacts."""

from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock

from refute.base import project
from refute.base.errors import ReceiptError, SealError
from refute.base.files import ignore_in_git, write_atomically
from refute.plan.sealing import SealedPlan
from refute.rating.dossier import KEY, REGISTER, Dossier, read_register
from refute.rating.formats import Answers, Register, Trial
from refute.receipts.runs import find_runs
from refute.receipts.store import Store

# Outside the claim's folder, which holds the report and may be published.
KEYS, PACKETS = "_keys", "_packets"
TRIAL = "scripted.json"


@dataclass(frozen=True)
class Custody:
    sealed: SealedPlan
    artifacts: Path

    @property
    def register_path(self) -> Path:
        return project.plan_path(self.sealed.root, self.sealed.study).with_suffix(".rating.json")

    def folder(self, register: Register) -> Path:
        return self.artifacts / KEYS / self.sealed.study / register.key[:16]

    def lock(self) -> BaseFileLock:
        return Store.of(self.artifacts).lock(f"rating-{self.sealed.study.replace('/', '-')}")

    def register(self) -> Register | None:
        """None before packing. It must still hold whatever earlier runs found in it."""
        # Release 0.1.0 made these folders without a .gitignore.
        for folder in filter(Path.is_dir, (self.artifacts / KEYS, self.artifacts / PACKETS)):
            ignore_in_git(folder)
        register = read_register(self.register_path, self.sealed) if self.register_path.exists() else None
        for run in find_runs(self.artifacts, *project.split_study(self.sealed.study)):
            if not (run / REGISTER).exists():
                continue
            earlier = Register.read(run / REGISTER, ReceiptError)
            if earlier.plan != self.sealed.seal.sha256 or not earlier.answers:
                continue
            if not register or not earlier.answers.items() <= register.answers.items():
                raise SealError(
                    f"{self.register_path} lacks answers that were scored in {run}. Restore it from that "
                    f"run's {REGISTER}. To have the images rated again, seal an amendment."
                )
        return register

    def open(self, register: Register) -> Dossier:
        if not (self.folder(register) / KEY).exists():
            raise SealError(
                f"{self.register_path} seals a key, but there is no {self.folder(register) / KEY}. Restore "
                "that folder, or give the --refute-artifacts that it was packed with. A plan has one key: "
                "if it is lost, seal an amendment."
            )
        return Dossier.read(self.folder(register), self.sealed, register)

    def keep(self, dossier: Dossier) -> None:
        ignore_in_git(self.artifacts / KEYS)
        (self.artifacts / KEYS).chmod(0o700)
        for name, data in dossier.private_files().items():
            if not (path := self.folder(dossier.register) / name).exists():
                write_atomically(path, data, mode=0o600)
        # Last, so that it never seals a file that is not there.
        write_atomically(self.register_path, dossier.register.to_bytes())

    def scripted_answers(self, register: Register) -> list[Answers]:
        path = self.folder(register) / TRIAL
        return Trial.read(path, SealError).answers if path.exists() else []

    def keep_scripted(self, trial: Dossier) -> None:
        write_atomically(self.folder(trial.register) / TRIAL, Trial(answers=list(trial.answers)).to_bytes(), mode=0o600)
