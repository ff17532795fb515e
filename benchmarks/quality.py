"""Quality and bytes of each recipe against full training, through the real daemons.

python -m benchmarks.quality FOLDER [--creditcard CSV] [--seeds 5] [--tables NAME ...]
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.harness import kept, markdown, parties, run, spread, verdict
from benchmarks.tables import DATA, TABLES
from vfl.local.launcher import Launcher

ARMS: dict[str, dict[str, Any]] = {
    "full": {"recipe": "plain", "train.epochs": 20},
    "random": {"recipe": "paper", "select.method": "random"},
    "coreset": {},
    "accurate": {"recipe": "accurate"},
}
COVERTYPE_ARMS: dict[str, dict[str, Any]] = {
    "paper": {"recipe": "paper"},
    "one-shot": {"recipe": "one-shot"},
}
# Where another setting made the baseline better than its default does.
TUNED = {("beijing_air", "full"): {"train.learning_rate": 0.01}}
Reports = dict[str, list[dict[str, Any]]]


def full_bytes(report: dict[str, Any]) -> int:
    """20 epochs of float32 activations and gradients over two hops, without any overhead."""
    return report["rows"]["train"] * 20 * sum(report["cuts"]) * 4 * 2 * 2


def saving(reports: Reports, arm: str) -> float:
    spent = [sum(r["bytes"][stage] for stage in ("select", "train", "refit")) for r in reports[arm]]
    return fmean(map(full_bytes, reports["full"])) / fmean(spent)


def scores(name: str, reports: Reports, arm: str) -> list[float]:
    return [report["metrics"]["test"][TABLES[name].metric] for report in reports[arm]]


def row(name: str, reports: Reports) -> list[str]:
    metric = TABLES[name].metric
    mean = {arm: fmean(scores(name, reports, arm)) for arm in ARMS}
    if metric == "rmse":
        coreset, accurate = (
            mean["coreset"] <= mean["random"],
            mean["accurate"] <= 1.05 * mean["full"],
        )
    else:
        coreset = mean["coreset"] >= max(mean["random"], 0.86 * (name == "covtype"))
        least = mean["full"] - (0.03 if metric == "average_precision" else 0.01)
        accurate = mean["accurate"] >= max(least, 0.92 * (name == "covtype"))
    large = reports["full"][0]["rows"]["aligned"] > 200_000
    coreset &= saving(reports, "coreset") >= (100 if large else 50)
    accurate &= saving(reports, "accurate") >= 50
    return [
        name,
        metric.replace("_", " "),
        *(spread(scores(name, reports, arm), metric != "rmse") for arm in ARMS),
        *(f"1/{saving(reports, arm):.0f}" for arm in ("coreset", "accurate")),
        f"{verdict(coreset)}, {verdict(accurate)}",
    ]


def covertype_rows(reports: Reports) -> Iterator[list[str]]:
    mean = {arm: fmean(scores("covtype", reports, arm)) for arm in reports}
    targets = {
        "full": ("92%", mean["full"] >= 0.92),
        "paper": ("79%, and no less than random", mean["paper"] >= max(0.79, mean["random"])),
        "one-shot": (
            "92% on 1/100",
            mean["one-shot"] >= 0.92 and saving(reports, "one-shot") >= 100,
        ),
    }
    for arm, (target, met) in targets.items():
        share = f"1/{saving(reports, arm):.0f}"
        yield [arm, spread(scores("covtype", reports, arm)), share, target, verdict(met)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the party files and finished runs")
    parser.add_argument("--creditcard", type=Path, help="the credit-card fraud CSV")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    folder, results = options.folder.absolute(), dict[str, Reports]()
    with Launcher() as launcher:
        for name in options.tables:
            if name == "creditcard" and not options.creditcard:
                continue
            path = parties(name, folder, data=options.creditcard if name == "creditcard" else DATA)
            results[name] = {}
            for arm, changes in (ARMS | COVERTYPE_ARMS if name == "covtype" else ARMS).items():
                results[name][arm] = []
                for seed in range(options.seeds):
                    out = folder / "runs" / f"{name}-{arm}-{seed}"
                    measure = partial(
                        run,
                        path,
                        {**changes, **TUNED.get((name, arm), {}), "seed": seed},
                        out,
                        launcher,
                    )
                    results[name][arm].append(kept(out.with_suffix(".json"), measure))
    header = ["table", "metric", *ARMS, "coreset bytes", "accurate bytes", "targets"]
    print(markdown(header, [row(name, reports) for name, reports in results.items()]))
    if "covtype" in results:
        header = ["Covertype", "accuracy", "bytes", "target", ""]
        print(markdown(header, covertype_rows(results["covtype"])))


if __name__ == "__main__":
    main()
