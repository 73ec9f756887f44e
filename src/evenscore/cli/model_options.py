"""The options that say which model to use: a file, or someone's endpoint."""

import functools
from collections.abc import Callable
from typing import Any

import click

from evenscore.cli.options import allow_pickle_option, stacked

_options = stacked(
    click.option(
        "--model",
        metavar="FILE",
        help="Your model: a LightGBM, XGBoost, CatBoost, ONNX, skops or pickle file, an MLflow folder, "
        "or FILE.py:function.",
    ),
    allow_pickle_option,
    click.option("--upstream", metavar="URL", help="A model server's scoring route, in place of --model."),
    click.option(
        "--upstream-protocol",
        type=click.Choice(["oip", "mlflow", "json"]),
        help="What the server speaks.  [default: by the URL's path]",
    ),
    click.option(
        "--upstream-field", metavar="NAME", help="Key of the rows in a JSON request.  [default: rows]"
    ),
    click.option("--upstream-output", metavar="NAME", help="The output that holds the scores."),
    click.option(
        "--upstream-batch-rows", type=click.IntRange(1), help="Most rows in a call.  [default: 1000]"
    ),
    click.option("--upstream-budget", type=click.IntRange(1), help="Most calls to make.  [default: 2000]"),
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command ``model``, which is None or a source for ``adapt_model``, and ``allow_pickle``."""

    @_options
    @functools.wraps(command)
    def with_model(model: str | None, upstream: str | None, **options: Any) -> Any:
        from evenscore.core.models.upstream.endpoint import Endpoint

        names = [name for name in options if name.startswith("upstream_")]
        settings = {name.removeprefix("upstream_"): options.pop(name) for name in names}
        if model and upstream:
            raise click.UsageError("Give either --model or --upstream, not both.")
        return command(
            model=Endpoint.configured({}, url=upstream, **settings) if upstream else model, **options
        )

    return with_model
