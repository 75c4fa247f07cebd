from pytest_refute import WholeImageStudy


class TestWholeStrict(WholeImageStudy):
    plan = "mouth/whole_strict"
