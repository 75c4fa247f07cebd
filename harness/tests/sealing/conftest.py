import pytest

from refute.base import project
from refute.plan.reading import read_plan
from refute.plan.sealing import Seal, file_digests, open_sealed, plan_digest


@pytest.fixture
def first_format():
    """The same plan, under the seal that the first release would have made."""

    def reseal(sealed):
        text = read_plan(sealed.root, sealed.study)
        covered = {"sha256": plan_digest(text), "files": file_digests(text)}
        seal = Seal(format=1, study=sealed.study, sealed_at=sealed.seal.sealed_at, **covered)
        project.seal_path(sealed.root, sealed.study).write_bytes(seal.to_bytes())
        return open_sealed(sealed.root, sealed.study)

    return reseal
