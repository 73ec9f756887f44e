import subprocess
import sys

import pytest

from support import needs


@pytest.mark.timeout(900)
def test_every_row_is_counted_once_and_every_fault_alerts_and_clears():
    for program in ("java", "mvn", "prometheus"):
        needs.program(program)
    if sys.platform != "linux":
        needs.lacking("limiting another process's file sizes needs Linux")

    command = [sys.executable, needs.ROOT / "benchmarks" / "faults.py", "--short"]
    run = subprocess.run(command, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert "Sent again, and recognised" in run.stdout
