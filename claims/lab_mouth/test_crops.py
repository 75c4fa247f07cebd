from pytest_refute import CropStudy


class TestCrops(CropStudy):
    plan = "lab_mouth/crops"
