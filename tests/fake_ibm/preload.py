"""Warm up the fork server with one complete run, so that its children start quickly."""

import gc
import tempfile
from importlib import import_module

import pytest

from fake_ibm import FakeRuntimeServer, fault_injection
from fake_ibm.retry_delays import disable_retry_delays

import_module("scipy.special")
with (
    FakeRuntimeServer() as server,
    tempfile.TemporaryDirectory() as home,
    pytest.MonkeyPatch.context() as patch,
):
    server.apply_environment(patch, home)
    disable_retry_delays(patch.setattr)
    scenario = fault_injection.Scenario((128,), split_jobs=False, pilot=True)
    fault_injection.run_scenario(scenario, shots=128, store=home, max_seconds=100)
gc.freeze()
