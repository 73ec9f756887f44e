"""How long whole commands take, against a script that loads the same file and model, and predicts."""

import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import lightgbm
import pandas as pd
from harness import fastest, parser, show

import evenscore

ROWS = 15_000
SCRIPT = """
import lightgbm, pandas
model = lightgbm.Booster(model_file="model.txt")
rows = pandas.read_csv("holdout.csv")[model.feature_name()]
model.predict(rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category")))
"""
COLUMNS = "--label income --positive >50K --favorable high --group sex --reference Male"
COMMANDS = {
    "fit": (f"fit holdout.csv --model model.txt {COLUMNS} --out bundle", 6),
    "audit --report": (f"audit holdout.csv --model model.txt {COLUMNS} --report audit.html", 2.5),
    "score": ("score bundle holdout.csv --out scores.csv", 1.5),
    "--help": ("--help", None),
}


def prepare(data, folder):
    people = pd.read_csv(data / "adult.csv").sample(frac=1, random_state=0)
    features = people[ROWS:].drop(columns=["income", "sex", "race", "fnlwgt"])
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    model = lightgbm.LGBMClassifier(n_estimators=150, num_leaves=16, learning_rate=0.07, verbose=-1)
    model.fit(features, people["income"][ROWS:] == ">50K").booster_.save_model(folder / "model.txt")
    people[:ROWS].to_csv(folder / "holdout.csv", index=False)


def cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system


def seconds(folder, *arguments):
    """Return the least CPU time of a Python process."""

    def run():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, cwd=folder)

    return fastest(run, repeats=3, clock=cpu_of_children)


if __name__ == "__main__":
    data = parser(__doc__, data=True).parse_args().data
    for part in ("", "offline", "service"):  # As an installer does, and has done for the script's libraries.
        compileall.compile_dir(Path(evenscore.__file__).parent / part, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        prepare(data, Path(folder))
        script = seconds(folder, "-c", SCRIPT)
        rows = [["The script", f"{script:.2f} s", "", ""]]
        for name, (command, most) in COMMANDS.items():
            ours = seconds(folder, "-m", "evenscore", *command.split())
            rows.append([f"`{name}`", f"{ours:.2f} s", f"{ours / script:.2f}", most or ""])
    show(["Command", "CPU time", "Ratio", "At most"], rows)
