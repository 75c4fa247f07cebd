"""Find, check and load models, and run them the stock way, which defines the right answer."""
