"""The top-level package imports lazily and documents its public names."""

import subprocess
import sys

import pytest

import qrp_hw


@pytest.mark.parametrize(
    ("code", "excluded_modules"),
    [
        ("import qrp_hw.cli.main", {"numpy", "qiskit", "pandas"}),
        ("from qrp_hw import run, forecast, IBM", {"matplotlib", "qiskit_ibm_runtime", "mitiq"}),
    ],
)
def test_import_does_not_load_heavy_dependencies(code, excluded_modules):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not excluded_modules & set(subprocess.check_output(command, text=True).split())


def test_every_public_name_has_a_docstring():
    assert not [name for name in qrp_hw.__all__ if not getattr(qrp_hw, name).__doc__]
