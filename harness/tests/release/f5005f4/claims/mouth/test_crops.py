from pytest_refute import CropStudy


class TestCrops(CropStudy):
    plan = "mouth/crops"
