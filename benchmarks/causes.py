"""Whether an alert names the feature that was planted, and how often unchanged traffic raises one."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from harness import PROBLEMS, parser, show
from lightgbm import LGBMClassifier
from scipy.ndimage import minimum_filter1d
from scipy.signal import find_peaks
from scipy.stats import norm, rankdata

import evenscore
from evenscore.core.data.schema import Rows
from evenscore.core.data.tables import as_table
from evenscore.core.events import Scored
from evenscore.core.metrics.tally import EVERYONE, Tally, count_scores
from evenscore.monitoring.settings import configure
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.state.figures import WindowFigures

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.monitoring import InProcess, batches
from support.needs import ROOT

RANDOM = np.random.default_rng(2)
LENDING = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
FITS, FIT_ROWS, WINDOW_ROWS, FEATURES = 5, 20_000, 10_000, 6
YEAR, POOL_ROWS, SPELLS = 525_600, 1_000_000, 20
RULES = yaml.safe_load((ROOT / "monitoring" / "outputs" / "rules.yaml").read_text())
THRESHOLDS = {one["record"]: float(one["expr"][7:-1]) for one in RULES["groups"][0]["rules"]}


def shifted(column, deviations):
    """Move each value along the column's own distribution, by so many normal deviations."""
    known = ~np.isnan(column)
    levels = norm.cdf(norm.ppf((rankdata(column[known]) - 0.5) / known.sum()) + deviations[known])
    moved = column.copy()
    moved[known] = np.where(
        deviations[known], np.quantile(column[known], levels, method="lower"), column[known]
    )
    return moved


def planted_shifts(traffic, options, trials):
    """Yield whether each shift alerts, and whether its feature comes first, is named, and drifts most."""
    fitting = traffic[RANDOM.integers(len(traffic), size=FIT_ROWS)]
    bundle = evenscore.fit(fitting, **options, approval_rate=0.8, igd="off").bundle
    values, sexes = as_table(traffic).encode(bundle.model.features).values, traffic["sex"].to_numpy()
    scores = bundle.scorer.mitigated(Rows(values))

    def influence(column):
        moved = values.copy()
        moved[:, column] = shifted(values[:, column], np.full(len(values), 0.5))
        return abs(bundle.scorer.mitigated(Rows(moved)).mean() - scores.mean())

    numeric = [column for column, one in enumerate(bundle.model.features) if one.categories is None]
    columns = sorted(numeric, key=influence)[-FEATURES:]
    for _ in range(trials):
        rows = RANDOM.integers(len(values), size=WINDOW_ROWS)
        window, (planted, common) = values[rows], RANDOM.choice(columns, 2, replace=False)
        up, also_up = RANDOM.choice([-1, 1], 2)
        window[:, planted] = shifted(window[:, planted], 0.5 * up * (sexes[rows] != options["reference"]))
        window[:, common] = shifted(window[:, common], np.full(WINDOW_ROWS, 1.0 * also_up))
        request = Scored(
            time.time(), Rows(window), bundle.scorer.score(Rows(window)), None, {"sex": sexes[rows].tolist()}
        )
        monitor = InProcess(bundle.manifest).send(batches(request, bundle=bundle)).monitor
        (figures,) = monitor.snapshot(time.time()).windows
        gap = figures.comparisons[0].gap
        found = (
            max(gap.parts, key=lambda part: abs(part.change)).driver,
            gap.cause and gap.cause.driver,
            max(figures.drifts, key=lambda name: figures.drifts[name]["driver_drift_psi"]),
        )
        yield (
            figures.comparisons[0].over_limit,
            *(name == bundle.model.features[planted].name for name in found),
        )


def causes(folder, trials):
    """Fits and windows draw their rows from one population, so that only the shifts tell them apart."""
    taiwan = pl.read_csv(folder / "taiwan.csv", infer_schema_length=None)
    cases = {
        "Lending": (evenscore.lending(100_000, seed=2), LENDING),
        "Taiwan": (taiwan, LENDING | {"reference": PROBLEMS["Taiwan, sex"].reference}),
    }
    rows = []
    for name, case in cases.items():
        found = np.array([one for _ in range(FITS) for one in planted_shifts(*case, trials)])
        for kind, own in {"all": found, "over the limit": found[found[:, 0]]}.items():
            rows.append((f"{name}, {kind}", len(own), *(f"{share:.0%}" for share in own[:, 1:].mean(axis=0))))
    show(("Shifts", "Number", "Comes first", "Named as the cause", "Comes first by PSI"), rows)


class Year:
    """A year of minutes, each drawn from a pool of minutes with a Poisson number of rows."""

    def __init__(self, scores, approved, female, rows_a_minute):
        sizes = RANDOM.poisson(rows_a_minute, min(YEAR, round(POOL_ROWS / rows_a_minute)))
        drawn, self.starts = RANDOM.integers(len(scores), size=sizes.sum()), np.append(0, sizes.cumsum())
        self.scores, self.female = scores[drawn], female[drawn]
        self.minutes = RANDOM.integers(len(sizes), size=YEAR)
        cells = 2 * np.repeat(np.arange(len(sizes)), sizes) + self.female
        sums = [np.bincount(cells, own, 2 * len(sizes)) for own in (None, self.scores, approved[drawn])]
        self.running = np.reshape(sums, (3, -1, 2)).swapaxes(1, 2).take(self.minutes, axis=2).cumsum(axis=2)

    def alerts(self, manifest, minutes):
        """Say whether the bias alert fires, the impact alert does, and the interval alone would."""
        rows, totals, approved = self.running[..., minutes:] - self.running[..., :-minutes]
        measured, rows = (rows >= 30).all(axis=0), rows.clip(1)
        rates, least = approved / rows, THRESHOLDS["evenscore:min_impact_ratio"]
        error = np.sqrt([least**2, 1] @ (rates * (1 - rates) / rows))
        low = measured & (
            rates[1] + THRESHOLDS["evenscore:impact_standard_errors"] * error < least * rates[0]
        )

        # Judging every minute would take days, so the monitor judges the spells furthest over the limit.
        excess = np.abs(np.subtract(*totals / rows)) - manifest.reference.baselines[0].limit
        strength = minimum_filter1d(np.where(measured, excess / np.sqrt((1 / rows).sum(axis=0)), -1), 6)
        peaks = find_peaks(strength, height=0, distance=minutes)[0]
        peaks = peaks[(peaks > 3) & (peaks < len(strength) - 3)]
        settings, fires, by_interval = configure(manifest), False, False
        for peak in peaks[np.argsort(-strength[peaks])[:SPELLS]]:
            spell = []
            for first in range(peak - 2, peak + 4):  # An alert waits five minutes.
                spell.append(compared := self.judge(settings, first, minutes))
                if not (compared.metrics.get("bias_w1_lower") or 0) > compared.limit:
                    break
            else:
                fires, by_interval = fires or all(one.over_limit for one in spell), True
        return fires, minimum_filter1d(low, 16).any(), by_interval

    def judge(self, settings, first, minutes):
        rows = np.concatenate([np.arange(*self.starts[at : at + 2]) for at in self.minutes[first:][:minutes]])
        name = settings.first.name
        tallies = {(name, EVERYONE): Tally(weight=1)}
        for column in (1, 2):
            own = self.scores[rows[self.female[rows] == column - 1]]
            tallies[name, column] = count_scores(settings.first.binned(own), np.ones(len(own)))
        groups = {1: Group("sex", "male", True), 2: Group("sex", "female", False)}
        return WindowFigures(name, settings.windows[0], tallies, groups, settings, {}).comparisons[0]


def quiet_years(deployments):
    """Each deployment fits one model's correction on rows of its own, and then serves unchanged traffic."""

    def loans(rows, seed):
        return evenscore.lending(rows, seed).to_pandas().astype({"occupation": "category"})

    training, traffic = loans(20_000, 3), loans(100_000, 4)
    model = LGBMClassifier(n_estimators=60, num_leaves=12, verbose=-1)
    model.fit(training.drop(columns=["sex", "default"]), training["default"])
    female, counts = (
        (traffic["sex"] == "female").to_numpy(),
        {rate: np.zeros(4, int) for rate in (1.5, 10, 200)},
    )
    for number in range(deployments):
        fitting = loans((2000, 10_000)[number % 2], 100 + number)
        bundle = evenscore.fit(fitting, model=model, **LENDING, approval_rate=0.8, igd="off").bundle
        served = bundle.scorer.score(as_table(traffic).encode(bundle.model.features))
        for rate, own in counts.items():
            year = Year(served.score, served.decision, female, rate)
            bias, impact, by_interval = np.any(
                [year.alerts(bundle.manifest, one) for one in (10, 60)], axis=0
            )
            own += bias or impact, bias, impact, by_interval
        print(f"After {number + 1} deployments:", *counts.values(), file=sys.stderr)
    headers = "Rows a minute", "Deployments", "Any alert", "Over the limit", "Impact", "By the interval alone"
    show(headers, [(rate, deployments, *own) for rate, own in counts.items()])


if __name__ == "__main__":
    arguments = parser(__doc__, data=True)
    arguments.add_argument("--only", choices=["causes", "years"])
    arguments.add_argument("--trials", type=int, default=100, help="shifts for each fit, and deployments")
    options = arguments.parse_args()
    warnings.simplefilter("ignore", evenscore.EvenscoreWarning)
    if options.only != "years":
        causes(options.data, options.trials)
    if options.only != "causes":
        quiet_years(options.trials)
