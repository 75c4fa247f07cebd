import pytest

from pytest_refute import CropStudy

pytestmark = pytest.mark.gpu


class TestAmendment2(CropStudy):
    plan = "feature_7446/amendment_2"
