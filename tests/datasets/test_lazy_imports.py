"""The series reader imports its slow dependencies only when it needs them."""

import subprocess
import sys


def test_series_module_imports_neither_qiskit_nor_pandas():
    code = "import sys, qrp_hw.datasets.series; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    module_names = result.stdout.split()
    assert "qiskit" not in module_names
    assert "pandas" not in module_names
