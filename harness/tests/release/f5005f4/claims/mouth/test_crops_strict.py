from pytest_refute import CropStudy


class TestCropsStrict(CropStudy):
    plan = "mouth/crops_strict"
