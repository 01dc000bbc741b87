"""Follow the jobs of a provider, in this process or after a restart."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from qiskit.primitives.containers import SamplerPub

from qrp_hw.backends.base import JobRequest, LostResultError, ResultError
from qrp_hw.backends.sampler.identification import is_simulator
from qrp_hw.backends.sampler.provider_jobs import (
    FailedResultError,
    ProviderJob,
    Submitter,
    read_status,
    wait_for_result,
)
from qrp_hw.backends.sampler.results import ProviderResult
from qrp_hw.exceptions import RunError

UNKNOWN_ID_PREFIX = "unknown-"  # with a tag, the id of a submission whose reply was never stored
_LOST_REASON = (
    "its submission or its process ended before the result was stored, and it cannot be "
    "retrieved. The provider may have billed it, so its shots count against max_shots"
)
log = logging.getLogger("qrp_hw")


class JobTracker:
    """Keeps the jobs that `submitter` has sent, by id.

    A job that no later process can retrieve is awaited at its first poll. Only one such job is
    therefore in flight, and a killed process loses no more than that one.
    """

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter
        self._retrieve_job = submitter.find_retriever()
        self._jobs: dict[str, ProviderJob] = {}
        self._simulations: dict[str, tuple[Sequence[SamplerPub], JobRequest]] = {}
        self._results: dict[str, list[ProviderResult]] = {}
        self.error_messages: dict[str, str] = {}

    def submit(self, pubs: Sequence[SamplerPub], job: JobRequest) -> str:
        """Send the `pubs` of `job` once, and return the id. A simulator runs them in `poll`.

        Raises:
            RunError: If the provider raises an exception.
        """
        if self._retrieve_job is None and is_simulator(self._submitter.backend):
            self._simulations[job.tag] = (pubs, job)
            return job.tag
        try:
            provider_job = self._submitter.submit_pubs(pubs, job.derive_seed(0))
            job_id = str(provider_job.job_id())
        except Exception as error:  # providers have no common exception type
            raise RunError(
                f"The submission of job {job.record.number} failed: {error!r}."
            ) from error
        self._jobs[job_id] = provider_job
        return job_id

    def poll(self, job_id: str) -> str:
        """Return the status of a job, which is "ERROR" if it is lost."""
        if job_id in self._results:
            return "DONE"
        if self._is_lost(job_id):
            self._report_loss(job_id)
            return "ERROR"
        if self._retrieve_job is not None:
            with _report_provider_error(job_id):
                status = read_status(self._get_job(job_id))
            if status not in ("DONE", "ERROR"):
                return status
        return self._wait_for_job(job_id)

    def fetch(self, job_id: str) -> list[ProviderResult]:
        """Return the results of a finished job, or raise `ResultError` if they are unavailable."""
        if job_id in self._results:
            return self._results[job_id]
        if self._is_lost(job_id):
            self._report_loss(job_id)
            raise LostResultError(f"The result of job {job_id} cannot be retrieved.")
        with _report_provider_error(job_id):
            return [wait_for_result(self._get_job(job_id))]

    def cancel(self, job_id: str) -> str:
        """Cancel a job if the provider can, and return its status afterwards."""
        if self._simulations.pop(job_id, None):
            return "CANCELLED"
        if job_id not in self._results and not self._is_lost(job_id):
            with _report_provider_error(job_id):
                job = self._get_job(job_id)
                if read_status(job) in ("QUEUED", "RUNNING"):
                    job.cancel()
        return self.poll(job_id)

    def release(self, job_id: str) -> None:
        """Free the memory of a job whose shots are stored."""
        self._jobs.pop(job_id, None)
        self._results.pop(job_id, None)

    def _is_lost(self, job_id: str) -> bool:
        """Return whether this object neither has the job nor can retrieve it."""
        if job_id in self._jobs or job_id in self._simulations:
            return False
        return self._retrieve_job is None or job_id.startswith(UNKNOWN_ID_PREFIX)

    def _report_loss(self, job_id: str) -> None:
        """Warn that a job is lost, and keep that as its error message."""
        log.warning("Job %s is lost: %s. Resuming takes its shots again.", job_id, _LOST_REASON)
        self.error_messages[job_id] = _LOST_REASON

    def _get_job(self, job_id: str) -> ProviderJob:
        """Return the provider's job, which is retrieved if another process has sent it."""
        if job_id not in self._jobs:
            assert self._retrieve_job is not None
            self._jobs[job_id] = self._retrieve_job(job_id)
        return self._jobs[job_id]

    def _wait_for_job(self, job_id: str) -> str:
        """Block until the job ends, keep its results or its error, and return its status."""
        try:
            if job_id in self._simulations:
                results = self._submitter.simulate_pubs(*self._simulations[job_id])
            else:
                results = [wait_for_result(self._jobs[job_id])]
        except Exception as error:  # providers have no common exception type
            self.error_messages[job_id] = f"{type(error).__name__}: {error}"
            if self._simulations.pop(job_id, None) or isinstance(error, FailedResultError):
                return "ERROR"
            with _report_provider_error(job_id):
                status = read_status(self._jobs[job_id])
                if status not in ("ERROR", "CANCELLED"):
                    raise  # only the request failed, so a later one may succeed
            return status
        self._simulations.pop(job_id, None)
        self._results[job_id] = results
        return "DONE"


@contextmanager
def _report_provider_error(job_id: str) -> Iterator[None]:
    """Raise any exception of the block as a `ResultError`, which leaves the job's record as is."""
    try:
        yield
    except Exception as error:  # providers have no common exception type
        raise ResultError(f"Could not read job {job_id} from its provider: {error!r}.") from error
