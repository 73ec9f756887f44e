"""Reproduce the findings of Miroshnikov, Kotsiopoulos, Franks and Ravi Kannan (section 5, appendix C).

Each seed draws four sets of 10,000 rows: to train, to search, to take the convex envelope, and to report.
Two frontiers are compared as the paper's objective does, by the least loss + ω · W1, averaged over ω from
0.1 to 2. A finding reproduces when its gain is more than twice its standard error over the seeds.
The searches are cut short unless --full is given.
"""

from dataclasses import dataclass, replace

import numpy as np
from harness import IMAGES, parser, show
from paper_problems import paper_data
from pictures import draw_paper_findings
from scipy.stats import spearmanr
from search_speed import paper_task

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.metrics.performance import row_losses, score_auc
from evenscore.core.metrics.wasserstein import score_bias
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.core.policy.transforms import GlobalTransform
from evenscore.offline.search.paper.algorithm1 import minimize_over_omegas
from evenscore.offline.search.paper.transforms import Plan, search_transforms
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.task import Margins

ROWS = 10_000
OMEGAS = np.arange(1, 21) / 10
COMPRESSIONS = np.arange(1, 15.1, 0.5)
DRIVERS = {"M1": [0, 1, 2, 4], "M2": [0, 2, 3], "M3": [0, 1, 2, 4], "M4": [0, 1, 2, 3]}
HYPERPARAMETERS = {
    "num_iterations": (40, 250),
    "num_leaves": (4, 20),
    "max_depth": (2, 20),
    "learning_rate": (0.05, 0.5),
}
SHORT = (
    {"prior": 60, "steps": 25, "omegas": (0.25, 0.5, 1.0, 2.0)},
    {"prior": 12, "steps": 6, "omegas": (0, 1, 4)},
)
FULL = (
    {"prior": 400, "steps": 50, "omegas": (0.0, *OMEGAS.tolist())},
    {"prior": 400, "steps": 50, "omegas": (0.0, *(2 * OMEGAS).tolist())},
)


@dataclass(frozen=True)
class Draw:
    """One model's data, and a LightGBM model that was trained on it."""

    name: str
    seed: int
    everyone: Sample

    @classmethod
    def of(cls, name, seed):
        table = as_table(paper_data(name, 4 * ROWS, seed))
        features = table.infer_features(without=("group", "y", "truth"))
        rows, labels = table.encode(features), table.labels("y", 1)
        groups = read_groups(table, GroupSpec.of(group="group", reference=0))
        model = LightGBMModel.train(features, rows.values[:ROWS], labels[:ROWS], link="logit", seed=seed)
        return cls(name, seed, Sample(model, rows, groups, "low", labels))

    def part(self, name):
        start = ("training", "search", "selection", "test").index(name) * ROWS
        return self.everyone.take(np.arange(start, start + ROWS))

    def retrained(self, point):
        *sizes, rate = point
        parameters = dict(zip(HYPERPARAMETERS, [*(round(size) for size in sizes), rate], strict=True))
        training = self.part("training")
        model = LightGBMModel.train(
            training.model.features, training.rows.values, training.labels, link="logit", **parameters
        )
        return replace(self, everyone=replace(self.everyone, model=model, known_margins=None))

    def outcomes(self, part, policies):
        """Return each policy's W1, log loss and AUC on some of the rows."""
        sample = self.part(part)
        margins, weights = Margins(sample), sample.groups.weights(sample.groups.comparisons[0])

        def outcome(policy):
            scores = policy.calibrator(margins(policy), "logit")
            loss = row_losses(scores, sample.labels, probabilities=True).mean()
            return score_bias(scores, *weights, "low").w1, loss, score_auc(scores, sample.labels)

        return np.array(list(map(outcome, policies)))

    def outcome(self, part):
        return tuple(self.outcomes(part, [Policy()])[0, :2])

    def search(self, *, transform, **plan):
        """Return the original and every trial, each with its calibrator C4."""
        task = paper_task(self.part("search"), DRIVERS[self.name], transform=transform, seed=self.seed)
        return [Policy(), *(task.calibrated(each, ()) for each in search_transforms(task, Plan(**plan)))]

    def path(self, policies):
        """Return the envelope's W1 and loss on selection and on test rows: shape (2, points, 2)."""
        selected = self.outcomes("selection", policies)[:, :2]
        envelope = sorted(
            {*winners_by_omega(selected, np.geomspace(1e-3, 1e3, 200))}, key=lambda at: -selected[at, 0]
        )
        return np.array([selected[envelope], self.outcomes("test", [policies[at] for at in envelope])[:, :2]])


def u_curve(draw):
    """Compress X1 and X3 towards their means, and return positive and negative bias at each compression."""
    test = draw.part("test")
    means, weights = test.rows.values.mean(axis=0), test.groups.weights(test.groups.comparisons[0])
    biases = []
    for compression in COMPRESSIONS:
        policy = Policy(tuple(GlobalTransform(column, means[column], compression) for column in (0, 2)))
        bias = score_bias(Scorer(test.model, policy, "low").mitigated(test.rows), *weights, "low")
        biases.append((bias.positive, bias.negative))
    return np.array(biases)


def with_and_without_calibration(draw, policies):
    """Return W1, loss and AUC of the same transforms, calibrated and not: shape (2, candidates, 3)."""
    bare = [Policy(each.transforms) for each in policies[1:]]
    return np.array([draw.outcomes("selection", own) for own in (policies[1:], bare)])


def tune(draw, budget):
    """Search LightGBM's hyperparameters. Return the most accurate model, and the search's path."""
    selected = []

    def loss_and_bias(point):
        retrained = draw.retrained(point)
        selected.append(retrained.outcome("selection"))
        return retrained.outcome("search")[::-1]

    trials = list(
        minimize_over_omegas(loss_and_bias, list(HYPERPARAMETERS.values()), seed=draw.seed, **budget)
    )
    winners = sorted(
        {*winners_by_omega(np.array(selected), np.geomspace(0.01, 100, 50))}, key=selected.__getitem__
    )
    path = [(selected[place], draw.retrained(trials[place].point).outcome("test")) for place in winners]
    return draw.retrained(min(trials, key=lambda trial: trial.loss).point), np.swapaxes(path, 0, 1)


def winners_by_omega(points, omegas):
    return (points[:, 1] + np.outer(omegas, points[:, 0])).argmin(axis=1)


def objective(path):
    """Choose a point for each ω on the selection rows, and average its loss + ω · W1 on the test rows."""
    biases, losses = path[1][winners_by_omega(path[0], OMEGAS)].T
    return (losses + OMEGAS * biases).mean()


def run_seed(seed, budget, tuning_budget):
    """Return the U curve, the effect of calibration, and for each contest the claimed winner and loser."""
    m1, m2, m3, m4 = (Draw.of(name, seed) for name in DRIVERS)
    about_means, mixed = ({"focal_points": own * 2, **budget} for own in [("mean", "mean"), ("ks", "median")])
    contests = {
        ("M2", "Asymmetric", "Symmetric"): [
            m2.path(m2.search(transform=kind, **about_means)) for kind in ("asymmetric", "global")
        ],
        ("M4", "Local", "Global"): [
            m4.path(m4.search(transform="local", widths=(1, 2), **mixed)),
            m4.path(m4.search(transform="global", **mixed)),
        ],
    }
    for each in m1, m2, m3:
        best, retraining = tune(each, tuning_budget)
        post_processing = best.path(best.search(transform="asymmetric", **budget))
        contests[each.name, "Post-processing", "Hyperparameter search"] = [post_processing, retraining]
    calibration = with_and_without_calibration(m1, m1.search(transform="global", **about_means))
    return u_curve(m1), calibration, contests


def verdict(finding, evidence, gains):
    mean, error = np.mean(gains), np.std(gains, ddof=1) / np.sqrt(len(gains))
    result = "yes" if mean > 2 * error else "NO, the reverse" if mean < -2 * error else "NO, within noise"
    return [
        finding,
        evidence,
        f"{mean:.4f} ± {error:.4f}",
        f"{np.greater(gains, 0).sum()} of {len(gains)}",
        result,
    ]


def verdicts(curves, calibrations, contests):
    totals = np.sum(curves, axis=2)
    mean = totals.mean(axis=0)
    yield verdict(
        "M1: bias is U-shaped in the compression of X1 and X3",
        f"W1 {mean[0]:.3f} at 1, {mean.min():.3f} at {COMPRESSIONS[mean.argmin()]:g}, {mean[-1]:.3f} at 15",
        totals[:, [0, -1]].min(axis=1) - totals[:, mean.argmin()],
    )
    ties = np.array(
        [[-spearmanr(part[:, 1], part[:, 2]).statistic for part in each] for each in calibrations]
    )
    moved = max(np.abs(each[0, :, 2] - each[1, :, 2]).max() for each in calibrations)
    yield verdict(
        "M1: calibration lines loss up with AUC, and leaves AUC alone",
        "Rank correlation {:.3f} against {:.3f}; AUC moves by {:.1g}".format(*ties.mean(axis=0), moved),
        ties[:, 0] - ties[:, 1],
    )
    for key in contests[0]:
        costs = np.array([[objective(path) for path in each[key]] for each in contests])
        least = np.mean([[path[1, :, 0].min() for path in each[key]] for each in contests], axis=0)
        yield verdict(
            f"{key[0]}: {key[1].lower()} beats {key[2].lower()}",
            "Objective {:.3f} against {:.3f}; least W1 {:.3f} against {:.3f}".format(
                *costs.mean(axis=0), *least
            ),
            costs[:, 1] - costs[:, 0],
        )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=4, choices=range(2, 101), metavar="N")
    arguments.add_argument("--full", action="store_true", help="search as long as the paper does")
    options = arguments.parse_args()
    budgets = FULL if options.full else SHORT
    curves, calibrations, contests = zip(
        *(run_seed(seed, *budgets) for seed in range(options.seeds)), strict=True
    )
    print("Transforms: {}\nHyperparameters: {}".format(*budgets))
    show(["Finding", "Evidence", "Gain", "Seeds", "Reproduces"], verdicts(curves, calibrations, contests))
    draw_paper_findings(COMPRESSIONS, curves, calibrations[0], contests, IMAGES / "paper_wasserstein.png")


if __name__ == "__main__":
    main()
