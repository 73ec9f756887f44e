"""What removing half, and three quarters, of the W1 bias costs in log loss.

Each problem is split five times, 60/20/20. The first part trains the model and searches, the second picks
the efficient candidates, and all figures come from the third.
"""

import numpy as np
from evenscore.offline.search.settings import USUAL_DRIVERS
from frontier_problems import train_and_split
from harness import IMAGES, parser, show
from peers import OPTIMUM, PEERS, peer_paths
from pictures import draw_frontiers

from evenscore.offline.measure.explanations import explain
from evenscore.offline.measure.explanations.drivers import select_drivers
from evenscore.offline.search import SearchSettings, evaluate, search
from evenscore.offline.search.selection import Target, choose

CUTS = (0.5, 0.75)
OURS, AMPLIFIED = "evenscore", "evenscore --amplify-proxies"
TARGETS = {("Adult", OURS): 1.55, ("Adult", AMPLIFIED): 1.2, ("HMDA", OURS): 1.25, ("ACS", OURS): 1.1}
"""The most that half of the W1 may cost, as a multiple of what it costs the blind optimum."""

CONSTRAINED = ("Adult", "HMDA", "ACS")
NAMES = (*CONSTRAINED, "Adult, unconstrained", "M1", "COMPAS, race", "Taiwan, sex", "German, sex")


def search_as_fit_does(sample, selection, *, seed, **settings):
    explanations = explain(sample.model, sample.rows.values, sample.groups, sample.favorable, seed=seed)
    drivers = [driver.column for driver in select_drivers(explanations, most=USUAL_DRIVERS)]
    features, settings = range(len(sample.model.features)), SearchSettings(**settings)
    return search(sample, selection, drivers=drivers, restorable=features, settings=settings, seed=seed)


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


def measure_split(name, split, peers):
    """Return the original's test outcome, each method's path of test outcomes, and what --bias-cut gives."""
    frontier = search_as_fit_does(split.searching, split.selection, seed=split.seed)
    paths = {OURS: evaluate(frontier, frontier.efficient(), split.test)}
    if name.startswith(("Adult", "M1")):
        free = search_as_fit_does(split.searching, split.selection, seed=split.seed, amplify_proxies=True)
        paths[AMPLIFIED] = evaluate(free, free.efficient(), split.test)
    paths |= {
        "Flatten the scores": evaluate(frontier, frontier.baseline("flatten"), split.test),
        "Neutralise the top drivers": evaluate(frontier, frontier.baseline("neutralize"), split.test),
        **peer_paths(split, dict.fromkeys([OPTIMUM, *peers])),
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
    title = f"Adult census income, by sex. Monotone LightGBM, held-out rows, the mean of {len(paths)} splits."
    draw_frontiers(cuts, costs, title, IMAGES / "frontier.png")


def cost_rows(name, originals, paths):
    bias, loss, auc, impact = np.mean([[o.bias, o.loss, o.auc, o.impact_ratio] for o in originals], axis=0)
    yield [name, f"Original: W1 {bias:.3f}, loss {loss:.3f}", "", *["", f"{auc:.3f}", f"{impact:.2f}"] * 2]
    results = {
        method: np.array(
            [[at_cut(o, p[method], cut) for o, p in zip(originals, paths, strict=True)] for cut in CUTS]
        )
        for method in paths[0]
    }
    for method, own in results.items():
        ratio = own[0, :, 0].mean() / results[OPTIMUM][0, :, 0].mean()
        target = f" (target {TARGETS[name, method]})" if (name, method) in TARGETS else ""
        shown = f"{ratio:.2f}{target}" if name in CONSTRAINED and np.isfinite(ratio) else ""
        yield ["", method, shown, *cells(own[0]), *cells(own[1])]


def selection_rows(name, originals, selected):
    for place, cut in enumerate(CUTS):
        pairs = [(original, chosen[place]) for original, chosen in zip(originals, selected, strict=True)]
        removed = [1 - after.bias / before.bias for before, after in pairs]
        increase = np.mean([after.loss - before.loss for before, after in pairs])
        spread = f"{min(removed):.0%} to {max(removed):.0%}"
        yield [name, cut, f"{np.mean(removed):.0%}", spread, f"{increase:.4f}"]


def main():
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--problem", action="append", choices=NAMES, help="by default the first three")
    arguments.add_argument("--peer", action="append", choices=PEERS, default=[], help="run this tool too")
    arguments.add_argument("--peers", action="store_true", help="run all of them, and draw Adult's picture")
    arguments.add_argument("--splits", type=int, default=5)
    options = arguments.parse_args()
    peers, costs, selections = PEERS if options.peers else options.peer, [], []
    for name in options.problem or CONSTRAINED:
        splits = (train_and_split(name, options.data, seed) for seed in range(options.splits))
        originals, paths, selected = zip(
            *(measure_split(name, split, peers) for split in splits), strict=True
        )
        if options.peers and name == "Adult":
            draw(originals, paths)
        costs += cost_rows(name, originals, paths)
        selections += selection_rows(name, originals, selected)

    figures = [header for cut in CUTS for header in (f"Loss increase at {cut:.0%}", "AUC", "Impact ratio")]
    show(["Problem", "Method", "Over the optimum, at 50%", *figures], costs)
    show(["Problem", "--bias-cut", "W1 removed on test rows", "Range", "Loss increase"], selections)


if __name__ == "__main__":
    main()
