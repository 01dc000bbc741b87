"""QPU seconds by protocol, the time to build a program, and the effect of placement on the NMSE.

python benchmarks/programs.py
"""

import subprocess
import sys

import numpy as np

import qrp_hw
from qrp_hw.compiler.layout_scoring import DeviceErrorMap, build_interaction_graph
from qrp_hw.datasets.series import laser
from qrp_hw.learning.linear_readout import LINEAR_READOUT
from qrp_hw.learning.preprocessing import prepare_dataset
from qrp_hw.learning.readout import LagGrid
from qrp_hw.learning.readout_evaluation import evaluate_readout

LASER = prepare_dataset(laser())
SHOTS = 4096
DRAW_COUNT = 4
BUILD_SCRIPT = """
import sys, time, numpy as np, qrp_hw as q
from resource import RUSAGE_SELF, getrusage
start = time.perf_counter()
inputs = np.random.default_rng(0).random({0})
q.build_program(q.load_spec("sixteen-3x3"), inputs, device="fez", shots=4096).pubs
peak = getrusage(RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 977)
print(f"{0:,} steps: {{time.perf_counter() - start:.1f}} s with imports, peak {{peak:.0f}} MB")
"""


def print_protocol_costs():
    """Print the QPU seconds of sixteen reservoirs for each protocol and device."""
    reservoirs = qrp_hw.load_spec("sixteen-3x3")
    configurations = {
        "`restart`, one at a time": (1, {"protocol": "restart"}),
        "`window` of 10, one at a time": (1, {"protocol": "window", "window": 10}),
        "`stream`, one at a time": (1, {}),
        "`window` of 10, side by side": (16, {"protocol": "window", "window": 10}),
        "`stream`, side by side (the default)": (16, {}),
    }
    for count in (6_000, 24_000):
        limits = qrp_hw.Limits(measurements=count)
        name = f"`stream`, side by side, `measurements={count:_}`"
        configurations[name] = (16, {"limits": limits})
    print("| Protocol and arrangement | `fez` | `phoenix` |\n|---|--:|--:|")
    for name, (parallel_count, options) in configurations.items():
        cells = []
        for device in ("fez", "phoenix"):
            request = (reservoirs[:parallel_count], LASER.inputs)
            program = qrp_hw.build_program(*request, device=device, shots=SHOTS, **options)
            steps = (program.chunks[:, 2] - program.chunks[:, 0]).max()
            is_parallel_stream = program.protocol == "stream" and parallel_count > 1
            suffix = f" ({steps:,} steps)" if is_parallel_stream else ""
            cells.append(f"{program.qpu_seconds * 16 / parallel_count:,.0f}{suffix}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def draw_random_placement(reservoirs, device, rng):
    """Return random disjoint layouts on working qubits, for `reservoirs` of equal structure."""
    graph = build_interaction_graph(reservoirs[0], [reservoirs[0].list_gates()])
    layouts, _ = DeviceErrorMap(device).find_layouts(graph)
    while True:
        selected_layouts = []
        used_qubits = set()
        for layout in rng.permutation(layouts).tolist():
            if used_qubits.isdisjoint(layout):
                selected_layouts.append(layout)
                used_qubits.update(layout)
        if len(selected_layouts) >= len(reservoirs):
            return qrp_hw.Placement(qubits=selected_layouts[: len(reservoirs)])


def compute_test_nmse(reservoirs, device, placement, seed):
    """Return the test NMSE on the laser series with 8 input lags and with none."""
    backend = qrp_hw.Simulator(device, placement=placement)
    features = qrp_hw.run(reservoirs, LASER.inputs, backend=backend, shots=SHOTS, seed=seed).values
    return [
        evaluate_readout(LASER, features, LINEAR_READOUT, LagGrid([lags])).compute_test_error()
        for lags in (8, 0)
    ]


def print_placement_errors():
    """Print the NMSE of optimised and random placements on each device."""
    print(
        "\n| Device | Chosen qubits, 8 lags | Random qubits, 8 lags | Chosen qubits, no lags "
        "| Random qubits, no lags |\n|---|--:|--:|--:|--:|"
    )
    reservoirs = qrp_hw.load_spec("default")[::2]
    rng = np.random.default_rng(0)
    for name in ("fez", "marrakesh", "kingston", "boston", "phoenix"):
        device = qrp_hw.Calibration.load(name)
        optimized_nmse = [
            compute_test_nmse(reservoirs, device, None, seed) for seed in range(DRAW_COUNT)
        ]
        random_nmse = []
        for seed in range(DRAW_COUNT):
            placement = draw_random_placement(reservoirs, device, rng)
            random_nmse.append(compute_test_nmse(reservoirs, device, placement, seed))
        columns = np.stack([optimized_nmse, random_nmse], axis=2).reshape(DRAW_COUNT, 4).T
        cells = (f"{x.mean():.4f} ± {x.std(ddof=1) / DRAW_COUNT**0.5:.4f}" for x in columns)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    for step_count in (10_000, 100_000):
        subprocess.run([sys.executable, "-c", BUILD_SCRIPT.format(step_count)], check=True)
    print_protocol_costs()
    print_placement_errors()
