"""Store 10,000 steps of 48 measured qubits and 4,096 shots, reload them, and make features.

python benchmarks/store.py
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

STEPS = 10_000
SHOTS = 4096


def load_workload():
    """Return the reservoirs and the inputs."""
    import numpy as np

    import qrp_hw

    return qrp_hw.load_spec("pairs"), np.random.default_rng(0).random(STEPS)


def benchmark_simulated_writes(store):
    """Simulate a stored run, and return only the seconds that writing its files takes."""
    import qrp_hw
    from qrp_hw.utils import checksummed_files

    write_store_file = checksummed_files.write_store_file
    durations = []

    def write_and_time(*arguments):
        start_time = perf_counter()
        digest = write_store_file(*arguments)
        durations.append(perf_counter() - start_time)
        return digest

    checksummed_files.write_store_file = write_and_time
    backend = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))
    qrp_hw.submit(*load_workload(), backend=backend, shots=SHOTS, seed=0, store=store)
    return sum(durations)


def build_random_result(shot_ranges, row_widths, rng):
    """Return a `SamplerPubResult` of random bits, for the pub with `shot_ranges`."""
    from qiskit.primitives import BitArray, DataBin, SamplerPubResult

    from qrp_hw.programs.result_decoding import RESULT_REGISTER_NAME

    first_range = shot_ranges[0]
    bit_count = (first_range.stop - first_range.start) * row_widths[first_range.basis]
    shape = (len(shot_ranges), first_range.shots, -(-bit_count // 8))
    bit_array = BitArray(rng.integers(0, 256, shape, "uint8"), bit_count)
    return SamplerPubResult(DataBin(**{RESULT_REGISTER_NAME: bit_array}, shape=(len(shot_ranges),)))


def benchmark_decoding(store):
    """Return the seconds that decoding and storing takes, for random results of every job."""
    import numpy as np

    import qrp_hw
    from qrp_hw.execution.run_lookup import create_run
    from qrp_hw.programs.request import RunOptions, parse_request
    from qrp_hw.storage.schema import Job

    backend = qrp_hw.Simulator(qrp_hw.Calibration.load("fez"))
    backend.kind = "IBM"  # so that reading tests for drift too
    rng = np.random.default_rng(0)
    request = parse_request(*load_workload(), options=RunOptions(shots=SHOTS))
    run = create_run(Path(store), "measured", request, backend, 0)
    run.commit()
    seconds = 0.0
    for number, job_ranges in enumerate(run.program.costs.pack_jobs(run.list_missing_shots([])), 1):
        pubs = run.program.circuits.group_by_pub(job_ranges)
        stored_ranges = run.to_stored_ranges(shot_range for pub in pubs for shot_range in pub)
        pub_sizes = [len(pub) for pub in pubs]
        job = Job(number=number, state="done", shot_ranges=stored_ranges, pubs=pub_sizes)
        results = [build_random_result(pub, run.row_widths, rng) for pub in pubs]
        start_time = perf_counter()
        bits = run.decode_results(job, results)
        digest = run.directory.save_shots(run.directory.get_shots_path(job), bits)
        run.directory.save_job(job.copy_with(sha256=digest))
        seconds += perf_counter() - start_time
    return seconds


def benchmark_reload(store):
    """Return the seconds that loading the run and estimating its features takes."""
    from qrp_hw import Run

    start_time = perf_counter()
    run = Run.load(store)
    features = run.features()
    assert (len(features.values), features.shots) == (STEPS, SHOTS)
    assert sum(len(step.bases[0].qubits) for step in run.manifest.steps) == 48
    return perf_counter() - start_time


def report_stage(title, stage, store):
    """Call the function `stage` in a new process, and print its row of the table."""
    start_time = perf_counter()
    command = [sys.executable, __file__, stage.__name__, store]
    stdout = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    store_seconds, peak_bytes = json.loads(stdout)
    disk_bytes = sum(path.stat().st_size for path in Path(store).rglob("*.*"))
    process_seconds = perf_counter() - start_time
    cells = f"{store_seconds:.1f} s | {process_seconds:.1f} s | {peak_bytes / 1e6:,.0f} MB"
    print(f"| {title} | {cells} | {disk_bytes / 1e6:,.0f} MB |", flush=True)


def main():
    print("| stage | store's work | whole process | peak memory | on disk |\n|---|--:|--:|--:|--:|")
    for title, stage in (
        ("simulate and store", benchmark_simulated_writes),
        ("decode and store", benchmark_decoding),
    ):
        with tempfile.TemporaryDirectory() as store:
            report_stage(title, stage, store)
            report_stage("then reload, to features", benchmark_reload, store)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        seconds = globals()[sys.argv[1]](sys.argv[2])
        unit = 1 if sys.platform == "darwin" else 1024
        print(json.dumps([seconds, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))
