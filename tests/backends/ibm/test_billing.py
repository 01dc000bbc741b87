"""A run never pays twice, exceeds `max_seconds`, pools foreign shots or waits indefinitely."""

import os
import shutil
import threading

import numpy as np
import pytest
from fake_ibm import Device

from qrp_hw import IBM, InputError, Limits, Run, RunError, Simulator, brickwall, run, submit
from qrp_hw.backends.ibm import client

INPUTS = np.random.default_rng(0).random(100)
THREE_JOBS = Limits(executions=100)


def run_on_ibm(entry_point=run, max_seconds=100, *, shots=300, steps=12, controls=None, **options):
    """Call `entry_point`, `run` or `submit`, on the fake server. `options` go to `IBM`."""
    arguments = {"backend": IBM("ibm_small", max_seconds, **options), "shots": shots, "seed": 0}
    if controls is not None:
        arguments["controls"] = controls
    return entry_point(brickwall(1, 1), INPUTS[:steps], **arguments)


def list_statuses(server):
    return [job.status for job in server.jobs]


@pytest.mark.parametrize("extension", [{"shots": 900, "steps": 8}, {"steps": 12}])
def test_a_smaller_call_does_not_pay_for_a_cancelled_extension(server_without_delays, extension):
    first = run_on_ibm(steps=8)
    server_without_delays.is_queue_paused = True
    run_on_ibm(submit, **extension).cancel()
    server_without_delays.is_queue_paused = False
    assert (run_on_ibm(steps=8).values == first.values).all()
    assert list_statuses(server_without_delays) == ["Completed", "Cancelled"]


def test_a_smaller_call_submits_only_the_requested_shots(server_without_delays):
    server_without_delays.is_queue_paused = True
    run_on_ibm(submit, shots=9000).cancel()
    server_without_delays.is_queue_paused = False
    assert run_on_ibm().shots == server_without_delays.jobs[-1].shots == 300


def test_omitted_controls_count_against_max_seconds(server_without_delays):
    submitted = run_on_ibm(submit, 7, controls=["dephased"]).wait()
    with pytest.raises(InputError, match="4.5 are billed"):
        run_on_ibm(max_seconds=7, shots=600)
    assert submitted.billed_seconds == pytest.approx(server_without_delays.billed_seconds)


def test_a_control_resumed_alone_uses_the_main_runs_budget(server_without_delays):
    server_without_delays.fail_next("job_fails", skip=1)
    submitted = run_on_ibm(submit, 6, controls=["dephased"])
    with pytest.raises(RunError, match="failed"):
        submitted.wait()
    assert submitted.features().shots == 300
    with pytest.raises(InputError, match="billed or reserved"):
        Run.load(submitted.controls["dephased"].folder).resume()


def test_resume_runs_a_control_that_was_never_written(server_without_delays):
    server_without_delays.is_queue_paused = True
    submitted = run_on_ibm(submit, controls=["dephased"]).cancel()
    shutil.rmtree(submitted.folder / "controls")
    server_without_delays.is_queue_paused = False
    assert Run.load(submitted.folder).resume().wait().controls["dephased"].features().shots == 300


def test_a_timed_out_job_is_not_resent_with_the_same_limit(server_without_delays):
    server_without_delays.billing_factor = 10
    with pytest.raises(InputError, match="Error code 1305.*Raise max_seconds"):
        run_on_ibm(max_seconds=20)
    assert run_on_ibm().shots == 300
    assert list_statuses(server_without_delays) == ["Failed", "Completed"]


def test_a_duplicate_submission_does_not_replace_a_failed_one(server_without_delays):
    def fail_first_job(method, path, phase):
        if (method, path) == ("GET", "/jobs") and server_without_delays.jobs:
            server_without_delays.jobs[0].should_fail = True
            server_without_delays.finish_job(server_without_delays.jobs[0])

    server_without_delays.fail_next("error_after")
    server_without_delays.on_request = fail_first_job
    with pytest.raises(RunError, match="failed"):
        run_on_ibm(max_seconds=3)
    server_without_delays.finish_all_jobs()
    assert list_statuses(server_without_delays) == ["Failed", "Cancelled"]
    assert server_without_delays.billed_seconds <= 3


def test_one_bad_result_blocks_neither_other_results_nor_cancelling(server_without_delays):
    server_without_delays.is_queue_paused = True
    submitted = run_on_ibm(submit, limits=THREE_JOBS)
    for job in server_without_delays.jobs[:2]:
        server_without_delays.finish_job(job)
    server_without_delays.fail_next("missing_shots", times=len(client.RETRY_DELAYS_SECONDS) + 1)
    with pytest.raises(RunError, match="incomplete.*remove jobs/1.json"):
        submitted.cancel()
    assert list_statuses(server_without_delays) == ["Completed", "Completed", "Cancelled"]
    assert [job.state for job in submitted.jobs] == ["queued", "done", "cancelled"]
    assert submitted.resume().status() == "pending"
    assert len(server_without_delays.jobs) == 4


def test_other_backends_cannot_add_to_a_run(server_without_delays):
    server_without_delays.add_device(Device.build_linear("ibm_other"))
    server_without_delays.is_queue_paused = True
    directory = run_on_ibm(submit).cancel().folder
    for backend in (
        Simulator(),
        IBM(server_without_delays.create_client().backend("ibm_other"), 100),
    ):
        with pytest.raises(InputError, match="cannot be pooled with"):
            Run.load(directory, backend).resume()
    assert (len(server_without_delays.jobs), Run.load(directory).finished) == (1, False)


def test_a_failed_pilot_job_stops_the_run_with_its_reason(server_without_delays):
    server_without_delays.fail_next("job_fails")
    with pytest.raises(RunError, match="job-0000 failed"):
        run_on_ibm(pilot=True, steps=100)
    stopped = Run.load("qrp-hw-runs")
    assert stopped.status() == "stopped"
    assert stopped.resume().wait().features().shots == 300


def test_a_qubit_failure_during_the_pilot_blocks_the_remaining_jobs(server_without_delays):
    server_without_delays.is_queue_paused = True
    submitted = run_on_ibm(submit, pilot=True, steps=100)
    server_without_delays.finish_all_jobs()
    server_without_delays.is_queue_paused = False
    server_without_delays.recalibrate(1, break_qubit=submitted.program.steps[0].physical[0])
    with pytest.raises(RunError, match="no longer works"):
        submitted.wait()
    assert len(server_without_delays.jobs) == 1


def test_a_token_that_expires_while_devices_are_listed_is_renewed(server_without_delays):
    server_without_delays.fail_next("expired_token", "GET /backends")
    assert run_on_ibm().shots == 300
    assert server_without_delays.expired_tokens


def test_an_unresponsive_request_times_out_and_is_retried(server_without_delays, monkeypatch):
    stall_permit = threading.Semaphore()
    test_finished = threading.Event()

    def sleep_on_first_metrics_request(method, path, phase):
        if path.endswith("/metrics") and stall_permit.acquire(blocking=False):
            test_finished.wait()

    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1.0)
    server_without_delays.on_request = sleep_on_first_metrics_request
    try:
        assert run_on_ibm().shots == 300
    finally:
        test_finished.set()
    assert list_statuses(server_without_delays) == ["Completed"]


def test_a_disk_that_fills_up_after_a_submission_loses_nothing(server_without_delays, monkeypatch):
    def fail_fsync_after_submission(descriptor, fsync=os.fsync):
        if server_without_delays.jobs:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_fsync_after_submission)
        with pytest.raises(RunError, match="No space left.*qrp-hw resume"):
            run_on_ibm()
    assert run_on_ibm().shots == 300
    assert list_statuses(server_without_delays) == ["Completed"]


def test_a_temporarily_unreadable_device_is_retried(server_without_delays):
    server_without_delays.fail_next("rate_limit", "GET /backends/ibm_small/configuration", times=3)
    assert run_on_ibm().shots == 300
