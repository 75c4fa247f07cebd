import pytest

from pytest_refute import WholeImageStudy

pytestmark = pytest.mark.gpu


class TestMain(WholeImageStudy):
    plan = "feature_4977/main"
