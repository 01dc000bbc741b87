"""The HTML report renders in headless Chromium, and its script reproduces the run."""

import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from qiskit.quantum_info import random_density_matrix

from qrp_hw import Calibration, Run, Simulator, brickwall, run, save_spec
from qrp_hw.learning import baselines

COLUMN_NAME = "=<img src=x onerror=document.write(1)> $a^b$ & co"
FORECAST_ARGUMENTS = ("forecast", "<b>.csv", "--reservoir", "spec.toml", "--shots", 200, "--json")


@pytest.fixture(autouse=True)
def _write_inputs(run_cli, monkeypatch):
    monkeypatch.setattr(baselines, "ESN_UNITS", 30)
    values = np.sin(np.arange(120) / 2.5) + np.random.default_rng(0).normal(0, 0.05, 120)
    Path("<b>.csv").write_text("\n".join([COLUMN_NAME, *map(str, values)]))
    save_spec([brickwall(1, 1, seed=seed) for seed in range(2)], "spec.toml")


def run_embedded_script(page_path, monkeypatch):
    """Extract the files embedded in a report, run its script, and return the script's result."""
    text = Path(page_path).read_text()
    Path("again").mkdir()
    monkeypatch.chdir("again")
    for name, content in re.findall(r'download="(.*?)" href="data:.*?,(.*?)"', text):
        Path(name).write_bytes(b64decode(content))
    namespace = {}
    exec(Path("repeat.py").read_text(), namespace)
    return namespace["result"]


def test_page_renders_images_and_escaped_text_in_chromium(run_cli, tmp_path):
    browser = shutil.which("chromium")
    if not browser:
        assert not os.environ.get("CI"), "Install Chromium."
        pytest.skip("Chromium is not installed.")
    assert run_cli(*FORECAST_ARGUMENTS, "--store", "runs", "--out", "o").exit_status == 0
    assert run_cli("report", "runs", "--out", "page.html").exit_status == 0
    probe = """<iframe src="page.html" width="500" onload="const d = this.contentDocument;
        document.body.textContent = [[...d.images].map(i => i.naturalWidth > 100),
        d.documentElement.scrollWidth <= 500, d.body.innerText].join('|')"></iframe>"""
    Path("probe.html").write_text(probe)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --disable-quic --allow-file-access-from-files --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    offline_flags = [
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    dom = subprocess.check_output(
        [browser, *flags.split(), *offline_flags, (tmp_path / "probe.html").as_uri()],
        text=True,
        timeout=90,
    )
    images, fits_width, text = unescape(dom.partition("<body>")[2]).split("|", 2)
    assert images == "true,true,true"
    assert fits_width == "true"
    assert text.startswith("Simulated, not run on hardware.")
    for expected in (COLUMN_NAME, "The outcomes depend on the inputs", "no_memory", "QPU seconds"):
        assert expected in text


def test_results_without_a_store_repeat_exactly(run_cli, monkeypatch):
    options = ("--gap", 1, "--copies", 2, "--seed", 5, "--controls", "dephased", "--horizon", 2)
    expected = json.loads(run_cli(*FORECAST_ARGUMENTS, *options, "--out", "o").stdout)["nmse"]
    Path("o/.saved-report.json").unlink()
    assert run_cli("report", "o").exit_status == 0
    assert f"{expected['dephased']:.3g} ±" in Path("o/report.html").read_text()
    assert run_embedded_script("o/report.html", monkeypatch).nmse == pytest.approx(expected)


@pytest.mark.parametrize("has_quantum_inputs", [False, True])
def test_a_plain_run_repeats_exactly(run_cli, monkeypatch, has_quantum_inputs):
    if has_quantum_inputs:
        inputs = [random_density_matrix(2, seed=seed) for seed in range(9)]
    else:
        inputs = [step / 9 for step in range(9)]
    backend = Simulator(Calibration.load("fez"))
    features = run(brickwall(1, 1), inputs, ["IX", "IZ"], backend=backend, shots=99, store="runs")
    assert run_cli("report", features.folder, "--out", "pages").exit_status == 0
    assert (run_embedded_script("pages/report.html", monkeypatch).values == features.values).all()


def test_report_submits_no_job(run_cli, server_without_delays):
    ibm_options = ("--backend", "ibm", "--device", "ibm_small", "--max-seconds", 30, "--detach")
    save_spec(brickwall(1, 1), "spec.toml", overwrite=True)
    np.save("wave.npy", np.sin(np.arange(70) / 2))
    assert (
        run_cli(
            "forecast", "wave.npy", *FORECAST_ARGUMENTS[2:], *ibm_options, "--pilot"
        ).exit_status
        == 0
    )
    server_without_delays.wait_until_idle()
    exit_status, _, stderr = run_cli("report")
    assert exit_status == 2
    assert len(server_without_delays.jobs) == 1
    assert "qrp-hw resume" in stderr
    assert run_cli("resume", "--no-pilot").exit_status == 0
    assert run_cli("report").exit_status == 0
    page = Path("qrp-hw-runs/report.html").read_text()
    assert "Simulated, not run on hardware" in page
    assert "signal kept" in page
    assert Run.load("qrp-hw-runs").jobs[0].id in page
