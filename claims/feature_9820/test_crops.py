import pytest

from pytest_refute import CropStudy

pytestmark = pytest.mark.gpu


class TestCrops(CropStudy):
    plan = "feature_9820/crops"
