from pytest_refute import HumanStudy


class TestHuman(HumanStudy):
    plan = "mouth/human"
