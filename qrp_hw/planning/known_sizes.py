"""Apply what a store remembers about a device to the programs that a plan prices."""

from dataclasses import replace

from qrp_hw.backends.base import Backend
from qrp_hw.compiler.layout import Placement
from qrp_hw.devices.calibration import Calibration
from qrp_hw.execution.jobs.resizing import Resizer
from qrp_hw.execution.jobs.size_evidence import SizeEvidence
from qrp_hw.execution.jobs.size_search import SizeChoice, SizeSearch
from qrp_hw.execution.run import DEFAULT_STORE
from qrp_hw.programs.program import Program
from qrp_hw.programs.request import Request
from qrp_hw.storage.device_history import get_history_path, read_outcomes
from qrp_hw.storage.linked_runs import LINKED_RUN_NAME, is_linked_run, resolve_run_path
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.user_paths import expand_user_path


class KnownSizes:
    """The job sizes that `device` has run and failed on, according to `store`.

    Args:
        device: The device, or None, for which nothing is known.
        store: The directory of the runs. None means the default store.
    """

    def __init__(self, device: Calibration | None, store: StrPath | None) -> None:
        directory = expand_user_path(DEFAULT_STORE if store is None else store)
        if is_linked_run(directory / LINKED_RUN_NAME):  # the history is beside the original run
            directory = resolve_run_path(directory / LINKED_RUN_NAME).parent
        self._path = get_history_path(directory, device.name if device else "")
        self._evidence = SizeEvidence(read_outcomes(directory, device.name) if device else [])

    def compile_program(self, request: Request, backend: Backend) -> Program:
        """Compile `request` for `backend`, with any pause that a run on the device would add."""
        program = backend.compile_program(request)
        while (pause := self._choose_sizes(request, program).pause) is not None:
            with backend.use_placement(replace(backend.placement or Placement(), pause=pause)):
                program = backend.compile_program(request)
        return program

    def resize_program(self, request: Request, program: Program) -> Program:
        """Return `program` with the limits, chunks and `rep_delay` that a run would start with."""
        return self._choose_sizes(request, program).program

    def describe(self) -> str:
        """Return a clause that names the history file, or "" if it has no failure."""
        return f", avoiding the failed job sizes in {self._path}" if self._evidence.failures else ""

    def _choose_sizes(self, request: Request, program: Program) -> SizeChoice:
        """Return the choice that a new run of `program` would make for its first jobs."""
        resizer = Resizer(request, program, lambda resized, _: list(resized.shot_ranges))
        return SizeSearch(resizer, self._evidence).choose_sizes(allows_pause=True)
