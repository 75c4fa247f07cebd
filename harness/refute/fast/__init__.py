"""The same arithmetic as the stock models, rearranged for speed. Each stage is audited before it is used."""


class Unsupported(Exception):
    """This model has no fast path, so the stock one serves."""


def require(condition: object, feature: str) -> None:
    if not condition:
        raise Unsupported(f"the fast path needs {feature}")
