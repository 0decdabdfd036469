"""DTensors, on gloo. on_ranks.py has the cases."""

import subprocess
import sys
from pathlib import Path


def test_two_and_three_ranks_give_the_result_of_one():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3"]
    command = [sys.executable, *launcher, Path(__file__).with_name("on_ranks.py")]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    assert [ran.stdout.count(f"passed on {ranks} ranks") for ranks in (2, 3)] == [2, 3]
