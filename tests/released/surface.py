"""Reading evenscore's public surface from the outside, as plain data.

A result is named by the way to it, such as ``audit().bias.comparisons[].w1``, and never by its class or
module, so that code may move and internal types may be renamed.
"""

import inspect
import json
import os
import warnings
from collections.abc import Mapping
from contextlib import contextmanager
from functools import cached_property

import click
import httpx
import polars as pl
from prometheus_client.parser import text_string_to_metric_families
from sklearn.linear_model import LinearRegression, LogisticRegression

import evenscore
from evenscore.cli import main
from released import stored
from support.processes import EVENSCORE, cli, eventually, free_port, running

GROUPS = {"group": "sex", "reference": "male", "favorable": "low"}

# These attributes must stay. What they hold is either internal, or is read under another name.
_OPAQUE = (
    ".bundle",
    ".bundle_",
    ".result_",
    "load().model",
    "load().scorer",
    ".report.audit",
    ".report.bias",
    ".report.explanations",
    ".report.fit",
    ".report.original",
    ".measured",
    ".worst",
)
# These methods only build a report, or are scikit-learn's own.
_INTERNAL = ("files", "of", "set_fit_request", "set_score_request")


# Python


def signatures(results):
    """Give the parameters of each public call and class, and of the methods that users call on results."""
    found = {}
    for name in evenscore.__all__:
        value = getattr(evenscore, name)
        if inspect.isclass(value) and issubclass(value, BaseException):
            continue
        if name != "Audit":  # Only ``audit`` makes one, and its annotations cannot be resolved.
            found[name] = parameters_of(value)
        if inspect.isclass(value):
            found |= _methods(name, value)
    for name in ("audit().report", "audit().report.plot_bias()", "fit().report", "monitor()"):
        found |= _methods(name, type(results[name][0]))
    return found


def _methods(path, kind):
    return {
        f"{path}.{name}": parameters_of(getattr(kind, name))
        for name in _own_names(kind)
        if name not in _INTERNAL
        if inspect.isfunction(getattr(kind, name)) or inspect.ismethod(getattr(kind, name))
    }


def parameters_of(call):
    parameters = [each for each in inspect.signature(call).parameters.values() if each.name != "self"]
    found = {}
    for position, parameter in enumerate(parameters):
        found[parameter.name] = entry = {"kind": parameter.kind.name.lower()}
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            entry["position"] = position
        if parameter.default is not parameter.empty:
            entry["default"] = _plain(parameter.default)
        elif not entry["kind"].startswith("var_"):
            entry["required"] = True
    return found


def _plain(default):
    try:
        return json.loads(json.dumps(default))
    except TypeError:
        return "<an object>"


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "evenscore"


def _own_names(kind):
    names = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_") or name in ("__enter__", "_repr_html_"))


def names():
    """List ``__all__``, and what each error and warning can be caught as."""
    found = set(evenscore.__all__)
    for name in evenscore.__all__:
        value = getattr(evenscore, name)
        if inspect.isclass(value) and issubclass(value, BaseException):
            found |= {f"{name} is a {base.__name__}" for base in value.__mro__ if not _is_ours(base)}
    return found


def call_everything(bundles, events):
    """Make each public call that returns one of evenscore's own values, in ways that fill every field."""
    rows, folder = stored.holdout(), bundles["lightgbm"]
    labelled = {**GROUPS, "label": "default", "positive": 1}
    small_group = pl.when(pl.int_range(pl.len()) < 5).then(pl.lit("other")).otherwise("sex").alias("sex")
    audits = [
        evenscore.audit(rows, bundle=folder, criterion="equalized-odds", **labelled),
        evenscore.audit(rows, model=folder / "model.txt", probe=True, probe_budget=500, **labelled),
        evenscore.audit(
            rows.with_columns(small_group), score="card_utilization", features="income", **labelled
        ),
    ]
    features = rows.select("income", "card_utilization").to_pandas().fillna(0) / [50_000, 1]
    estimators = {}
    with warnings.catch_warnings(action="ignore", category=evenscore.EvenscoreWarning):
        for kind, model, label in (
            (evenscore.FairClassifier, LogisticRegression(), "default"),
            (evenscore.FairRegressor, LinearRegression(), "late_payments"),
        ):
            labels = rows[label].to_numpy()
            fair = kind(model.fit(features, labels), favorable="low", reference="male", bias_cut=0.1)
            fair.fit(features, labels, sensitive_features=rows["sex"].to_numpy())
            estimators[f"{kind.__name__}.fit()"] = [fair]
    # ``select`` returns what ``fit`` does, and a stored search stays the same when the search improves.
    fits = [
        evenscore.select(folder, rows, bias_cut=0.3, igd="enforce", impact_target=0.97),
        evenscore.select(bundles["pipeline"], rows, bias_cut=0.3),
        evenscore.select(bundles["lightgbm-poisson"], rows, bias_cut=0.2),
    ]
    with evenscore.monitor(folder, events=f"file:{events}", port=0) as monitor:
        pass
    return {
        **estimators,
        "Bundle.load()": [evenscore.Bundle.load(bundles[name]) for name in ("lightgbm", "pipeline")],
        "Endpoint()": [evenscore.Endpoint("http://127.0.0.1/score")],
        "TableFile()": [evenscore.TableFile(stored.FIXTURES / "holdout.csv")],
        "audit()": audits,
        "audit().report": [audits[0].report],
        "audit().report.plot_bias()": [audits[0].report.plot_bias()],
        "fit()": fits,
        "fit().report": [fits[0].report],
        "monitor()": [monitor],
        "replay()": [evenscore.replay(folder, events=f"file:{events}", window="1h")],
    }


def attributes(results):
    """List the way to every public field and property of the results, at any depth."""
    return {way for path, values in results.items() for value in values for way in _ways(path, value, ())}


def _ways(path, value, above):
    kind = type(value)
    if _is_ours(kind) and kind not in above:
        for name in _data_names(value):
            yield (way := f"{path}.{name}")
            if not way.endswith(_OPAQUE):
                # A property that a later release adds need not suit these results.
                yield from _ways(way, _read(value, name), (*above, kind))
    if isinstance(value, list | tuple | Mapping):  # One of ours may be a list too.
        for item in list(value.values() if isinstance(value, Mapping) else value)[:20]:
            yield from _ways(f"{path}[]", item, above)


def _read(value, name):
    try:
        return getattr(value, name)
    except evenscore.InputError:
        return None


def _data_names(value):
    kind = type(value)
    members = {name: inspect.getattr_static(kind, name) for name in _own_names(kind)}
    declared = {
        name
        for name, member in members.items()
        if inspect.isdatadescriptor(member) or isinstance(member, cached_property) or name in _fields(kind)
    }
    return sorted(name for name in {*declared, *getattr(value, "__dict__", ())} if not name.startswith("_"))


def _fields(kind):
    return getattr(kind, "_fields", ())


# The command line


def commands():
    """Give each command's flags and arguments, in the form that ``signatures`` has."""
    context = click.Context(main)
    found = {"evenscore": _options(main)}
    for name in main.list_commands(context):
        found[f"evenscore {name}"] = _options(main.get_command(context, name))
    return found


def _options(command):
    found = {}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        facts = parameter.to_info_dict()
        entry = {"required": True} if parameter.required else {}
        if parameter in arguments:
            # Users type an argument's value and never its name.
            found[f"argument {arguments.index(parameter) + 1}"] = entry
            continue
        entry["kind"] = "switch" if facts["is_flag"] else "value"
        if facts["default"] is not None:
            entry["default"] = _plain(facts["default"])
        if parameter.multiple:
            entry["repeatable"] = True
        if choices := facts["type"].get("choices"):
            entry["choices"] = list(choices)
        if variables := parameter.envvar:
            entry["variables"] = [variables] if isinstance(variables, str) else list(variables)
        found |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], entry)
    return found


def printed_audits(bundles):
    """Give the JSON of ``evenscore audit --json`` for a bundle, a model and a column of scores."""
    folder = bundles["lightgbm"]
    common = ["--group", "sex", "--reference", "male", "--favorable", "low", "--json"]
    common += ["--label", "default", "--positive", "1"]
    subjects = (
        ["--bundle", folder, "--criterion", "equalized-odds"],
        ["--model", folder / "model.txt", "--probe", "--probe-budget", "500"],
        ["--score", "card_utilization", "--features", "income"],
    )
    data = stored.FIXTURES / "holdout.csv"
    return [json.loads(cli("audit", data, *subject, *common).stdout) for subject in subjects]


def keys(path, value):
    """List the way to every key of some JSON."""
    if isinstance(value, dict):
        return {way for key, item in value.items() for way in (f"{path}.{key}", *keys(f"{path}.{key}", item))}
    if isinstance(value, list):
        return {way for item in value for way in keys(f"{path}[]", item)}
    return set()


def json_keys(bundles, results, folder):
    """List the keys of all the JSON that the offline commands print or write."""
    documents = [("audit --json", each) for each in printed_audits(bundles)]
    documents += [("audit report", json.loads(each.report.to_json())) for each in results["audit()"]]
    for fit in results["fit()"]:
        fit.bundle.save(folder / "saved")
        documents += [
            (name, json.loads((folder / "saved" / name).read_bytes()))
            for name in ("checksums.json", "manifest.json", "report.json")
        ]
    return {way for name, document in documents for way in keys(f"{name}: ", document)}


# The servers


@contextmanager
def serving(folder, *options):
    """Run ``evenscore serve``, and give a client once it is ready."""
    port = free_port()
    command = [*EVENSCORE, "serve", folder, "--port", port, "--quiet", *options]
    environment = os.environ | {"BENTOML_HOME": str(folder.parent / f"bentoml-{port}")}
    with (
        running(command, env=environment) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        eventually(lambda: process.poll() is not None or client.get("/readyz").is_success)
        assert process.poll() is None, f"evenscore serve ended with status {process.returncode}"
        yield client


def score_request(rows, prefix="applicant"):
    return {
        "rows": rows.to_dicts(),
        "ids": [f"{prefix}-{number}" for number in range(len(rows))],
        "groups": rows["sex"].to_list(),
    }


def inference_request(rows):
    columns = {**rows.drop("default").to_dict(), "groups": rows["sex"]}
    columns["ids"] = pl.Series([f"inference-{number}" for number in range(len(rows))])
    inputs = [
        {
            "name": name,
            "shape": [len(rows)],
            "datatype": "BYTES" if column.dtype == pl.String else "FP64",
            "data": column.to_list(),
        }
        for name, column in columns.items()
    ]
    return {"id": "request-1", "inputs": inputs}


def mlflow_requests(rows):
    return {
        "dataframe_split": {"columns": rows.columns, "data": rows.rows()},
        "dataframe_records": rows.to_dicts(),
        "instances": rows.to_dicts(),
        "inputs": rows.to_dict(as_series=False),
    }


def routes(client, shadow_client):
    """List each route, the request keys that it documents, and the status and keys that it answers with."""
    rows = stored.applicants()
    bodies = {
        "score": score_request(rows),
        "explain": {**score_request(rows), "reasons": 2},
        "infer": inference_request(rows),
        "invocations": {"dataframe_records": rows.to_dicts()},
    }
    document = client.get("/docs.json").json()
    found = set()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            found.add(route := f"{method.upper()} {path}")
            for media, content in operation.get("requestBody", {}).get("content", {}).items():
                found.add(f"{route} takes {media}")
                found |= {f"{route} takes .{key}" for key in _properties(content.get("schema", {}), document)}

    models = ["/v2/models/credit", "/v2/models/credit/versions/1"]
    gets = ["/", "/docs.json", "/metrics", "/v2", "/livez", "/readyz", "/healthz", "/health", "/ping"]
    gets += ["/v2/health/live", "/v2/health/ready", *models, *(f"{model}/ready" for model in models)]
    answers = [(f"GET {path}", client.get(path)) for path in gets]
    for path in ["/v1/score", "/v1/explain", "/invocations", *(f"{model}/infer" for model in models)]:
        for body in (bodies[path.rpartition("/")[2]], {}):
            answers.append((f"POST {path}", client.post(path, json=body)))
    answers.append(("POST /v1/score", shadow_client.post("/v1/score", json=bodies["score"])))
    for route, answer in answers:
        if answer.status_code == 404:
            continue
        found.add(outcome := f"{route} answers {answer.status_code}")
        if "json" in answer.headers["content-type"] and route != "GET /docs.json":
            found |= keys(f"{outcome} with ", answer.json())
        if route.endswith("/infer"):
            found |= {
                f"{outcome} with the output {each['name']}" for each in answer.json().get("outputs", ())
            }
    return found


def _properties(schema, document):
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _properties(target, document)
    parts = [part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ())]
    return {*schema.get("properties", ()), *(key for part in parts for key in _properties(part, document))}


def publish_holdout(client, events):
    """Have the service score the holdout rows, and give the batches that it has published by then."""
    rows = stored.holdout()
    client.post("/v1/score", json=score_request(rows, "holdout")).raise_for_status()
    last = f'"holdout-{len(rows) - 1}"'
    text = eventually(lambda: last in (text := events.read_text()) and text.endswith("\n") and text)
    return [json.loads(line) for line in text.splitlines()]


def metrics(text):
    """List each of evenscore's series with its type and the names of its labels."""
    return {
        f"{family.type} {sample.name}{{{','.join(sorted(sample.labels))}}}"
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("evenscore_")
    }


def monitor_surface(folder, events):
    """List the monitor's routes and series, once it has read the scores and their outcomes."""
    labels = events.with_name("labels.jsonl")
    outcomes = enumerate(stored.holdout()["default"])
    labels.write_text("".join(json.dumps({"id": f"holdout-{n}", "label": y}) + "\n" for n, y in outcomes))
    with (
        evenscore.monitor(folder, events=f"file:{events}", label_events=f"file:{labels}", port=0) as monitor,
        httpx.Client(base_url=monitor.url, trust_env=False) as client,
    ):
        text = eventually(lambda: "outcome_auc{" in (text := client.get("/metrics").text) and text, 20)
        pages = {f"GET {path} answers {client.get(path).status_code}" for path in ("/", "/healthz")}
    return pages | metrics(text)


@contextmanager
def services(bundles, upstream):
    """Serve a bundle that publishes events, one in front of a model server, and one in shadow mode."""
    events = bundles["lightgbm"].with_name("events.jsonl")
    with (
        serving(bundles["lightgbm"], "--events", f"file:{events}") as live,
        serving(bundles["endpoint"], "--upstream", upstream) as sidecar,
        serving(bundles["pipeline"], "--shadow") as shadow,
    ):
        batches = publish_holdout(live, events)
        yield {"lightgbm": live, "endpoint": sidecar, "shadow": shadow, "events": events, "batches": batches}


def read_surface(bundles, served, folder):
    """Read all of the surface: two tables of parameters, and a sorted list of names for each other part."""
    results = call_everything(bundles, served["events"])
    lists = {
        "names": names(),
        "attributes": attributes(results),
        "json_keys": json_keys(bundles, results, folder),
        "event_keys": keys("batch", served["batches"][0]),
        "monitor": monitor_surface(bundles["lightgbm"], served["events"]),
        "routes": routes(served["lightgbm"], served["shadow"]),
        "service_metrics": {
            series
            for name in ("lightgbm", "endpoint")
            for series in metrics(served[name].get("/metrics").text)
        },
    }
    tables = {"signatures": signatures(results), "commands": commands()}
    return tables | {part: sorted(found) for part, found in lists.items()}
