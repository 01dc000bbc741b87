"""The cases, recorder and comparison behind `benchmarks/regression.py`."""
