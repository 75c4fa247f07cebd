"""Try to falsify claims about what a feature inside an image model does."""

__version__ = "0.1.0"
