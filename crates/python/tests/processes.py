"""The child processes that several tests start."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "kernwright"]


def command(*arguments, **options):
    """Runs `kernwright`, and keeps what it prints. The `options` are those of `subprocess.run`."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def succeed(*arguments, **options):
    """The same, where it must not fail."""
    ran = command(*arguments, **options)
    assert ran.returncode == 0, ran.stderr
    return ran


def torchrun(ranks, script, *arguments, timeout=300):
    """What `script` prints on so many ranks of this machine."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    words = [sys.executable, *launcher, f"--nproc-per-node={ranks}", script, *arguments]
    ran = subprocess.run(words, capture_output=True, text=True, timeout=timeout)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout
