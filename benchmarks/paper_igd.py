"""Reproduce section 4 of Lohia et al.: IGD against reject option classification and equalised odds."""

import warnings
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from harness import IMAGES, parser, show
from igd_baselines import EqualizedOdds, RejectOption, balanced_accuracy, disparate_impact
from igd_problems import CLASSIFIERS, DATA_SETS, BlackBox, on_encoded
from rich.console import Console
from rich.progress import track
from sklearn.linear_model import LogisticRegression

from evenscore.core.data.schema import Rows
from evenscore.core.errors import EvenscoreWarning
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.igd import IgdOptions, fit_igd
from evenscore.offline.igd.fitting import choose_tau

ORIGINAL, PLAIN, OURS = "Original", "IGD, plain detector", "IGD, evenscore"
COLORS = {ORIGINAL: "#999999", "EOP": "#E69F00", "ROC": "#009E73", PLAIN: "#56B4E9", OURS: "#0072B2"}
IDEALS = {"Detector accuracy": 1.0, "Individual bias": 0.0, "Disparate impact": 1.0, "Balanced accuracy": 1.0}
DETECTOR_TARGETS = {"Logistic regression": (0.95, 0.85), "Random forest": (0.85, 0.80)}  # Ours, the paper's.


class Partition:
    """Some rows, and each one scored as unprivileged and as privileged. Pairs are indexed by privilege."""

    def __init__(self, scorer, flip, rows, labels):
        self.labels, self.privileged = labels, rows.values[:, flip.column] == flip.reference_value
        self.values = [rows.values.copy(), rows.values.copy()]
        self.values[0][:, flip.column], self.values[1][:, flip.column] = (
            flip.group_value,
            flip.reference_value,
        )
        self.scores = np.array([scorer.mitigated(Rows(values)) for values in self.values])
        self.approved, self.bias = self.scores > 0.5, self.scores[1] - self.scores[0]

    def actual(self, pair):
        return np.where(self.privileged, pair[1], pair[0])

    def measures(self, decisions):
        return {
            "Individual bias": np.mean(decisions[0] != decisions[1]),
            "Disparate impact": disparate_impact(self.actual(decisions), self.privileged),
            "Balanced accuracy": balanced_accuracy(self.labels, self.actual(decisions)),
            "Privileged rows changed": np.sum((decisions[1] != self.approved[1]) & self.privileged),
        }

    def detector_accuracy(self, tau, fired):
        """Measured on the unprivileged rows, where both classes occur."""
        biased = self.bias[~self.privileged] > (np.inf if tau is None else tau)
        return balanced_accuracy(biased, fired[~self.privileged]) if 0 < biased.mean() < 1 else None


def plain_igd(features, validation, test):
    """Algorithm 1 as published: logistic regression on the unprivileged validation rows' features."""
    own = ~validation.privileged
    reference_rate = validation.approved[1, ~own].mean()
    before, after = 1.0 * validation.approved[:, own] / reference_rate
    tau = choose_tau(validation.bias[own], (after - before) / own.sum(), 0.8 - before.mean())
    fired = np.zeros(len(test.labels), dtype=bool)
    if tau is not None and not (biased := validation.bias[own] > tau).all():
        detector = on_encoded(features, LogisticRegression(class_weight="balanced", solver="newton-cholesky"))
        fired = detector.fit(validation.values[0][own], biased).predict(test.values[0])
    decisions = np.where(fired, test.approved[1], test.approved[0]), test.approved[1]
    return test.measures(decisions) | {"Detector accuracy": test.detector_accuracy(tau, fired)}


def evenscore_igd(scorer, detector, test):
    """The product's detector, with its decisions taken from the scorer that serves them."""
    (rule,) = detector.rules
    served = [replace(scorer, detector=detector).score(Rows(values)) for values in test.values]
    accuracy = test.detector_accuracy(rule.tau, served[0].flagged)
    return test.measures([each.decision for each in served]) | {"Detector accuracy": accuracy}


def compare(scorer, rows, labels, groups, validating, testing, seed):
    """Fit every method on the validation rows, and measure it on the test rows."""
    options = IgdOptions(mode="enforce")
    detector = fit_igd(scorer, rows.take(validating), groups.take(validating), options, seed=seed)
    flip = detector.rules[0].counterfactual
    validation, test = (
        Partition(scorer, flip, rows.take(each), labels[each]) for each in (validating, testing)
    )
    known = validation.privileged, validation.labels
    roc = RejectOption.fit(validation.actual(validation.scores), *known)
    eop = EqualizedOdds.fit(validation.actual(validation.approved), *known)
    privilege = np.array([[False], [True]])
    draws = np.random.default_rng(seed).random(len(testing))  # One for both of a pair, which favours EOP.
    return {
        ORIGINAL: test.measures(test.approved),
        "EOP": test.measures(draws < eop.chance(test.approved, privilege)),
        "ROC": test.measures(roc.decide(test.scores, privilege)),
        PLAIN: plain_igd(scorer.model.features, validation, test),
        OURS: evenscore_igd(scorer, detector, test),
    }


def experiments(folder, splits):
    for name, data_set in DATA_SETS.items():
        features, rows, labels, groups = data_set.read(folder)
        for seed in track(range(splits), name, console=Console(stderr=True), transient=True):
            order = np.random.default_rng(seed).permutation(len(rows))
            training, *others = np.split(order, [len(rows) * 6 // 10, len(rows) * 8 // 10])
            for classifier, make in CLASSIFIERS.items():
                model = BlackBox(features, make(seed), rows.values[training], labels[training])
                scorer = Scorer(model, Policy(), "high", 0.5)
                for attribute in groups:
                    case = {
                        "classifier": classifier,
                        "problem": f"{name}, {attribute.removesuffix('_group')}",
                    }
                    for method, measures in compare(
                        scorer, rows, labels, groups[attribute], *others, seed
                    ).items():
                        yield case | {"split": seed, "method": method} | measures


def summarise(results, measure):
    """Return a measure's mean and standard deviation over the splits, and how many splits define it."""
    values = pl.col(measure)
    summary = results.group_by("classifier", "problem", "method", maintain_order=True).agg(
        mean=values.mean(), deviation=values.std().fill_null(0), splits=values.count()
    )
    return summary.filter(pl.col("splits").sum().over("method") > 0).sort("classifier", maintain_order=True)


def show_measure(results, measure):
    summary = summarise(results, measure)
    headers = ["Classifier", "Problem", *summary["method"].unique(maintain_order=True)]
    detecting = measure == "Detector accuracy"
    rows = []
    for case, methods in summary.group_by("classifier", "problem", maintain_order=True):
        cells = [
            f"{mean:.3f} ± {deviation:.3f}" + f" ({splits} splits)" * detecting
            if splits
            else "one class only"
            for *_, mean, deviation, splits in methods.rows()
        ]
        rows.append([*case, *cells, *(DETECTOR_TARGETS[case[0]] if detecting else ())])
    print(f"\n{measure}")
    show(headers + ["Target", "Paper"] * detecting, rows)


def draw(results, measure):
    summary = summarise(results, measure).with_columns(pl.col("mean").fill_null(np.nan))
    figure, panels = plt.subplots(1, 2, figsize=(11, 3.4), sharey=True, layout="constrained")
    for panel, classifier in zip(panels, CLASSIFIERS, strict=True):
        methods = summary.filter(classifier=classifier).partition_by("method", as_dict=True)
        width = 0.8 / len(methods)
        for place, ((method,), bars) in enumerate(methods.items()):
            positions = np.arange(len(bars)) + (place + 0.5) * width - 0.4
            errors = {"yerr": bars["deviation"], "error_kw": {"linewidth": 0.8}}
            panel.bar(positions, bars["mean"], width, color=COLORS[method], label=method, **errors)
        panel.set_xticks(range(len(bars)), bars["problem"].str.replace(", ", "\n"))
        for place in np.flatnonzero(bars["splits"] == 0):
            panel.text(place, 0.05, "one class only", rotation=90, horizontalalignment="center", color="gray")
        panel.axhline(IDEALS[measure], color="black", linestyle=":", linewidth=1)
        panel.set(title=classifier, ylim=(0, None), xlim=(-0.6, len(bars) - 0.4))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set(
        ylabel=measure, ylim=(0, 1.05 * max(IDEALS[measure], (summary["mean"] + summary["deviation"]).max()))
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(IMAGES / f"igd-{measure.lower().replace(' ', '-')}.png", dpi=80)


def claims(results):
    """Check the paper's claims, and evenscore's targets, for each classifier and each of the detectors."""
    for classifier, (target, published) in DETECTOR_TARGETS.items():
        runs = results.filter(classifier=classifier)
        checks = [check_claims(runs, method, target, published) for method in (PLAIN, OURS)]
        print(f"\nClaims: {classifier}")
        show(["Claim", PLAIN, OURS], [[claim, *(each[claim] for each in checks)] for claim in checks[0]])


def check_claims(runs, igd, target, published):
    def by_split(measure, method=igd):
        """Shape (problems, splits)."""
        chosen = runs.filter(method=method).sort("problem", "split")
        return chosen[measure].to_numpy().reshape(chosen["problem"].n_unique(), -1)

    def change(measure, method=igd):
        return by_split(measure, method) - by_split(measure, ORIGINAL)

    def verdict(holds, needed=None, unit="problems"):
        enough = holds.sum() >= (holds.size if needed is None else needed)
        return f"{'holds' if enough else 'fails'}: true in {holds.sum()} of {holds.size} {unit}"

    def best(cost):
        return cost(igd).mean(axis=1) <= np.minimum(cost("ROC").mean(axis=1), cost("EOP").mean(axis=1))

    def unfairness(method):
        return np.abs(by_split("Disparate impact", method) - 1)

    accuracy = np.array([np.nanmean(row) for row in by_split("Detector accuracy") if np.isfinite(row).any()])
    problems = runs["problem"].unique().sort()
    adult = problems.str.starts_with("Adult").to_numpy()
    least_bias = best(lambda method: by_split("Individual bias", method))
    roc_bias = by_split("Individual bias", "ROC").mean(axis=1)
    rival_rises = [change("Individual bias", method).mean(axis=1) > 0 for method in ("ROC", "EOP")]
    return {
        f"The detector's accuracy is at least {published}": verdict(accuracy >= published),
        "IGD never raises individual bias": verdict(change("Individual bias") <= 0, unit="runs"),
        "ROC or EOP sometimes raises it": verdict(np.any(rival_rises, axis=0), 1),
        "IGD has the least individual bias on German and COMPAS": verdict(least_bias[~adult]),
        "ROC has less on Adult": verdict((roc_bias < by_split("Individual bias").mean(axis=1))[adult]),
        "IGD improves disparate impact": verdict(change("Disparate impact").mean(axis=1) > 0),
        "ROC is nearer to parity in five problems": verdict(
            unfairness("ROC").mean(axis=1) < unfairness(igd).mean(axis=1), 5
        ),
        "EOP is further from parity than IGD": verdict(
            unfairness("EOP").mean(axis=1) > unfairness(igd).mean(axis=1)
        ),
        "IGD keeps balanced accuracy closest to the original": verdict(
            best(lambda method: np.abs(change("Balanced accuracy", method)))
        ),
        f"Target: the detector's accuracy is at least {target}": verdict(accuracy >= target),
        "Target: no privileged row changes": verdict(by_split("Privileged rows changed") == 0, unit="runs"),
        "Target: mean balanced accuracy falls by at most 0.02": verdict(
            change("Balanced accuracy").mean(axis=1) >= -0.02
        ),
        "The same, split by split": verdict(change("Balanced accuracy") >= -0.02, unit="runs"),
    }


def main():
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--splits", type=int, default=25)
    options = arguments.parse_args()
    warnings.simplefilter("ignore", EvenscoreWarning)  # The one about enforce mode.
    results = pl.DataFrame(list(experiments(options.data, options.splits)), infer_schema_length=None)
    IMAGES.mkdir(parents=True, exist_ok=True)
    for measure in IDEALS:
        show_measure(results, measure)
        draw(results, measure)
    claims(results)


if __name__ == "__main__":
    main()
