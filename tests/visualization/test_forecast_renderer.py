"""A forecast's figure does not depend on the worker process that usually draws it."""

import io
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from qrp_hw import evaluate_features
from qrp_hw.visualization import forecast_renderer
from qrp_hw.visualization.forecast import build_forecast_figure
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData
from qrp_hw.visualization.forecast_renderer import ForecastRenderer

pytestmark = pytest.mark.usefixtures("small_echo_state_network")

PNG_SIGNATURE = b"\x89PNG"


@pytest.fixture
def result():
    values = np.sin(np.arange(90) / 2.5) + np.random.default_rng(0).normal(0, 0.1, 90)
    series = pd.Series(values, pd.date_range("2020-01-01", periods=90), name="level")
    features = np.tanh(np.outer(values, [1.0, 2.0]))
    return evaluate_features(features, series, readout="linear", lags=2, transform="none")


@pytest.fixture
def plot_data(result):
    return ForecastPlotData.from_forecast(result)


def test_figure_is_drawn_in_this_process_if_the_worker_has_exited(plot_data, monkeypatch):
    monkeypatch.setattr(forecast_renderer, "render_png", lambda data: data.caption.encode())
    command = [sys.executable, "-c", ""]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.wait()
        receive_png = ForecastRenderer(worker).submit(plot_data)
        assert receive_png() == plot_data.caption.encode()


def test_worker_receives_the_figure_once_before_it_is_submitted(result, plot_data):
    echo_code = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
    command = [sys.executable, "-c", echo_code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        renderer = ForecastRenderer(worker)
        renderer.start_figure(replace(result, beats_baseline={}))
        renderer.submit(replace(plot_data, caption="This figure must not be sent."))
        received_data = pickle.load(worker.stdout)
        assert worker.stdout.read() == b""
    assert received_data.caption == plot_data.caption
    assert received_data.scores == plot_data.scores


def test_png_equals_that_of_savefig(plot_data):
    expected_png = io.BytesIO()
    build_forecast_figure(plot_data).savefig(expected_png, format="png", dpi=130)
    assert forecast_renderer.render_png(plot_data) == expected_png.getvalue()


def test_warning_of_the_worker_reaches_the_user(plot_data):
    plot_data = replace(plot_data, target_names=("\N{CJK UNIFIED IDEOGRAPH-6C34}",))
    with forecast_renderer._start_worker() as worker:
        receive_png = ForecastRenderer(worker).submit(plot_data)
        with pytest.warns(UserWarning, match="missing from font"):
            assert receive_png().startswith(PNG_SIGNATURE)
