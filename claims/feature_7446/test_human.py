import pytest

from pytest_refute import HumanStudy

# Scoring needs no GPU, but the images do: it is selected, or left out, with the study that makes them.
pytestmark = pytest.mark.gpu


class TestHuman(HumanStudy):
    plan = "feature_7446/human"
