from pytest_refute import TextStudy


class TestMain(TextStudy):
    plan = "ioi_inhibition/main"
