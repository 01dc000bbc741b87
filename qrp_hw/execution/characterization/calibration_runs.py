"""Price, confirm and execute the runs of a calibration measurement together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from qrp_hw.backends.base import Backend
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.devices.noise_spec import NoiseSpec
from qrp_hw.execution.run import start_run
from qrp_hw.execution.run_handle import Run
from qrp_hw.programs.builder import build_control_program
from qrp_hw.programs.request import Request
from qrp_hw.utils.path_types import StrPath


class CalibrationRun(NamedTuple):
    """One run of a calibration measurement, with the physical `qubits` of each reservoir."""

    request: Request
    qubits: list[list[int]]
    controls: tuple[str, ...] = ()

    def build_placement(self, backend: Backend) -> Placement:
        """Return the placement that pins the reservoirs to `qubits`, with the backend's pause."""
        return replace(
            backend.placement or Placement(), qubits=self.qubits, gap=0, spread=False, copies=1
        )

    def estimate_job_seconds(self, device: Calibration, backend: Backend) -> list[float]:
        """Return the estimated QPU seconds of each job of this run and its controls."""
        with backend.use_placement(self.build_placement(backend)):
            main = backend.compile_program(self.request, NoiseSpec(device))
        controls = [build_control_program(self.request, main, name) for name in self.controls]
        estimates: list[float] = []
        for program in (main, *controls):
            costs = program.costs
            estimates.extend(costs.estimate_job_seconds(job) for job in costs.job_shot_ranges)
        return estimates


@contextmanager
def _omit_crosstalk(backend: Backend) -> Iterator[None]:
    """Switch off the crosstalk of a simulated `backend` within the block.

    Every neighbour of a qubit in a superposition is in |0> in these runs, so they have no
    crosstalk. A simulator would assume that the neighbours are excited half of the time.
    """
    noise = backend.noise
    if backend.is_simulated and noise.device is not None and noise.device.continuous_zz:
        backend.noise = replace(noise, device=noise.device.scaled(crosstalk=0))
    try:
        yield
    finally:
        backend.noise = noise


def execute_runs(
    plans: Sequence[CalibrationRun],
    device: Calibration,
    backend: Backend,
    seed: int,
    store: StrPath | None,
) -> list[Run]:
    """Confirm the total cost of `plans` once, start them all, and return the finished runs."""
    estimates = []
    for plan in plans:
        estimates += plan.estimate_job_seconds(device, backend)
    runs = []
    with backend.approve_total(estimates), backend.fix_pause(), _omit_crosstalk(backend):
        for plan in plans:
            with backend.use_placement(plan.build_placement(backend)):
                runs.append(start_run(plan.request, backend, seed, store, plan.controls))
        return [started_run.wait() for started_run in runs]
