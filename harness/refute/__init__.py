"""Try to falsify claims about what a feature inside a generative model does."""

__version__ = "0.1.0"
