from pytest_refute import WholeImageStudy


class TestMain(WholeImageStudy):
    plan = "existing/main"
