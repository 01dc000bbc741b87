"""Repeat the purity study for 5 qubits on Boston, with other states and other assumed noise values.

python benchmarks/purity.py
"""

import pandas as pd

import qrp_hw


def main():
    tables = []
    for seed in (1, 2, 3):
        device = qrp_hw.Calibration.load("boston").redraw(seed)
        result = qrp_hw.study("purity", device=device, qubits=5, strengths=1, seed=seed, workers=1)
        tables.append(result.table.query("quantity == 'gain'").assign(seed=seed))
    gains = pd.concat(tables)
    print(gains[["seed", "target_error", "estimator", "copies", "value", "stderr"]])
    print(gains.groupby("target_error").value.agg(["mean", "sem"]))


if __name__ == "__main__":
    main()
