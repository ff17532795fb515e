"""Reported bytes against the kernel's loopback counter, on Covertype (Linux).

Nothing else may use loopback meanwhile, so give it a network namespace of its own:

    unshare -rn sh -c 'ip link set lo up && python -m benchmarks.traffic FOLDER'
"""

import sys
from pathlib import Path

import psutil

from benchmarks.harness import markdown, parties, run, verdict
from vfl.local.launcher import Launcher


def main() -> None:
    folder, rows = Path(sys.argv[1]).absolute(), []
    with Launcher() as launcher:
        for recipe in ("coreset", "accurate"):
            before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            report = run(
                parties("covtype", folder), {"recipe": recipe}, folder / "traffic", launcher
            )
            counted = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
            reported = report["bytes"]["total"]
            gap = counted / reported - 1
            rows.append(
                [recipe, f"{reported:,}", f"{counted:,}", f"{gap:+.1%}", verdict(abs(gap) <= 0.1)]
            )
    print(markdown(["recipe", "reported", "kernel", "difference", "within 10%"], rows))


if __name__ == "__main__":
    main()
