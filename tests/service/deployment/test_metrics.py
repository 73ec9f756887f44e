import os
import subprocess
import sys

from evenscore.service.deployment.metrics import SHARED_FOLDER
from support.serving import metric

WORKER = """
import sys
from evenscore.service.deployment.metrics import Metrics

metrics = Metrics()
metrics.counter("rows", "Rows.").inc()
metrics.gauge("failing", "Whether it fails.").set(int(sys.argv[1]))
print(metrics.exposition().decode())
"""


def test_a_dead_workers_gauges_are_forgotten_and_its_counts_are_kept(tmp_path):
    variables = os.environ | {SHARED_FOLDER: str(tmp_path)}
    for rows, failing in enumerate("10", start=1):
        page = subprocess.check_output([sys.executable, "-c", WORKER, failing], env=variables, text=True)
        assert (metric(page, "evenscore_rows_total"), metric(page, "evenscore_failing")) == (
            rows,
            int(failing),
        )
        assert "evenscore_worker" not in page
