from pytest_refute import TextStudy


class TestMain(TextStudy):
    plan = "ioi_name_movers/main"
