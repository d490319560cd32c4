"""Each command from a cold start in a new workspace, and a run at ten times the size."""

import argparse
import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

QUICKSTART = "+exp=quickstart"


def measured(folder: str, *arguments: str) -> tuple[float, float]:
    """Seconds, and on Linux the peak memory in MiB."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL
    ) as job:
        _, status, usage = os.wait4(job.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def commands(folder: str) -> None:
    for command in "check", "rehearse", "freeze", "run", "run", "export":
        seconds, memory = measured(folder, "-m", "harness", command, QUICKSTART)
        print(f"{command:<10}{seconds:6.2f} s{memory:6.0f} MiB")
    imports, _ = min(measured(folder, "-c", "import torch, mlflow") for _ in range(5))
    print(f"{'imports':<10}{imports:6.2f} s, of torch and mlflow")
    for command in "--help", "status", "verify":
        best, _ = min(measured(folder, "-m", "harness", command, QUICKSTART) for _ in range(5))
        print(f"{command:<10}{best:6.2f} s, {best / imports:.0%} of the imports")


def scaled(folder: str, documents: int) -> None:
    corpus = ["corpus.tokens=24", "corpus.unit=document", f"corpus.fit={documents}"]
    run = [
        "run",
        QUICKSTART,
        "--exploratory",
        "runtime.memory=500MB",
        "analyses.seams.bootstrap=20",
    ]
    seconds, memory = measured(folder, "-m", "harness", *run, *corpus)
    print(f"{documents:3} documents{seconds:7.1f} s{memory:6.0f} MiB")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with TemporaryDirectory() as folder:
        commands(folder)
    for documents in 10, 100:
        with TemporaryDirectory() as folder:
            scaled(folder, documents)


if __name__ == "__main__":
    main()
