from pytest_refute import WholeImageStudy


class TestDarkness(WholeImageStudy):
    plan = "mouth/darkness"
