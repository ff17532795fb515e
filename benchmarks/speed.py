"""Speed against the peers, on a slow link and at scale, side by side in one run.

    python -m benchmarks.speed FOLDER --peers PYTHON --psi PYTHON --release CHECKOUT

`--only PART ...` measures some parts.
`--peers` is the interpreter of an environment with NVIDIA FLARE, and `--psi` that of one with
openmined-psi. Our side keeps TLS and sealing on. Run it on an idle machine, for about 35 minutes.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import scale, workload
from benchmarks.harness import ROOT, markdown, parties, run, run_command, verdict
from benchmarks.matching import openmined_seconds
from benchmarks.processor import instruction_set
from benchmarks.slow_link import ROUND_TRIP_SECONDS, SlowLauncher
from benchmarks.tables import DATA
from vfl.local.launcher import Launcher

Row = tuple[str, str, str, str, str]
STEPS = {256: 1000, 1024: 500}
ROUNDS = 3
STALENESS = 12


def plain_for(epochs: int) -> dict[str, Any]:
    return {"recipe": "plain", "train": {"epochs": epochs, "stop": "never"}}


def accuracy(report: dict[str, Any]) -> float:
    return 100 * report["metrics"]["test"]["accuracy"]


def step_rate(report: dict[str, Any]) -> float:
    return report["steps"] / report["seconds"]["train"]


def middle(rates: list[float]) -> str:
    return f"{median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})"


def faster(name: str, ours: str, theirs: str, ratio: float, target: float, ok: bool = True) -> Row:
    return name, ours, theirs, f"{ratio:.1f}x (target {target:g}x)", verdict(ok and ratio >= target)


def within(name: str, ours: str, theirs: str, ratio: float, limit: float) -> Row:
    return name, ours, theirs, f"{ratio:.2f}x (at most {limit:g}x)", verdict(ratio <= limit)


@dataclass
class Bench:
    folder: Path
    peers: Path
    psi: Path
    release: Path

    @cached_property
    def covertype(self) -> Path:
        return parties("covtype", self.folder)

    @cached_property
    def plain(self) -> dict[str, Any]:
        """The shortest plain SplitNN, in steps of two epochs, that reaches 92% on Covertype."""
        reports = (self.ours(plain_for(n)) for n in range(6, 21, 2))
        return next(report for report in reports if accuracy(report) >= 92)

    @cached_property
    def accurate(self) -> dict[str, Any]:
        return self.command("--set", "recipe=accurate")

    def ours(self, changes: dict[str, Any], kind: type[Launcher] = Launcher) -> dict[str, Any]:
        """A report on Covertype, with the seconds from the launcher's start as `wall`."""
        start = time.perf_counter()
        with kind() as launcher:
            report = run(self.covertype, changes, self.folder / "run", launcher)
        return {**report, "wall": time.perf_counter() - start}

    def peer(self, script: str, batch: int, steps: int) -> dict[str, Any]:
        command = [self.peers, DATA.parent / "peers" / f"{script}.py", "--label", "Cover_Type"]
        command += ["--data", DATA / "covtype.parquet", "--batch", batch, "--steps", steps]
        done = subprocess.run(
            [*map(str, command), "--timeout=900"], capture_output=True, check=True
        )
        return json.loads(done.stdout.splitlines()[-1])

    def command(self, *changes: str) -> dict[str, Any]:
        """`vfl run` on Covertype: seconds to its first stage and to its end, and its report."""
        out = self.folder / "run"
        shutil.rmtree(out, ignore_errors=True)
        command = [sys.executable, "-m", "vfl", "run", self.covertype, "--out", out, *changes]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            lines = [(time.perf_counter() - start, line) for line in process.stdout or ()]
        first_stage = next(seconds for seconds, line in lines if line.startswith(b"read"))
        report = json.loads((out / "report.json").read_text())
        return {**report, "wall": time.perf_counter() - start, "start": first_stage}

    def steps(self) -> Iterator[Row]:
        """The four take turns, since a shared host's speed drifts from minute to minute."""
        for batch, target in ((256, 3), (1024, 2)):
            steps, ours, released, flare, gloo = STEPS[batch], [], [], [], []
            settings = [f"{k}={json.dumps(v)}" for k, v in workload.settings(batch, steps).items()]
            job = self.covertype, self.folder / "run", *settings
            for _ in range(ROUNDS):
                flare.append(self.peer("nvflare_splitnn", batch, steps))
                ours.append(run_command(ROOT, *job))
                released.append(run_command(self.release, *job))
                gloo.append(self.peer("torch_gloo_splitnn", batch, steps))
            rates = [step_rate(report) for report in ours]
            theirs, by_hand = ([one["steps_per_s"] for one in runs] for runs in (flare, gloo))
            loss, their_loss = ours[0]["curves"]["train"][-1], flare[0]["final_loss"]
            yield faster(
                f"SplitNN steps/s, batch {batch:,}",
                f"{middle(rates)}, loss {loss:.2f}",
                f"FLARE {middle(theirs)}, loss {their_loss:.2f}; gloo {middle(by_hand)}",
                median(rates) / median(theirs),
                target,
                loss <= their_loss,
            )
            before = [step_rate(report) for report in released]
            ratio = median(rates) / median(before)
            yield faster("the same", middle(rates), f"the release {middle(before)}", ratio, 1)

    def to_accuracy(self) -> Iterator[Row]:
        """FLARE stops at 92%, so beside our default is the narrowest head that gets there."""
        plain, one_shot = self.plain, ("--set", "recipe=one-shot")
        theirs = self.peer("nvflare_splitnn", 1024, plain["steps"])["wall_s"]
        heads = (f"model.hidden=[{units}, {units}]" for units in range(64, 129, 16))
        narrow = ((head, self.command(*one_shot, "--set", head)) for head in heads)
        narrowest = next(run for run in narrow if accuracy(run[1]) >= 92)
        for setting, ours in ("by default", self.command(*one_shot)), narrowest:
            yield faster(
                f"Covertype, command to 92% with `one-shot`, {setting}",
                f"{ours['wall']:.1f} s ({accuracy(ours):.1f}%)",
                f"FLARE {theirs:.0f} s for {plain['steps']:,} steps",
                theirs / ours["wall"],
                15,
                accuracy(ours) >= 92,
            )

    def slow_link(self) -> Iterator[Row]:
        tuned = plain_for(self.plain["settings"]["train"]["epochs"])
        ours, plain = (
            self.ours({"recipe": "accurate"}, SlowLauncher),
            self.ours(tuned, SlowLauncher),
        )
        yield faster(
            "`accurate` to 92% at 50 ms and 100 Mbit/s",
            f"{ours['wall']:.1f} s ({accuracy(ours):.1f}%)",
            f"our plain SplitNN {plain['wall']:.0f} s ({accuracy(plain):.1f}%)",
            plain["wall"] / ours["wall"],
            15,
            accuracy(ours) >= 92,
        )
        stale = self.ours({**tuned, "codec": "int8", "train.staleness": STALENESS}, SlowLauncher)
        yield faster(
            f"steps/s on that link, int8, staleness {STALENESS}",
            f"{step_rate(stale):.0f} ({accuracy(stale):.1f}% in {stale['wall']:.0f} s)",
            f"one round trip a step: {1 / ROUND_TRIP_SECONDS:.0f} ({accuracy(plain):.1f}%)",
            step_rate(stale) * ROUND_TRIP_SECONDS,
            4,
            accuracy(stale) >= accuracy(plain) - 0.3,
        )

    def start_up(self) -> Iterator[Row]:
        def importing() -> float:
            code = "import torch; torch.optim.Adam(torch.nn.Linear(1, 1).parameters())"
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True)
            return time.perf_counter() - start

        def starting() -> float:
            return self.command("--set", "recipe=paper", "--set", "train.steps=1")["start"]

        ours = median(starting() for _ in range(ROUNDS))
        theirs = median(importing() for _ in range(ROUNDS))
        name = "`vfl run` to its first stage"
        yield within(
            name, f"{ours:.1f} s", f"torch and an optimiser {theirs:.1f} s", ours / theirs, 1.5
        )

    def selection(self) -> Iterator[Row]:
        from benchmarks.hamming import faiss_seconds

        seconds, theirs = self.accurate["seconds"]["select"], faiss_seconds(406_000, 8_100)
        name = "Covertype's select stage"
        yield within(
            name, f"{seconds:.2f} s", f"one Faiss search {theirs:.2f} s", seconds / theirs, 2
        )

    def size(self) -> Iterator[Row]:
        small = scale.measure(self.folder, 1_000_000)
        theirs = 20 * sum(openmined_seconds(self.psi, 50_000))
        seconds = small["seconds"]["align"]
        name = "`keyed` alignment, 1M ids x 5 parties"
        yield faster(
            name, f"{seconds:.1f} s", f"OpenMined PSI {theirs:.0f} s, scaled", theirs / seconds, 50
        )

        large = scale.measure(self.folder, 10_000_000)
        times = [report["seconds"]["total"] for report in (large, small)]
        yield within("10M rows against 1M", *(f"{t:.0f} s" for t in times), times[0] / times[1], 13)
        peaks = large["peak_bytes"]
        client = max(peak for name, peak in peaks.items() if name.startswith("client"))
        for name, peak, limit in [
            ("a client's peak memory at 10M", client, 1.5 * 4e7 * scale.COLUMNS + 1e9),
            ("the server's", peaks["server"], 2e9),
        ]:
            yield within(
                name, f"{peak / 1e9:.2f} GB", f"limit {limit / 1e9:.1f} GB", peak / limit, 1
            )

    def clients(self) -> Iterator[Row]:
        def seconds(count: int) -> float:
            with Launcher() as launcher:
                path = parties("covtype", self.folder, count)
                return run(path, {}, self.folder / "run", launcher)["seconds"]["total"]

        many, few = seconds(16), seconds(4)
        yield within("16 clients against 4", f"{many:.1f} s", f"{few:.1f} s", many / few, 4)


PARTS = ("steps", "to_accuracy", "slow_link", "start_up", "selection", "size", "clients")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the party files")
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--psi", type=Path, required=True)
    parser.add_argument("--release", type=Path, required=True, help="a checkout of release 0.1.0")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    bench = Bench(options.folder.absolute(), options.peers, options.psi, options.release)
    rows = []
    for row in (row for part in options.only for row in getattr(bench, part)()):
        print(*row, sep=" | ", flush=True)
        rows.append(row)
    print(f"\nOn {instruction_set()}:\n")
    print(markdown(["measure", "ours", "against", "ratio", ""], rows))


if __name__ == "__main__":
    main()
