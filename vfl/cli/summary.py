"""A report in a few lines."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal


def metric_lines(report: Mapping[str, Any]) -> list[str]:
    metrics, lines = report["metrics"], []
    for name, value in metrics["test"].items():
        notes = []
        if name == metrics["main"] and metrics["interval"]:
            notes.append("95% interval {:.4g} to {:.4g}".format(*metrics["interval"]))
        for baseline in ("label_owner_alone", "constant_guess"):
            if name == metrics["main"] and name in metrics.get(baseline, {}):
                notes.append(f"{baseline.replace('_', ' ')} {metrics[baseline][name]:.4g}")
        lines.append(f"{name:<18} {value:.4g}" + (f"  ({'; '.join(notes)})" if notes else ""))
    return lines


def summary(report: Mapping[str, Any]) -> str:
    rows, seconds, traffic = report["rows"], report["seconds"], report["bytes"]
    rounds = report["rounds"]
    work = f"{rounds:,} solver rounds" if rounds else f"{report['steps']:,} SplitNN steps"
    lines = [
        f"{rows['aligned']:,} rows matched ({report['matched_share']:.1%} of the label owner's); "
        f"{rows['selected']:,} of {rows['train']:,} training rows selected; {work}",
        "",
        *(
            f"{stage:<9} {seconds[stage]:>8.2f} s {decimal(traffic[stage]):>10}"
            for stage in seconds
        ),
        "",
        f"On {rows['test']:,} test rows:",
        *metric_lines(report),
        *(f"warning: {warning}" for warning in report.get("warnings", ())),
    ]
    return "\n".join(lines)
