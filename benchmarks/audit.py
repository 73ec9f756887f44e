"""The audit's speed against SciPy and scikit-learn, and how often its findings are right."""

import warnings

import lightgbm
import numpy as np
import pandas as pd
from harness import PROBLEMS, fastest, parser, show
from msgspec.structs import replace
from scipy.special import expit
from scipy.stats import norm, wasserstein_distance
from sklearn.inspection import partial_dependence
from threadpoolctl import threadpool_limits

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.explain.dependence import draw_background, feature_cells
from evenscore.core.metrics.intervals import w1_interval
from evenscore.core.metrics.wasserstein import bias_on_support, score_bias
from evenscore.core.models.registry import adapt_model
from evenscore.offline.api.audit import audit
from evenscore.offline.measure.explanations import explain

ADULT = PROBLEMS["Adult, sex"]
BACKGROUND_ROWS = 200
SAMPLES = 1000
AUDITS = 200

# The mean and deviation of the margin, for the reference group and for the other.
POPULATIONS = {
    "No bias": ((-2, 2.5), (-2, 2.5)),
    "Slight bias": ((-2, 2.5), (-2.3, 2.5)),
    "As large as Adult's": ((-1.6, 2.5), (-4, 2.3)),
    "Distributions that cross": ((0, 1), (0, 1.6)),
    "Rare outcome": ((-4.5, 1.5), (-3.5, 1.5)),
}


def w1_speed():
    random = np.random.default_rng(0)
    in_group = random.random(10_000_000) < 0.3
    scores = expit(random.normal(-in_group.astype(float), 2))
    reference, group = scores[~in_group], scores[in_group]
    weights = (~in_group).astype(float), in_group.astype(float)
    assert abs(score_bias(scores, *weights, "high").w1 - wasserstein_distance(reference, group)) < 1e-9
    peer = fastest(lambda: wasserstein_distance(reference, group), repeats=2)
    ours = fastest(lambda: score_bias(scores, *weights, "high"), repeats=2)
    return "W1 and its parts, 10,000,000 scores", "SciPy", peer, ours, f"{peer / ours:.1f}× faster"


def train(features, labels):
    settings = {"n_estimators": 150, "num_leaves": 16, "learning_rate": 0.07, "n_jobs": 1, "verbose": -1}
    return lightgbm.LGBMClassifier(**settings).fit(features, labels)


def dependence_speed(frame, classifier):
    """Time scikit-learn on encoded rows, which spares it pandas, and on the curves alone."""
    table = as_table(frame)
    model = adapt_model(classifier, table)
    values = table.encode(model.features).values
    groups = read_groups(table, GroupSpec.of(group=ADULT.group, reference=ADULT.reference))
    background = draw_background(values, groups.sample_weights, BACKGROUND_ROWS, seed=0)
    grids = [feature_cells(model, values[:, column], column).points for column in range(values.shape[1])]

    def brute_force():
        return [
            partial_dependence(classifier, background, [at], custom_values={at: grid}, method="brute")
            for at, grid in enumerate(grids)
        ]

    curves = brute_force()
    for feature in explain(model, values, groups, "high")[0].features:
        cells = feature_cells(model, values[:, feature.column], feature.column)
        outputs = curves[feature.column]["average"][0][cells.index]
        assert abs(score_bias(outputs, *groups.membership.T, "high").w1 - feature.total) < 1e-9
    peer, ours = fastest(brute_force, repeats=3), fastest(lambda: explain(model, values, groups, "high"))
    return (
        "Partial-dependence explanations, Adult",
        "scikit-learn",
        peer,
        ours,
        f"{peer / ours:.1f}× faster",
    )


def coverage(name, sizes):
    margins = np.linspace(-14, 10, 601)
    support = expit(margins)
    truths = [norm.pdf(margins, *shape) / norm.pdf(margins, *shape).sum() for shape in POPULATIONS[name]]
    truth = bias_on_support(support, *truths, "high").w1
    random = np.random.default_rng(0)
    samples = (
        [random.multinomial(*each) * 1.0 for each in zip(sizes, truths, strict=True)] for _ in range(SAMPLES)
    )
    low, high, _ = np.array([w1_interval(support, *masses, *sizes) for masses in samples]).T
    rates = (low <= truth) & (truth <= high), low > truth, high < truth
    return name, f"{sizes[0]:,} and {sizes[1]:,}", f"{truth:.3f}", *(f"{rate.mean():.1%}" for rate in rates)


def probable_people(rows, seed, shift):
    """Draw calibrated probabilities of three groups, a true group, and a score that follows it."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet([1.4, 0.4, 0.2], rows)
    truth = (random.random((rows, 1)) > shares.cumsum(axis=1)).sum(axis=1)
    scores = expit(random.normal(np.array([0, shift, -1])[truth]) - 1.5)
    return {"a": shares[:, 0], "b": shares[:, 1], "score": scores}


def linear_accuracy(rows, shift, audits):
    margins = norm.ppf((np.arange(100_000) + 0.5) / 100_000) - 1.5
    truth = wasserstein_distance(expit(margins), expit(margins + shift))
    options = {"score": "score", "group_probabilities": ["a", "b"], "reference": "a", "favorable": "low"}
    found = [
        audit(probable_people(rows, 1000 + seed, shift), **options).comparisons[0] for seed in range(audits)
    ]
    cells = [f"{rows:,}", audits, f"{truth:.4f}"]
    for estimates in (found, [each.linear for each in found]):
        w1, low, high = np.array([(each.w1, each.low, each.high) for each in estimates]).T
        cells += [f"{w1.mean():.4f}", f"{((low <= truth) & (truth <= high)).mean():.1%}"]
    return *cells, f"{(abs(w1 / truth - 1) < 0.05).mean():.0%}" if truth else ""


def false_findings():
    """Audit 50 groups of 60 people whose scores all come from one distribution."""
    counts = np.zeros(5)
    for seed in range(1000, 1000 + AUDITS):
        rows = {"score": np.random.default_rng(seed).beta(2, 3, 3000), "team": np.arange(3000) % 50}
        options = {"group": "team", "reference": 0, "against_highest": True, "min_share": 0}
        found = audit(rows, score="score", favorable="high", **options)
        plain = replace(found, selection_rates=None).report
        headline, caution = "No bias" not in plain.headline, any(each.caution for each in plain.findings)
        rates = found.selection_rates.attributes[0].categories
        uncorrected = any(each.detected for each in found.comparisons)
        counts += uncorrected, headline, caution, headline or caution, any(each.significant for each in rates)
    return AUDITS, *(f"{count / AUDITS:.1%}" for count in counts)


def repeated_people(alike):
    """Audit equal groups of 400 people in all, with 6 rows each, whose margins have this correlation."""
    counts = np.zeros((2, 2))
    for seed in range(1000, 1000 + 2 * AUDITS):
        random, person = np.random.default_rng(seed), np.arange(400).repeat(6)
        margins = alike**0.5 * random.normal(size=400)[person] + (1 - alike) ** 0.5 * random.normal(size=2400)
        rows = {"person": person, "score": expit(margins - 1), "sex": random.choice(["f", "m"], 400)[person]}
        for place, column in enumerate(["none", "person"]):
            options = {"group": "sex", "reference": "m", "favorable": "low", "approval_rate": 0.7}
            (found,) = audit(rows, score="score", id=column, **options).comparisons
            counts[place] += found.detected, found.approvals_differ
    return alike, *(f"{count / 2 / AUDITS:.1%}" for count in counts.ravel())


def show_evidence():
    show(
        ["Correlation", "By rows: W1", "By rows: approvals", "By people: W1", "By people: approvals"],
        map(repeated_people, (0, 0.5, 0.99)),
    )
    show(
        ["Rows", "Audits", "True W1", "Weighted", "Covered", "Linear", "Covered", "Linear within 5%"],
        [linear_accuracy(*each) for each in ((60_000, 0.8, 60), (3_000, 0.8, AUDITS), (3_000, 0, AUDITS))],
    )
    show(
        [
            "Audits",
            "An interval excludes 0",
            "Headline",
            "A caution",
            "Either",
            "Against highest",
        ],
        [false_findings()],
    )


def main():
    path = parser(__doc__, data=True).parse_args().data / ADULT.file
    frame = pd.read_csv(path)
    features = frame.drop(columns=[ADULT.label, ADULT.group, *ADULT.drop])
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    labels = frame[ADULT.label] == ADULT.positive

    timings = [
        w1_speed(),
        dependence_speed(frame, train(features, labels)),
    ]
    show(
        ["Task", "Peer", "Peer's CPU time", "Ours", "Ratio"],
        [
            (task, peer, f"{theirs:.3f} s", f"{ours:.3f} s", *rest)
            for task, peer, theirs, ours, *rest in timings
        ],
    )
    show(
        ["Population", "Rows", "True W1", "Covered", "Interval too high", "Interval too low"],
        [coverage(name, sizes) for name in POPULATIONS for sizes in ((300, 30), (9000, 1000))],
    )
    show_evidence()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main()
