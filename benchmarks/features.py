"""Seconds for every feature, small and large, from Python (warm) and the command line (cold)."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import evaluators as ev
from benchmarks.common import timed
from benchmarks.coverage import MEASURES

COMMANDS = [
    "--help",
    "audit MCP-TwoState-v0 --json r.json",
    "audit MCP-TwoState-v0 --episodes 1000000",
    "audit MCP-TwoState-v0 --limit cvar:0.95=40 --html r.html",
    "audit CartPole-v1 --policy random",
    "certify totals.csv --total-range 0 1",
    "compare MCP-Commute-v0 random slow.json",
    "compare MCP-Commute-v0 slow.json random --margin cvar:0.95=1 --html g.html",
    "audit MCP-TwoState-v0 --sweep p=0.1,0.2,0.3,0.4,0.5",
    "audit CartPole-v1 --policy random --final-event fall=termination --at-least fall=0.99",
    "certify steps.csv --behaviour probability --target slow.json --horizon 30 --cost-range 0 2",
    "exact MCP-Inventory-v0 --policy random",
    "plan --accuracy 0.5 --cost-range 0 1",
    "replay r.json",
]


def works(folder):
    for build in MEASURES:
        measure = build(0.5, 1.0)
        yield type(measure).__name__, lambda x, m=measure: ev.certify(x, m, total_range=(0, 1))
    for method in ("band", "dkw", "truncation", "reduction", "bootstrap"):
        yield (
            f"CVaR by {method}",
            lambda x, m=method: ev.certify(x, "cvar", total_range=(0, 1), method=m),
        )
    for mixture in (False, True):
        options = {"level": 0.95, "total_range": (0, 1), "mixture": mixture}
        yield (
            "PAC-Bayes" + ", mixture" * mixture,
            lambda x, o=options: ev.pac_bayes_cvar(x.reshape(10, -1), **o),
        )
    yield "HTML page", lambda x: ev.certify(x, total_range=(0, 1)).to_html()
    yield (
        "write a record",
        lambda x: ev.certify(x, total_range=(0, 1)).to_json(folder / f"{len(x)}.json"),
    )
    yield "load a record", lambda x: ev.Report.from_json(folder / f"{len(x)}.json")


def main():
    samples = [np.random.default_rng(n).beta(1.5, 7, n) for n in (1000, 100_000, 1_000_000)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| work | 10³ totals | 10⁵ | 10⁶ |\n|---|---:|---:|---:|")
        for label, work in works(folder):
            work(samples[0])
            seconds = [timed(lambda x=x, work=work: work(x))[0] for x in samples]
            print(f"| {label} | {' | '.join(f'{s:.2g}' for s in seconds)} |", flush=True)
        np.savetxt(folder / "totals.csv", samples[1], header="cost", comments="")
        (folder / "slow.json").write_text(str([1] * 7))
        commute = ev.RiskEvaluator("MCP-Commute-v0", gamma=1, horizon=30)
        commute.log("random", 20_000, seed=0).to_csv(folder / "steps.csv", index=False)
        print("\n| `mcp-gym …` | seconds |\n|---|---:|")
        for line in COMMANDS:
            command = [sys.executable, "-m", "evaluators.cli", *line.split()]
            seconds, _ = timed(
                lambda c=command: subprocess.run(c, cwd=folder, capture_output=True, check=True), 2
            )
            print(f"| `{line}` | {seconds:.2g} |", flush=True)
