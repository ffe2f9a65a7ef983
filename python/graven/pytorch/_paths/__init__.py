"""PyTorch traces as if no size were 0 or 1, and records no guard for `if batch > 1` or `squeeze()`.

So Graven records the questions that a model asks about sizes. A run must either answer them as the trace
did, or take another path through the model's code that gave the trace's results in a trial.
"""
