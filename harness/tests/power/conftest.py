from pathlib import Path

import pytest

from refute.plan.reading import read_plan

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def published():
    return read_plan(ROOT, "feature_7446/amendment_2").plan


@pytest.fixture(scope="session")
def strict():
    return read_plan(ROOT, "feature_7446_strict/crops").plan


@pytest.fixture(scope="session")
def whole():
    return read_plan(ROOT, "feature_7446_strict/main").plan
