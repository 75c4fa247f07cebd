import pytest

from pytest_refute import CropStudy

pytestmark = pytest.mark.gpu


class TestCrops(CropStudy):
    plan = "feature_7446_strict/crops"
