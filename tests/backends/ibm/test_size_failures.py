"""A run adapts to jobs that are too large, keeps every finished shot, and knows when to stop."""

import sys
from pathlib import Path

import numpy as np
import pytest
from fake_ibm import HiddenLimits
from fake_ibm.retry_delays import queue_in_rounds
from fake_ibm.scaled_run import build_reservoir

import qrp_hw
from qrp_hw import IBM, InputError, Limits, Run, RunError
from qrp_hw.backends.failures import classify_error_message
from qrp_hw.cli.main import main
from qrp_hw.execution.jobs import probes, recovery
from qrp_hw.execution.jobs.size_evidence import SizeEvidence
from qrp_hw.storage.device_history import JobOutcome
from qrp_hw.storage.run_directory import RunDirectory
from qrp_hw.storage.schema import JobSizeRecord

# The reservoir's outcome is the previous input, so a row from a wrong chunk is off by 2.
INPUTS = np.random.default_rng(0).integers(2, size=40).astype(float)
EXPECTED_FEATURES = 1 - 2 * np.r_[0, INPUTS[:-1]]
SHOTS = 96
STORE = "qrp-hw-runs"


@pytest.fixture
def server(server_without_delays, monkeypatch):
    """The fake server, whose jobs run only while the package waits."""
    queue_in_rounds(server_without_delays, monkeypatch.setattr)
    return server_without_delays


def submit_run(max_seconds=500, *, shots=SHOTS, seed=0, mitigation=(), controls=(), **options):
    """Submit the shift register to the fake server. `options` go to `IBM`."""
    backend = IBM("ibm_small", max_seconds, **options)
    arguments = {"shots": shots, "seed": seed, "mitigation": mitigation, "controls": controls}
    return qrp_hw.submit(build_reservoir(), INPUTS, backend=backend, **arguments)


def assert_complete(run, shots=SHOTS):
    """Assert that `run` has the right features, and each shot of each row exactly once."""
    features = Run.load(run.folder).features()
    assert features.raw.values[:, 0] == pytest.approx(EXPECTED_FEATURES)
    counts = np.zeros((len(INPUTS), shots), int)
    for item, _ in run.records():
        if item.variant == 0:
            stop_shot = item.first_shot + item.shots
            counts[item.output_start : item.stop, item.first_shot : stop_shot] += 1
    assert (counts == 1).all()
    assert features.shots == shots


def list_statuses(server):
    return [job.status for job in server.jobs]


def test_only_the_error_code_classifies_a_failure():
    assert classify_error_message("Error code 1304; anything") == "timeout"
    assert classify_error_message("Error code 9999; a buffer overflow ran too long, 8045") is None


@pytest.mark.parametrize(
    ("threshold", "mitigation"),
    [
        ({"result_bits": 2000}, ()),
        ({"job_resets": 20}, ()),
        ({"circuit_measurements": 20}, ["readout:measured"]),
        ({"min_rep_delay": 400e-6}, ()),
    ],
)
def test_a_run_finishes_in_three_rounds_with_every_shot(server, threshold, mitigation):
    server.hidden_limits = HiddenLimits(**threshold)
    run = submit_run(mitigation=mitigation).wait()
    assert_complete(run)
    assert list_statuses(server)[0] == "Failed"
    assert server.round_count <= 3
    assert run.manifest.pause == 0
    assert run.billed_seconds == pytest.approx(server.billed_seconds)


def test_a_rejected_upload_shrinks_without_a_round_of_queueing(server):
    submit_run(seed=1).wait()
    server.hidden_limits = HiddenLimits(payload_bytes=server.jobs[0].payload_bytes - 200)
    assert_complete(submit_run().wait())
    assert server.rejected_payload_count
    assert (server.round_count, set(list_statuses(server))) == (2, {"Completed"})


def test_later_runs_and_plans_start_from_what_worked(server):
    server.hidden_limits = HiddenLimits(result_bits=2000)
    run = submit_run().wait()
    job_count = len(server.jobs)
    assert_complete(submit_run(seed=1).wait())
    assert set(list_statuses(server)[job_count:]) == {"Completed"}

    settings = {"run": {"reservoir": build_reservoir(), "shots": SHOTS, "transform": "none"}}
    series = np.sin(np.arange(60))
    informed, uninformed = (
        qrp_hw.campaign(series, settings, devices=[run.program.device], store=store, scores=False)[
            0
        ]
        for store in (None, "elsewhere")
    )
    assert informed.qpu_seconds > 3 * uninformed.qpu_seconds  # at least four jobs, not one


def test_trials_are_planned_again_after_an_interruption_between_their_records(server, monkeypatch):
    server.hidden_limits = HiddenLimits(result_bits=2000)
    run = submit_run()
    save_job = RunDirectory.save_job

    def interrupt_at_second_trial(directory, job):
        if job.number == 3:
            raise KeyboardInterrupt
        return save_job(directory, job)

    with monkeypatch.context() as patch:
        patch.setattr(RunDirectory, "save_job", interrupt_at_second_trial)
        with pytest.raises(KeyboardInterrupt):
            run.wait()
    assert_complete(submit_run().wait())
    assert server.round_count == 3


def test_a_job_almost_as_large_as_a_failed_one_is_not_sent(server):
    server.hidden_limits = HiddenLimits(result_bits=2000)
    run = submit_run()
    server.finish_all_jobs()
    assert run.status() == "stopped"
    submit_run(shots=SHOTS - 2, seed=1)
    assert max(job.shots for job in server.jobs[1:]) < SHOTS // 2


def test_a_timeout_with_a_long_rep_delay_does_not_exclude_shorter_jobs():
    slow = JobSizeRecord(
        circuits=300,
        shots=2,
        measurements=7,
        resets=2400,
        result_bits=4200,
        payload_bytes=25_000,
        rep_delay=2e-3,
        pause=0.0,
    )
    evidence = SizeEvidence([JobOutcome(size=slow, failure="timeout", sent=0.0)])
    larger = slow.copy_with(shots=4, result_bits=8400)
    assert evidence.is_hopeless(larger)
    assert not evidence.is_hopeless(larger.copy_with(rep_delay=250e-6))


def test_status_and_an_exhausted_cap_send_nothing_after_a_failure(server):
    server.hidden_limits = HiddenLimits(result_bits=2000)
    run = submit_run(max_seconds=6)
    server.finish_all_jobs()
    assert Run.load(run.folder).status() == "stopped"
    with pytest.raises(InputError, match="Error code 5302.*Raise max_seconds.*qrp-hw resume"):
        run.wait()
    assert len(server.jobs) == 1


def test_shots_before_a_pause_are_kept_but_not_pooled(server):
    submit_run(shots=SHOTS // 2).wait()
    server.hidden_limits = HiddenLimits(min_measurement_interval=20e-6)
    run = submit_run().wait()
    assert_complete(run)
    loaded = Run.load(run.folder)
    assert loaded.features().program.pause == pytest.approx(24e-6)
    assert "24 µs" in repr(loaded.features())
    earlier = loaded.features(pause=0)
    assert (earlier.shots, earlier.pause) == (SHOTS // 2, 0)
    with pytest.raises(InputError, match="pause must be"):
        loaded.features(pause=1e-6)


def test_an_incurable_failure_ends_with_the_reason_and_the_attempts(server):
    server.hidden_limits = HiddenLimits(min_measurement_interval=20e-6)
    backend = IBM("ibm_small", 500)
    with backend.fix_pause():
        run = qrp_hw.submit(build_reservoir(), INPUTS[:4], backend=backend, shots=4)
    with pytest.raises(RunError, match=r"Error code 8045; A buffer.*1 to 4 shots.*pause of 0 µs"):
        run.wait()
    assert server.round_count <= recovery.MAX_ROUNDS
    job_count = len(server.jobs)
    with pytest.raises(RunError, match="Error code 8045"):
        Run.load(run.folder).wait()
    assert len(server.jobs) == job_count

    server.hidden_limits = HiddenLimits()  # the device is repaired
    assert Run.load(run.folder).resume().wait().features().shots == 4


def test_an_unknown_code_is_shown_and_not_retried(server):
    run = submit_run()
    server.end_job(server.jobs[0], "Failed", 1.0, 4242, "The buffer overflowed; ran too long.")
    with pytest.raises(RunError, match="Error code 4242; The buffer"):
        run.wait()
    assert len(server.jobs) == 1


def test_a_long_circuit_is_probed_with_shots_that_are_kept(server, monkeypatch):
    monkeypatch.setattr(probes, "KNOWN_MEASUREMENTS", 30)
    run = submit_run()
    assert [job.shots for job in server.jobs] == [probes.PROBE_SHOTS]
    assert_complete(run.wait())
    assert [job.shots for job in server.jobs] == [probes.PROBE_SHOTS, SHOTS - probes.PROBE_SHOTS]
    assert [job.trial for job in submit_run(seed=1).jobs] == [None]


def test_many_jobs_of_an_unproven_size_wait_for_the_first(server, monkeypatch):
    monkeypatch.setattr(probes, "SMALL_JOB_SECONDS", 0)
    run = submit_run(limits=Limits(shots=SHOTS // 4))
    server.end_job(server.jobs[0], "Failed", 1.0, 4242, "Unknown.")
    with pytest.raises(RunError, match="4242"):
        run.wait()
    assert len(server.jobs) == 1
    assert_complete(run.resume().wait())
    assert len(server.jobs) == 5


def test_jobs_are_not_sent_with_limits_that_the_probe_exceeded(server, monkeypatch):
    monkeypatch.setattr(probes, "SMALL_JOB_SECONDS", 0)
    server.overhead_seconds = 3.2
    run = submit_run(max_seconds=13, limits=Limits(shots=SHOTS // 4))
    assert [job.limit for job in run.jobs[1:]] == [3, 3, 3]
    with pytest.raises(RunError, match="Raise max_seconds to at least 16"):
        run.wait()
    assert list_statuses(server) == ["Completed"]
    assert_complete(Run.load(run.folder, IBM("ibm_small", 16)).resume().wait())
    assert list_statuses(server) == ["Completed"] * 4


def test_a_rejected_plan_leaves_the_handle_unchanged(server):
    run = submit_run(max_seconds=6, controls=["no_memory"])
    server.finish_job(server.jobs[0])
    run.cancel()
    with pytest.raises(InputError, match="Raise max_seconds"):
        run.resume(limits=Limits(shots=1))
    assert run.controls["no_memory"].program.limits == Limits()


def test_a_failure_withdraws_the_queued_jobs_of_its_size(server):
    server.hidden_limits = HiddenLimits(result_bits=1000)
    run = submit_run(limits=Limits(shots=SHOTS // 2))
    server.finish_job(server.jobs[0])
    run.resume()
    assert list_statuses(server)[:3] == ["Failed", "Cancelled", "Queued"]


def test_a_pilot_that_is_too_large_is_resized_with_its_control(server):
    server.hidden_limits = HiddenLimits(result_bits=1500)
    run = submit_run(pilot=True, controls=["no_memory"]).wait()
    assert_complete(run)
    assert run.manifest.pilot == "passed"
    assert run.controls["no_memory"].features().shots == SHOTS


# At 33 shots a trial fails, so the rest of the pilot takes a round of its own.
@pytest.mark.parametrize(("shot_limit", "max_round_count"), [(125, 4), (33, 5)])
def test_larger_sizes_are_tried_if_overhead_dominates(server, shot_limit, max_round_count):
    server.hidden_limits = HiddenLimits(job_measurements=shot_limit * len(INPUTS))
    run = submit_run(shots=512, pilot=True).wait()
    assert_complete(run, shots=512)
    assert run.manifest.pilot == "passed"
    # The second round has the first trials. Those with shorter circuits are not comparable.
    jobs = [job for job in run.jobs if job.state == "done" and job.size.measurements == len(INPUTS)]
    first_shots = max(job.size.shots for job in jobs if job.round == 1)
    final_shots = max(job.size.shots for job in jobs if job.round == jobs[-1].round)
    assert final_shots > 1.3 * first_shots
    assert server.round_count <= max_round_count


def test_the_first_estimate_is_kept_and_each_revision_is_logged(server, caplog):
    server.hidden_limits = HiddenLimits(min_rep_delay=400e-6)
    quotes = []
    run = submit_run(confirm=lambda cost: quotes.append(cost) is None).wait()
    (quote,) = quotes
    assert "up to the cap of 500 s" in str(quote)
    assert run.billed_seconds > 2 * quote.estimate
    assert Run.load(run.folder).first_estimated_seconds == pytest.approx(quote.estimate)
    revisions = [text for text in caplog.messages if text.startswith("Revised estimate")]
    assert len(revisions) == server.round_count - 1
    assert f"The first estimate was {quote.estimate:.1f}, and the cap is 500" in revisions[0]
    assert f"{run.billed_seconds:.1f} QPU seconds in total" in revisions[-1]
    assert "µs (first failed job: 250)" in revisions[-1]

    extended = submit_run(shots=SHOTS + 8, confirm=lambda cost: quotes.append(cost) is None)
    assert extended.first_estimated_seconds == pytest.approx(quote.estimate + quotes[1].estimate)


def test_new_limits_and_rep_delay_apply_to_a_stored_run(server, monkeypatch):
    run = submit_run(limits=Limits(shots=SHOTS // 2))
    server.finish_job(server.jobs[0])
    run.cancel()
    run.resume(limits=Limits(measurements=25), rep_delay=300e-6)
    assert (run.jobs[-1].size.measurements <= 25, run.jobs[-1].rep_delay) == (True, 300e-6)
    run.cancel()

    options = ["--limit-measurements", "12", "--rep-delay", "0.0004"]
    monkeypatch.setattr(sys, "argv", ["qrp-hw", "resume", STORE, *options])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert server.jobs[-1].size.circuit_measurements <= 12
    assert server.jobs[-1].size.rep_delay == pytest.approx(400e-6)
    assert_complete(Run.load(STORE))


def test_a_damaged_history_is_ignored(server, caplog):
    Path(STORE).mkdir()
    Path(STORE, "small.history.json").write_text("{")
    assert_complete(submit_run().wait())
    assert "small.history.json" in caplog.text
