"""The `IBM` backend, with the real client against the fake server."""

import os
import shutil
import traceback
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qrp_hw import (
    IBM,
    InputError,
    Limits,
    Reservoir,
    Run,
    RunError,
    Simulator,
    brickwall,
    ising,
    run,
    submit,
)
from qrp_hw.backends.ibm import submission

INPUTS = np.random.default_rng(0).random(12)
RESERVOIR = brickwall(1, 1)
THREE_JOBS = Limits(executions=100)


def run_on_ibm(
    entry_point=run,
    max_seconds=100,
    *,
    device="ibm_small",
    shots=300,
    inputs=INPUTS,
    reservoir=RESERVOIR,
    controls=None,
    **options,
):
    """Call `entry_point`, `run` or `submit`, on the fake server. `options` go to `IBM`."""
    arguments = {"backend": IBM(device, max_seconds, **options), "shots": shots, "seed": 0}
    if controls is not None:
        arguments["controls"] = controls
    return entry_point(reservoir, inputs, **arguments)


def compute_z_scores(features, backend=None):
    """Return the deviation of `features` from the exact values, in standard errors."""
    expected = run(RESERVOIR, INPUTS, backend=backend).values
    return (features.values - expected) / np.sqrt((1 - expected**2) / features.shots)


@pytest.mark.parametrize(("limits", "jobs"), [(None, 1), (Limits(executions=1000), 3)])
def test_features_agree_with_the_simulator(server_without_delays, limits, jobs):
    server_without_delays.simulate_noise = True
    features = run_on_ibm(shots=3000, limits=limits)
    z_scores = compute_z_scores(features, Simulator(features.program.device))
    assert 0.4 < np.sqrt((z_scores**2).mean()) < 1.6
    assert [job.status for job in server_without_delays.jobs] == ["Completed"] * jobs
    batch_states = [(batch.mode, batch.accepting_jobs) for batch in server_without_delays.batches]
    assert batch_states == ([("batch", False)] if jobs > 1 else [])
    assert not features.measured
    assert Run.load("qrp-hw-runs").billed_seconds == pytest.approx(
        server_without_delays.billed_seconds
    )
    assert server_without_delays.billed_seconds == pytest.approx(
        features.program.qpu_seconds, rel=0.01
    )


def test_a_finished_run_needs_no_account(server_without_delays, monkeypatch):
    first = run_on_ibm()
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    request_count = len(server_without_delays.requests)
    for repeated in (run_on_ibm(max_seconds=0), Run.load(first.folder).features()):
        assert (repeated.values == first.values).all()
    assert len(server_without_delays.requests) == request_count
    file_names = {path.name for path in first.folder.rglob("*")}
    assert {"spec.toml", "inputs-12.npz", "calibration.json", "1-0.qpy.gz", "1.npy"} <= file_names


def test_submit_does_not_wait_and_resumes_after_a_recalibration(server_without_delays):
    server_without_delays.is_queue_paused = True
    submitted = run_on_ibm(submit, limits=THREE_JOBS)
    assert (submitted.status(), len(server_without_delays.jobs)) == ("pending", 3)
    server_without_delays.recalibrate(5)
    server_without_delays.is_queue_paused = False
    assert Run.load(submitted.folder).wait().finished
    extended = run_on_ibm(shots=400, limits=THREE_JOBS)
    assert [job.shots for job in server_without_delays.jobs] == [100] * 4
    assert extended.program.placement == submitted.program.placement
    assert extended.program.device == submitted.program.device


def test_a_faulty_qubit_stops_further_spending(server_without_delays):
    first = run_on_ibm()
    server_without_delays.recalibrate(1, break_qubit=first.program.steps[0].physical[0])
    with pytest.raises(RunError, match="no longer works"):
        run_on_ibm(shots=600)
    assert len(server_without_delays.jobs) == 1
    assert Run.load(first.folder).finished


def test_max_seconds_applies_across_runs_and_resumes(server_without_delays):
    with pytest.raises(InputError, match="nothing was sent"):
        run_on_ibm(max_seconds=2)
    assert not server_without_delays.jobs
    assert not list(Path().rglob("run.json"))
    backend = IBM("small", 5)
    run(RESERVOIR, INPUTS, backend=backend, shots=300, seed=0)
    assert server_without_delays.jobs[0].max_execution_time == 5
    with pytest.raises(InputError, match="billed or reserved"):
        run(RESERVOIR, INPUTS, backend=backend, shots=300, seed=1)
    with pytest.raises(InputError, match="billed or reserved"):
        run_on_ibm(max_seconds=5, shots=600)
    assert len(server_without_delays.jobs) == 1
    for invalid_value in (None, float("inf"), float("nan"), -1):
        with pytest.raises(InputError, match="max_seconds"):
            IBM("small", invalid_value)


def test_an_open_bill_counts_at_its_limit(server_without_delays):
    server_without_delays.pending_metrics_calls = 1000
    backend = IBM("small", 17)
    run(RESERVOIR, INPUTS, backend=backend, shots=300, seed=0)
    with pytest.raises(InputError, match="15.0 are billed or reserved"):
        run(RESERVOIR, INPUTS, backend=backend, shots=300, seed=1)


def test_a_slow_job_is_stopped_at_max_seconds(server_without_delays):
    server_without_delays.billing_factor = 10
    with pytest.raises(RunError, match="failed.*qrp-hw resume"):
        run_on_ibm(max_seconds=6)
    assert server_without_delays.billed_seconds <= 6


@pytest.mark.parametrize(
    "fault",
    ["drop_before", "drop_after", "rate_limit", "error_before", "error_after", "expired_token"],
)
def test_a_submission_with_an_unknown_outcome_is_paid_for_once(server_without_delays, fault):
    server_without_delays.fail_next(fault, "POST /jobs", times=3)
    features = run_on_ibm(limits=THREE_JOBS)
    server_without_delays.finish_all_jobs()
    assert [job.status for job in server_without_delays.jobs].count("Completed") == 3
    assert (len(server_without_delays.jobs) > 3) == (fault == "error_after")
    assert features.shots == 300


@pytest.mark.parametrize("fault", ["truncated_result", "garbled_result", "missing_shots"])
def test_an_incomplete_result_is_never_stored(server_without_delays, fault):
    server_without_delays.fail_next(fault, times=1000)
    with pytest.raises(RunError, match="download the result.*qrp-hw resume"):
        run_on_ibm()
    assert not list(Path().rglob("*.npy"))
    server_without_delays.clear_faults()
    assert abs(compute_z_scores(run_on_ibm())).max() < 4.5
    assert len(server_without_delays.jobs) == 1


def test_only_a_failed_job_is_run_again(server_without_delays):
    server_without_delays.fail_next("job_fails", skip=1)
    with pytest.raises(RunError, match="failed.*only the missing"):
        run_on_ibm(limits=THREE_JOBS)
    assert Run.load("qrp-hw-runs").features(partial=True).shots == 200
    assert run_on_ibm(limits=THREE_JOBS).shots == 300
    assert len(server_without_delays.jobs) == 4


def test_damaged_shots_are_downloaded_again(server_without_delays):
    first = run_on_ibm()
    (first.folder / "shots" / "1.npy").write_bytes(b"lost")
    assert (run_on_ibm().values == first.values).all()
    assert len(server_without_delays.jobs) == 1


def test_a_loaded_run_cancels_the_submitted_jobs(server_without_delays):
    server_without_delays.is_queue_paused = True
    submitted = run_on_ibm(submit, limits=THREE_JOBS)
    assert Run.load(submitted.folder).cancel().status() == "stopped"
    assert {job.status for job in server_without_delays.jobs} == {"Cancelled"}
    with pytest.raises(RunError, match="was cancelled"):
        submitted.wait()
    assert len(server_without_delays.jobs) == 3


def test_submissions_respect_the_rate_limit(server_without_delays, monkeypatch):
    server_without_delays.max_submissions = 5
    server_without_delays.rate_window_seconds = 1.5
    monkeypatch.setattr(submission, "RATE_WINDOW_SECONDS", 1.7)
    run_on_ibm(shots=70, limits=Limits(executions=10))
    assert (
        server_without_delays.requests.count(("POST", "/jobs"))
        == len(server_without_delays.jobs)
        == 7
    )
    assert len(server_without_delays.batches) == 1


def test_a_run_and_its_controls_use_one_batch_and_one_confirmation(server_without_delays):
    costs = []

    def record_and_confirm(cost):
        costs.append(cost)
        return True

    submitted = run_on_ibm(submit, controls=["no_memory", "dephased"], confirm=record_and_confirm)
    assert [(cost.jobs, cost.remaining) for cost in costs] == [(3, 600)]
    assert (
        len({job.session_id for job in server_without_delays.jobs})
        == len(server_without_delays.batches)
        == 1
    )
    submitted.wait()
    assert costs[0].estimate == pytest.approx(server_without_delays.billed_seconds, rel=0.01)
    control = submitted.controls["no_memory"].features()
    expected = run(RESERVOIR, INPUTS, control="no_memory").values
    assert abs((control.values - expected) / control.stderr).max() < 5


def test_a_pilot_that_agrees_counts_towards_the_run(server_without_delays):
    assert run_on_ibm(pilot=True, inputs=np.random.default_rng(0).random(100)).shots == 300
    assert [job.shots for job in server_without_delays.jobs] == [128, 172]


def test_a_pilot_that_disagrees_stops_the_run(server_without_delays, monkeypatch):
    monkeypatch.setattr(Simulator, "exact", lambda self, program, _: np.sin(np.arange(12))[:, None])
    with pytest.raises(RunError, match="pilot did not pass.*--no-pilot"):
        run_on_ibm(pilot=True)
    with pytest.raises(RunError, match="pilot did not pass"):
        run_on_ibm(pilot=True)
    assert len(server_without_delays.jobs) == 1
    assert run_on_ibm().shots == 300


def test_drift_between_jobs_is_reported(server_without_delays, caplog):
    constant_inputs = {
        "inputs": np.zeros(40),
        "reservoir": Reservoir(QuantumCircuit(2), [0], RESERVOIR.encoding),
    }
    assert run_on_ibm(shots=600, limits=THREE_JOBS, **constant_inputs).drift.p_value > 0.001
    server_without_delays.simulate_noise = True
    drift = run_on_ibm(shots=900, **constant_inputs).drift
    assert drift.p_value < 0.001
    assert drift.job >= 7  # the first six had no noise
    assert "drifted" in caplog.text


def test_least_busy_selects_a_device_with_fractional_gates(server_without_delays):
    features = run_on_ibm(device="least_busy", reservoir=ising(1, 1, slices=2))
    assert server_without_delays.jobs[0].device == "ibm_small"
    assert "rzz" in features.program.step_circuit().count_ops()
    assert server_without_delays.jobs[0].status == "Completed"


def test_a_service_or_backend_may_be_passed_in(server_without_delays, monkeypatch):
    service = server_without_delays.create_client()
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    first = run_on_ibm(service=service)
    assert run_on_ibm(device=service.backend("ibm_small"), shots=400).folder == first.folder


def test_a_fake_backend_runs_in_local_mode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = run_on_ibm(device=FakeManilaV2(), limits=THREE_JOBS)
    assert "local mode" in features.backend
    assert np.corrcoef(features.values[:, 0], run(RESERVOIR, INPUTS).values[:, 0])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("inject_fault", "options", "message"),
    [
        (lambda _, patch: patch.delenv("QISKIT_IBM_TOKEN"), {}, "no IBM Quantum account"),
        (lambda _, patch: patch.setenv("QISKIT_IBM_TOKEN", "wrong-secret"), {}, "API key"),
        (lambda *_: None, {"device": "ibm_atlantis"}, "It has: .*ibm_small"),
        (lambda *_: None, {"device": "ibm_noreset"}, "no reset"),
        (lambda server, _: setattr(server, "is_offline", True), {}, "not taking jobs"),
        (
            lambda server, _: setattr(server, "external_usage_seconds", 599),
            {},
            "allowance has 1 left",
        ),
        (lambda *_: None, {"confirm": lambda cost: False}, "Not confirmed"),
        (lambda *_: None, {"shots": None}, "number of shots"),
        (
            lambda _, patch: patch.setattr(
                shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 9)
            ),
            {},
            "Free disk space",
        ),
    ],
)
def test_a_rejected_run_sends_no_job(
    server_without_delays, monkeypatch, inject_fault, options, message
):
    inject_fault(server_without_delays, monkeypatch)
    with pytest.raises(InputError, match=message) as raised:
        run_on_ibm(**options)
    assert not server_without_delays.jobs
    last_line = traceback.format_exception(raised.value)[-1]
    assert os.environ.get("QISKIT_IBM_TOKEN", "absent") not in last_line


def test_no_token_reaches_a_file_or_log(server_without_delays, caplog):
    caplog.set_level("DEBUG", "qrp_hw")
    server_without_delays.enable_random_faults(
        3, 0.1, kinds=("drop_before", "error_before", "expired_token")
    )
    run_on_ibm(limits=THREE_JOBS)
    written = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    for secret in (server_without_delays.token, *server_without_delays.access_tokens):
        assert secret.encode() not in written
        assert secret not in caplog.text
