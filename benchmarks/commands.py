"""Each command from a cold start, in a new workspace, against importing torch and MLflow."""

import argparse
import subprocess
import sys
import tempfile
import time

LIGHT = ["--help", "status", "verify"]


def seconds(folder: str, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="*", default=["+exp=quickstart"], help="and its overrides")
    study = parser.parse_args().study
    with tempfile.TemporaryDirectory() as folder:
        for command in "check", "rehearse", "freeze", "run", "run", "export":
            print(f"{command:<10}{seconds(folder, '-m', 'harness', command, *study):6.2f} s")
        imports = min(seconds(folder, "-c", "import torch, mlflow") for _ in range(5))
        print(f"{'imports':<10}{imports:6.2f} s")
        for command in LIGHT:
            best = min(seconds(folder, "-m", "harness", command, *study) for _ in range(5))
            print(f"{command:<10}{best:6.2f} s, {best / imports:.0%} of the imports")


if __name__ == "__main__":
    main()
