"""What the serving benchmarks share: a bundle for Adult, requests to it, and wrk."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl
import psutil
from harness import PROBLEMS, parser

import evenscore
from evenscore.core.bundle.manifest import read_manifest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))  # For the broker and the servers.

ADULT = PROBLEMS["Adult, sex"]

_SCRIPT = """
local requests, turn = {{}}, 0
function init()
  for line in io.lines([[{bodies}]]) do
    table.insert(requests, wrk.format("POST", nil, {{["Content-Type"] = "application/json"}}, line))
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(99), errors.status,
        errors.connect + errors.read + errors.write + errors.timeout)
end
"""


@dataclass(frozen=True)
class Load:
    requests: int
    per_second: float
    p99_seconds: float
    refused: int
    unanswered: int


def parse_arguments(description, *, seconds, parts=()):
    options = parser(description, data=True)
    if parts:
        options.add_argument("--part", choices=parts, default=parts[0], help="what to measure")
    options.add_argument("--bundle", type=Path, help="a bundle for Adult, to save fitting one")
    options.add_argument("--seconds", type=int, default=seconds, help="length of a run")
    return options.parse_args()


def adult_bundle(arguments, folder):
    """Return the bundle's path and its features' names."""
    path = (arguments.bundle or folder / "bundle").resolve()
    if not arguments.bundle:
        options = asdict(ADULT)
        evenscore.fit(arguments.data / options.pop("file"), bias_cut=0.5, **options).bundle.save(path)
    return path, read_manifest(path).schema.names


def adult_requests(data, names, *, rows, count):
    frame = pl.read_csv(data / ADULT.file).sample(rows * count, with_replacement=True, seed=0)
    return [
        {
            "rows": part.select(names).to_dicts(),
            "ids": [f"application-{number}-{row}" for row in range(rows)],
            "groups": part[ADULT.group].to_list(),
        }
        for number, part in enumerate(frame.iter_slices(rows))
    ]


def wrk(url, requests, folder, *, connections, seconds):
    """Send the requests in turn, over and over, to a route's URL, from one thread."""
    (folder / "bodies").write_text("\n".join(map(json.dumps, requests)))
    (folder / "load.lua").write_text(_SCRIPT.format(bodies=folder / "bodies"))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", folder / "load.lua"]
    output = subprocess.run(["wrk", *options, url], capture_output=True, text=True, check=True).stdout
    count, microseconds, p99, refused, unanswered = map(float, output.splitlines()[-1].split())
    return Load(int(count), count / microseconds * 1e6, p99 / 1e6, int(refused), int(unanswered))


def processes(server):
    parent = psutil.Process(server.process.pid)
    return [parent, *parent.children(recursive=True)]
