"""What the default correction gains and costs on fresh rows, and how often it passes its checks."""

import warnings

import numpy as np
from frontier_problems import ALL, Split
from harness import IMAGES, parser, show
from peers import OPTIMUM, PEERS
from pictures import draw_frontiers
from threadpoolctl import threadpool_limits

import evenscore
from evenscore.core.data.tables import as_table

OURS = {"evenscore": {}, "evenscore --amplify-proxies": {"amplify_proxies": True}}
SPLITS = 3
AUC_COSTS = np.linspace(0, 0.02, 41)


def our_scores(split, **options):
    """Yield the fresh rows' scores by each candidate that passes, of a default fit and of a stronger one."""
    options |= {"approval_rate": split.share, "igd": "off"}
    usual = split.fit(**options)
    start = usual.facts.frontier.original.outcome.impact_ratio
    stronger = split.fit(min_impact_ratio=start + (1 - start) / 3, **options)
    for fit in usual, stronger:
        if not fit.facts.shippable:
            print(split.name, fit.facts.selection.statement, *fit.facts.notes, flush=True)
    model = usual.bundle.model
    values = as_table(split.fresh).encode(model.features).values
    margins = model.margins(values)
    found = [
        (each, fit.facts.frontier) for fit in (usual, stronger) for each in fit.facts.frontier.candidates
    ]
    for candidate, frontier in sorted(found, key=lambda pair: pair[0].omega or 0):
        if not candidate.outcome.failed:
            yield frontier.policy(candidate).finish(margins, values, "logit")


def first_crossing(along, wanted, values):
    """Interpolate where a path first reaches a level, or give NaN."""
    for place in np.flatnonzero(along >= wanted)[:1]:
        near = slice(max(place - 1, 0), place + 1)
        return np.interp(wanted, along[near], values[near])
    return np.nan


def measure_path(split, method):
    """Return the impact ratio at each cost in AUC, and the rise in the bad rate for a third of the gap."""
    original = split.judge(split.predict(split.model, split.fresh))
    path = our_scores(split, **OURS[method]) if method in OURS else PEERS[method](split)
    points = list(map(split.judge, path))
    if method not in OURS:  # A peer is given the best of its settings on the fresh rows themselves.
        points = sorted(each for each in points if not any(o[0] > each[0] and o[1] > each[1] for o in points))
    ratios, areas, bad_rates = np.transpose([original, *points])
    rise = first_crossing(ratios, ratios[0] + (1 - ratios[0]) / 3, bad_rates - bad_rates[0])
    return [first_crossing(1 - areas / areas[0], cost, ratios) for cost in AUC_COSTS], 100 * rise


def frontier(folder):
    rows, curves = [], {}
    for name in "HMDA", "Adult", "ACS":
        splits, found = [Split.of(name, folder, seed) for seed in range(SPLITS)], {}
        for method in *list(OURS)[: 2 if name == "Adult" else 1], *PEERS:  # Only there is the guard dear.
            ratios, rises = zip(*(measure_path(split, method) for split in splits), strict=True)
            found[method] = np.mean(ratios, axis=0), np.mean(rises)
        curves[name] = {method: ratios for method, (ratios, _) in found.items() if method != OPTIMUM}
        for method, (ratios, rise) in found.items():
            at_one_percent = f"{ratios[0]:.3f} to {ratios[20]:.3f}" if method != OPTIMUM else ""
            rows.append([name, method, at_one_percent, f"{rise:.2f}", f"{rise / found[OPTIMUM][1]:.2f}×"])
    show(
        [
            "Data",
            "Method",
            "Impact ratio at 1% of AUC",
            "Bad rate for a third of the gap",
            "Over the optimum",
        ],
        rows,
    )
    draw_frontiers(AUC_COSTS, curves, IMAGES / "frontier.png")


def checks(folder):
    """Fit with no options beyond the columns, on each problem's own groups, with two seeds."""
    rows = []
    for name, problem in ALL.items():
        groups = {"group": problem.group, "reference": problem.reference}
        if name == "HMDA":
            groups = {"group": ["race", "sex", "age_group"], "reference": ["White", "Male", "Under 62"]}
        passed, audited, alone, figures = 0, 0, 0, []
        for seed in range(2):
            split = Split.of(name, folder, seed)
            fits = [split.fit(seed=own, **groups) for own in (0, 1)]
            passed += sum(
                each.facts.shippable and (each.facts.changed or each.facts.frontier.within_noise)
                for each in fits
            )
            columns = {"label": "y", "positive": 1, **groups}
            audits = (evenscore.audit(split.fresh, bundle=each.bundle, **columns) for each in fits)
            audited += sum(not each.validation.failed for each in audits)
            alone += sum(not each.facts.changed for each in fits)
            if all(each.facts.changed for each in fits):
                scored = [evenscore.score(each.bundle, split.fresh) for each in fits]
                scores = [scored[0]["original_score"], *(each["score"] for each in scored)]
                before, first, second = map(split.approved, scores)
                old, new = (split.judge(each)[1] - 0.5 for each in scores[:2])
                figures.append([1 - new / old, (first != second).sum() / (first != before).sum()])
        lost, disagreement = (f"{each:.1%}" for each in np.mean(figures, axis=0)) if figures else ("", "")
        rows.append([name, f"{passed} of 4", f"{audited} of 4", alone, lost, disagreement])
    show(
        [
            "Data",
            "Passed",
            "On fresh rows",
            "Left alone",
            "Gini lost",
            "Seeds disagree, of the changed decisions",
        ],
        rows,
    )


def target(folder):
    """Ask for an impact ratio of 0.82 on each of 20 samples of 10,000 HMDA rows."""
    results = []
    for seed in range(4):
        split = Split.of("HMDA", folder, seed)
        area = split.judge(split.predict(split.model, split.fresh))[1]
        for draw in range(5):
            rows = split.fitting.sample(10_000, random_state=draw)
            fit = split.fit(rows, approval_rate=0.8, min_impact_ratio=0.82, igd="off")
            ratio, new_area, _ = split.judge(evenscore.score(fit.bundle, split.fresh)["score"])
            results.append(
                [
                    fit.facts.shippable,
                    ratio,
                    1 - new_area / area,
                    fit.facts.chosen.outcome.impact_ratio - ratio,
                ]
            )
    met, ratios, costs, optimism = np.transpose(results)
    headers = [
        "Met",
        "Holds on fresh rows",
        "Ratio reached",
        "AUC lost: mean",
        "Worst",
        "Reported less fresh",
    ]
    holds, spread = ((ratios >= 0.82) & (met > 0)).sum(), f"{ratios.min():.3f} to {ratios.max():.3f}"
    error = f"{optimism.mean():+.3f} ± {optimism.std(ddof=1) / len(optimism) ** 0.5:.3f}"
    show(
        headers,
        [
            [
                f"{met.sum():.0f} of 20",
                f"{holds} of 20",
                spread,
                f"{costs.mean():.1%}",
                f"{costs.max():.1%}",
                error,
            ]
        ],
    )


def main():
    parts = {part.__name__: part for part in (frontier, checks, target)}
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--part", action="append", choices=parts)
    options = arguments.parse_args()
    warnings.simplefilter("ignore", evenscore.EvenscoreWarning)
    with threadpool_limits(1):
        for name in options.part or parts:
            parts[name](options.data)


if __name__ == "__main__":
    main()
