"""Choose the seed of a calibration measurement, which decides the stored runs that it resumes."""

from datetime import UTC, datetime

from qrp_hw.backends.base import Backend
from qrp_hw.exceptions import InputError
from qrp_hw.execution.run import DEFAULT_STORE
from qrp_hw.storage.search import list_run_directories
from qrp_hw.utils.path_types import StrPath
from qrp_hw.utils.user_paths import expand_user_path

_MAX_QUEUE_DAYS = 7


def choose_calibration_seed(backend: Backend, store: StrPath | None) -> int:
    """Return the seed for `measure_calibration`: a UTC date as `date.toordinal()`.

    The date is today, unless `store` has a run on `backend` whose seed is a date in the last seven
    days and whose submitted jobs are not downloaded yet. A measurement that is interrupted and
    repeated after midnight then resumes its paid jobs. `store` None means `DEFAULT_STORE`.
    """
    today = datetime.now(UTC).date().toordinal()
    recent_seeds = range(today - _MAX_QUEUE_DAYS, today + 1)
    pending_seeds = []
    store_path = expand_user_path(DEFAULT_STORE if store is None else store)
    for directory in list_run_directories(store_path):
        try:
            manifest = directory.read_manifest()
            jobs = [job for member in directory.list_with_controls() for job in member.read_jobs()]
        except InputError:  # a damaged run is reported by the call that needs it
            continue
        if manifest.seed is None or manifest.seed not in recent_seeds:
            continue
        if manifest.backend != backend.kind or not backend.accepts_run(manifest):
            continue
        if any(job.is_in_flight for job in jobs):
            pending_seeds.append(manifest.seed)
    return max(pending_seeds, default=today)
