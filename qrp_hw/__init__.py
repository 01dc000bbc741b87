"""Quantum reservoir processing on real devices and noisy simulators."""

import os

import lazy_loader

from qrp_hw.utils import forking, garbage_collection

forking.register_fork_handler()

# The names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = garbage_collection.pause_collection()(__getattr__)

# Qiskit's allocator reads this when Qiskit is imported. It would otherwise keep the 300 MB that
# serializing a long circuit needs, while the results are decoded.
os.environ.setdefault("MIMALLOC_PURGE_DELAY", "0")
