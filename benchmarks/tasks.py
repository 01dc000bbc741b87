"""Score the default reservoirs, tuned reservoirs and the baselines on every benchmark task.

python benchmarks/tasks.py [--minutes 1] [NAME ...]
"""

import argparse

import qrp_hw
from qrp_hw.datasets.benchmarks import TASKS


def format_score(result, model_name):
    """Return the test score of `model_name` in the forecast `result`, with its standard error."""
    digit_count = 4 if result.problem.metric.higher_is_better else 3
    score = result.scores[model_name]
    return f"{score.value:.{digit_count}g} ± {score.stderr:.1g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    # The tasks on pairs of states need hidden observables, which tune does not optimise.
    tunable_names = [name for name in TASKS if not name.startswith("state-")]
    tunable_names.remove("lorenz")  # lorenz.py measures its valid time
    parser.add_argument("names", nargs="*", default=tunable_names)
    parser.add_argument("--minutes", type=float, default=1, help="for each tune")
    options = parser.parse_args()
    models = ("no_memory", "memoryless", "linear", "nvar", "esn")
    print(f"| task | metric | default | tuned | lags | {' | '.join(models)} |")
    print(f"|---|---|{'--:|' * 8}")
    for name in options.names:
        task = qrp_hw.task(name)
        spec = qrp_hw.tune(task, minutes=options.minutes).spec
        untuned = qrp_hw.forecast(task, seed=1)
        tuned = qrp_hw.forecast(task, spec, seed=1)
        cells = [f"`{name}`", tuned.problem.metric.title, format_score(untuned, "reservoir")]
        cells += [format_score(tuned, "reservoir"), str(tuned.lags)]
        cells += [format_score(tuned, model_name) for model_name in models]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
