"""How long ``evenscore --help`` takes, against importing scikit-learn's ensembles."""

import subprocess
import sys
import time

from harness import fastest, show


def seconds(*arguments):
    command = [sys.executable, *arguments]
    return fastest(lambda: subprocess.run(command, check=True, capture_output=True), clock=time.perf_counter)


if __name__ == "__main__":
    ours, theirs = seconds("-m", "evenscore", "--help"), seconds("-c", "import sklearn.ensemble")
    show(
        ["import sklearn.ensemble", "evenscore --help", "Ratio", "Target"],
        [[f"{theirs:.2f} s", f"{ours:.2f} s", f"{ours / theirs:.2f}", "under 0.5"]],
    )
