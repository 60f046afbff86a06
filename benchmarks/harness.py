"""Timing whole processes, one after the other, and printing the comparison."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ.get("MEGABASE_DATA", "../shared/data")).absolute()
PEERS = Path(os.environ.get("MEGABASE_PEERS", ".peers")).absolute()

# A child starts with its parent's peak memory, so a small process stands between the two.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_gb: float
    note: str = ""

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.peak_gb:.2f} GB{self.note}"


def measure(*command, env=None):
    """Wall time and peak resident memory of one process."""
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *words],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr[-3000:]}")
    seconds, kilobytes = done.stdout.split()
    return Timing(float(seconds), int(kilobytes) / 2**20)


def megabase(*arguments, env=None):
    flags = ("--no-report", "--overwrite", "--quiet")
    return measure(sys.executable, "-m", "megabase", *arguments, *flags, env=env)


def peer_python(name):
    python = PEERS / name / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"{python} is missing. Install it with: make .peers/{name}")
    return python


def scaled_up(small, small_count, large, large_count, total):
    """A slow peer's time for `total` items from two subsets, so that start-up counts once."""
    each = (large.seconds - small.seconds) / (large_count - small_count)
    seconds = large.seconds + each * (total - large_count)
    return Timing(seconds, large.peak_gb, f" (scaled up from {large_count} of {total})")


def product_rate(dtype="float32"):
    """GFLOP/s of PyTorch's bare matrix product on all cores: the best of several."""
    import torch

    a, b, out = torch.randn(3, 2048, 2048, dtype=getattr(torch, dtype))
    times = []
    for _ in range(8):
        start = time.perf_counter()
        torch.mm(a, b, out=out)
        times.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(times) / 1e9


def check(agrees, what):
    """A time counts only if the two results agree."""
    if not agrees:
        raise SystemExit(f"The results differ: {what}")


def row(work, ours, peer=None, note=""):
    ratio = f"{peer.seconds / ours.seconds:.1f}×" if peer else ""
    print(f"| {work} | {ours} | {peer or ''} | {ratio} | {note} |", flush=True)


def main(cases):
    """Run the cases named on the command line, or all. Each takes a scratch folder."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(by_name))
    names = parser.parse_args().cases or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"no such case: {', '.join(unknown)}")
    print("| Work | megabase | Peer | Ratio | Note |\n| --- | --- | --- | --- | --- |", flush=True)
    for name in names:
        with tempfile.TemporaryDirectory(prefix="megabase-benchmark-") as folder:
            by_name[name](Path(folder))
