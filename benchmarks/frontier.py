"""What removing half, and three quarters, of the W1 bias costs in log loss.

Each problem is split five times, 60/20/20. The first part trains the model and searches, the second picks
the efficient candidates, and all figures come from the third.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from harness import IMAGES, PROBLEMS, Problem, parser, show
from peers import peer_paths
from pictures import draw_frontiers

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import Table, as_table
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.offline.explanations import explain
from evenscore.offline.explanations.drivers import select_drivers
from evenscore.offline.inputs.split import split_rows
from evenscore.offline.inputs.synthetic import paper_data
from evenscore.offline.search import Sample, SearchSettings, evaluate, search
from evenscore.offline.search.selection import Target, choose
from evenscore.offline.search.settings import USUAL_DRIVERS

CUTS = (0.5, 0.75)
TARGETS = {"Adult, sex": (0.021, 0.048), "M1": (0.025, 0.058), "COMPAS, race": (0.034, 0.066)}
M1 = Problem("", "y", "1", "low", "group", "0", ("truth",))
GUARDS = {"--bounds 0.5,8": {"bounds": (0.5, 8)}, "--shrink-only": {"shrink_only": True}}
NAMES = ("Adult, sex", "M1", "COMPAS, race", "Taiwan, sex", "German, sex")


@dataclass(frozen=True)
class Split:
    """One problem's model and rows. ``rows`` has each part's positions in ``table``."""

    problem: Problem
    table: Table
    parameters: dict
    rows: object
    everyone: Sample
    seed: int

    @cached_property
    def searching(self):
        return self.everyone.take(self.rows.search)

    @cached_property
    def selection(self):
        return self.everyone.take(self.rows.selection)

    @cached_property
    def test(self):
        return self.everyone.take(self.rows.held_out)


def splits(name, folder, count=5):
    """Yield the splits of a problem. M1 is drawn anew for each, as in the paper."""
    problem = PROBLEMS.get(name, M1)
    for seed in range(count):
        table = as_table(paper_data("M1", 50_000, seed) if problem is M1 else folder / problem.file)
        yield train_and_split(problem, table, seed)


def train_and_split(problem, table, seed):
    """Compare the reference group with everyone else."""
    other = (table.texts(problem.group) != problem.reference).cast(pl.Int8).alias("other")
    groups = read_groups(as_table(other.to_frame()), GroupSpec.of(group="other", reference=0))
    labels = table.labels(problem.label, problem.positive)
    features = table.infer_features(without=(problem.label, problem.group, *problem.drop))
    rows = table.encode(features)
    leaves, rate = (6, 0.05) if len(table) < 10_000 else (16, 0.07)
    parameters = {"num_iterations": 150, "num_leaves": leaves, "learning_rate": rate}
    parts = split_rows(groups, labels, trains=True, seed=seed)
    training = rows.values[parts.training], labels[parts.training]
    model = LightGBMModel.train(features, *training, link="logit", seed=seed, **parameters)
    everyone = Sample(model, rows, groups, problem.favorable, labels)
    return Split(problem, table, parameters, parts, everyone, seed)


def search_as_fit_does(sample, selection, *, seed, **settings):
    explanations = explain(sample.model, sample.rows.values, sample.groups, sample.favorable, seed=seed)
    drivers = [driver.column for driver in select_drivers(explanations, most=USUAL_DRIVERS)]
    return search(sample, selection, drivers=drivers, settings=SearchSettings(**settings), seed=seed)


def at_cut(original, path, cut):
    """Return loss increase, AUC and impact ratio where a path of test outcomes first removes a share of W1.

    The path is fixed by the selection rows. The test rows choose nothing: they say where along it the cut is.
    """
    wanted = (1 - cut) * original.bias
    for start, end in zip([original, *path], path, strict=False):
        if end.bias <= wanted:
            share = (start.bias - wanted) / (start.bias - end.bias)
            ends = np.array(
                [[each.loss - original.loss, each.auc, each.impact_ratio] for each in (start, end)]
            )
            return ends[0] + share * (ends[1] - ends[0])
    return np.full(3, np.nan)


def measure_split(split, peers):
    """Return the original's test outcome, each method's path of test outcomes, and what --bias-cut gives."""
    frontier = search_as_fit_does(split.searching, split.selection, seed=split.seed)
    paths = {"evenscore": evaluate(frontier, frontier.efficient(), split.test)}
    for flags, settings in GUARDS.items():
        guarded = search_as_fit_does(split.searching, split.selection, seed=split.seed, **settings)
        paths[f"evenscore {flags}"] = evaluate(guarded, guarded.efficient(), split.test)
    paths |= {
        "Flatten the scores": evaluate(frontier, frontier.baseline("flatten"), split.test),
        "Neutralise the top drivers": evaluate(frontier, frontier.baseline("neutralize"), split.test),
        **(peer_paths(split) if peers else {}),
    }
    chosen = [frontier.candidates[choose(frontier, Target(bias_cut=cut)).index] for cut in CUTS]
    original, *selected = evaluate(frontier, [frontier.original, *chosen], split.test)
    return original, paths, selected


def cells(results):
    """Format the means over the splits in which the cut was reached, and count those if some are missing."""
    reached = results[~np.isnan(results[:, 0])]
    count = "" if len(reached) == len(results) else f"reached in {len(reached)} of {len(results)}"
    if len(reached) < 2:
        return count, "", ""
    loss, auc, impact = reached.mean(axis=0)
    error = reached[:, 0].std(ddof=1) / np.sqrt(len(reached))
    return f"{loss:.4f} ± {error:.4f} {count}".strip(), f"{auc:.3f}", f"{impact:.2f}"


def draw(originals, paths):
    """Draw the mean cost of each cut that a method reaches in every split."""
    cuts, pairs = np.linspace(0.001, 0.8, 161), list(zip(originals, paths, strict=True))
    costs = {
        method: np.mean([[at_cut(o, p[method], cut)[0] for cut in cuts] for o, p in pairs], axis=0)
        for method in paths[0]
    }
    title = f"Adult census income, by sex. LightGBM, on held-out rows: the mean of {len(paths)} splits."
    draw_frontiers(cuts, costs, title, IMAGES / "frontier.png")


def main():
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--problem", action="append", choices=NAMES)
    arguments.add_argument(
        "--peers", action="store_true", help="run other tools too, and draw Adult's picture"
    )
    options = arguments.parse_args()
    costs, selections = [], []
    for name in options.problem or NAMES:
        measured = [measure_split(split, options.peers) for split in splits(name, options.data)]
        originals, paths, selected = zip(*measured, strict=True)
        if options.peers and name == "Adult, sex":
            draw(originals, paths)
        bias, loss, auc, impact = np.mean(
            [[o.bias, o.loss, o.auc, o.impact_ratio] for o in originals], axis=0
        )
        costs.append(
            [name, f"Original: W1 {bias:.3f}, loss {loss:.3f}", *["", f"{auc:.3f}", f"{impact:.2f}"] * 2, ""]
        )
        for method in paths[0]:
            row = ["", method]
            for cut in CUTS:
                row += cells(
                    np.array([at_cut(o, p[method], cut) for o, p in zip(originals, paths, strict=True)])
                )
            target = TARGETS.get(name) if method == "evenscore" else None
            costs.append([*row, "{} / {}".format(*target) if target else ""])
        for place, cut in enumerate(CUTS):
            pairs = [(original, chosen[place]) for original, chosen in zip(originals, selected, strict=True)]
            removed = [1 - after.bias / before.bias for before, after in pairs]
            increase = np.mean([after.loss - before.loss for before, after in pairs])
            spread = f"{min(removed):.0%} to {max(removed):.0%}"
            selections.append([name, cut, f"{np.mean(removed):.0%}", spread, f"{increase:.4f}"])

    figures = [header for cut in CUTS for header in (f"Loss increase at {cut:.0%}", "AUC", "Impact ratio")]
    show(["Problem", "Method", *figures, "Target"], costs)
    show(["Problem", "--bias-cut", "W1 removed on test rows", "Range", "Loss increase"], selections)


if __name__ == "__main__":
    main()
