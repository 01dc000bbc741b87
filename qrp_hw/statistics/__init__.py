"""Hypothesis tests on features, eigentasks, and shot noise statistics."""
