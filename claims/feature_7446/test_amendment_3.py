import pytest

from pytest_refute import CropStudy

pytestmark = pytest.mark.gpu


class TestAmendment3(CropStudy):
    plan = "feature_7446/amendment_3"
