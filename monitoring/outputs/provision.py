"""Writing out the Prometheus rules and the Grafana dashboards."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from evenscore.core.atomic import replacing
from evenscore.core.errors import InputError, listing
from evenscore.core.options import takes
from evenscore.monitoring.options import ProvisionOptions


@takes(ProvisionOptions)
def provision(folder: str | Path, **keywords: Any) -> list[Path]:
    """Write the Prometheus rules and the Grafana dashboards into a folder, and list them in that order.

    Parameters
    ----------
    folder : str or Path
        Where ``rules.yaml`` and ``dashboards/*.json`` go. It is made if need be.

    Examples
    --------
    >>> [path.name for path in evenscore.provision("monitoring")]
    ['rules.yaml', 'fairness.json', 'service.json']
    """
    options = ProvisionOptions.of(keywords)
    folder = Path(folder)
    rules = files(__package__).joinpath("rules.yaml").read_text("utf-8")
    if url := options.runbook_url:
        rules = re.sub(r"docs/runbook\.md(#\w+)", lambda link: json.dumps(url + link[1]), rules)
    contents = {folder / "rules.yaml": rules.encode()} | {
        folder / "dashboards" / name: files(__package__).joinpath(name).read_bytes()
        for name in ("fairness.json", "service.json")
    }
    edited = [
        str(path) for path, content in contents.items() if path.exists() and path.read_bytes() != content
    ]
    if edited and not options.force:
        raise InputError(f"Writing would change {listing(edited)}. Choose another folder, or add --force.")
    for path, content in contents.items():
        with replacing(path) as draft:
            draft.write_bytes(content)
    return list(contents)
