from pytest_refute import WholeImageStudy


class TestWhole(WholeImageStudy):
    plan = "mouth/whole"
