"""Render a forecast's figure as PNG, in this process or in a worker process.

Importing Matplotlib and loading its fonts would take a fifth of the time of a short `forecast`
command. The worker, which is this module's `__main__`, does both during the simulation.
"""

import os
import pickle
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from qrp_hw.utils.garbage_collection import freeze_imported_objects
from qrp_hw.visualization.forecast_plot_data import ForecastPlotData

if TYPE_CHECKING:
    from qrp_hw.forecasting.result import Forecast


def render_png(data: ForecastPlotData) -> bytes:
    """Return the figure of a forecast's predictions and scores as a PNG image."""
    from qrp_hw.visualization.figure_utils import encode_png
    from qrp_hw.visualization.forecast import build_forecast_figure

    return encode_png(build_forecast_figure(data))


@dataclass
class ForecastRenderer:
    """Renders its first figure in `worker`, if there is one, and any other in this process."""

    worker: subprocess.Popen[bytes] | None = None

    def start_figure(self, result: Forecast) -> None:
        """Let `worker` begin the figure of `result`, which must be that of the next `submit`.

        `result` needs only its predictions and scores.
        """
        if self.worker is not None:
            _send_plot_data(self.worker, ForecastPlotData.from_forecast(result))

    def submit(self, data: ForecastPlotData) -> Callable[[], bytes]:
        """Start to render `data`, and return a function that waits for `render_png(data)`."""
        worker, self.worker = self.worker, None
        if worker is None:
            return partial(render_png, data)
        _send_plot_data(worker, data)
        return partial(_receive_png, worker, data)


@contextmanager
def start_renderer() -> Iterator[ForecastRenderer]:
    """Yield a renderer, with a worker unless Matplotlib is imported or only one core is usable.

    The worker exits after one figure, or as soon as its standard input is closed.
    """
    from qrp_hw.utils.threads import get_available_thread_count

    worker = None
    if "matplotlib" not in sys.modules and get_available_thread_count() > 1:
        with suppress(OSError):  # the process limit is reached
            worker = _start_worker()
    if worker is None:
        yield ForecastRenderer()
    else:
        with worker:
            yield ForecastRenderer(worker)


def _start_worker() -> subprocess.Popen[bytes]:
    """Start `_run_worker` in a new interpreter with the module search path of this one."""
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path), OPENBLAS_NUM_THREADS="1")
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
    )


def _send_plot_data(worker: subprocess.Popen[bytes], data: ForecastPlotData) -> None:
    """Write the pickled `data` to `worker`, unless it has already received its only figure."""
    assert worker.stdin is not None
    if not worker.stdin.closed:
        with suppress(OSError), worker.stdin:  # the pipe is broken if the worker has failed
            pickle.dump(data, worker.stdin)


def _receive_png(worker: subprocess.Popen[bytes], data: ForecastPlotData) -> bytes:
    """Return the image from `worker`. If it has none, render `data` here, which shows the cause."""
    assert worker.stdout is not None
    try:
        png: bytes = pickle.load(worker.stdout)
    except EOFError, pickle.UnpicklingError:
        return render_png(data)
    return png


@freeze_imported_objects()
def _run_worker() -> None:
    """Read pickled `ForecastPlotData` from standard input, and write its pickled image."""
    from qrp_hw.visualization.figure_utils import encode_png
    from qrp_hw.visualization.forecast import create_figure

    # A first figure loads the fonts and the PNG encoder while the parent process is busy.
    figure = create_figure(1.0)
    figure.subplots()
    encode_png(figure)
    data = pickle.load(sys.stdin.buffer)
    # A warning, such as one about a missing glyph, must come from the parent to reach the user.
    warnings.simplefilter("error", UserWarning)
    pickle.dump(render_png(data), sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _run_worker()
