"""Build the dashboards that ``evenscore provision`` writes from ``panels.yaml``, with Grafana's own SDK.

The JSON is kept in the package, so that users need no SDK.
"""

from itertools import count
from pathlib import Path
from string import ascii_uppercase

import yaml
from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueTextMode, VizOrientation
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DataSourceRef,
    VariableOption,
    VariableRefresh,
)

FOLDER = Path(__file__).resolve().parents[2] / "monitoring" / "outputs"

_DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_CHOSEN = '{job="$job", window="$window", bundle=~"$bundle"}'
_GROUP = "{{attribute}}: {{group}} ({{bundle}})"


def dashboards():
    """Return each dashboard's JSON, by its file's name."""
    every = VariableOption(text="All", value="$__all")
    windowed = 'evenscore_window_rows{job="$job"}'
    variables = {
        "fairness": [
            _variable("job", "evenscore_monitor_ready"),
            _variable("window", windowed),
            _variable("bundle", windowed).multi(True).include_all(True).all_value(".*").current(every),
        ],
        "service": [_variable("job", "evenscore_service_info")],
    }
    encode = JSONEncoder(indent=1, sort_keys=True).encode
    return {
        f"{name}.json": f"{encode(_dashboard(name, rows, variables[name]))}\n"
        for name, rows in yaml.safe_load(Path(__file__).with_name("panels.yaml").read_text()).items()
    }


def _variable(label, series):
    variable = (
        dashboard.QueryVariable(label).datasource(_DATA_SOURCE).query(f"label_values({series}, {label})")
    )
    return variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)


def _dashboard(name, rows, variables):
    board = (
        dashboard.Dashboard(f"evenscore {name}")
        .uid(f"evenscore-{name}")
        .tags(["evenscore"])
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .refresh("30s")
        .time("now-6h", "now")
        .variables([dashboard.DatasourceVariable("datasource").type("prometheus"), *variables])
    )
    ids = count(1)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for name, panel in panels.items():
            board.with_panel(_panel(name, **panel).id(next(ids)))
    return board.build()


def _panel(title, description, unit="none", **queries):
    targets = [
        prometheus.Dataquery()
        .ref_id(letter)
        .expr(expression.replace("$chosen", _CHOSEN))
        .legend_format(legend.replace("$group", _GROUP))
        for letter, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False)
    ]
    if unit == "words":  # The legends, each with its present value.
        panel = stat.Panel().text_mode(BigValueTextMode.VALUE_AND_NAME).color_mode(BigValueColorMode.NONE)
        panel, targets = panel.orientation(VizOrientation.HORIZONTAL), [one.instant() for one in targets]
        panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    else:
        panel = timeseries.Panel().unit(unit).axis_soft_min(0)
    panel.title(title).description(description).datasource(_DATA_SOURCE)
    return panel.span(12).height(8).targets(targets)


if __name__ == "__main__":
    for name, text in dashboards().items():
        (FOLDER / name).write_text(text)
