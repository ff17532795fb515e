"""EuroSAT as a vertical federation: four parties each hold one quadrant of every image.

python -m benchmarks.eurosat FOLDER
"""

import io
import sys
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl
from PIL import Image

from benchmarks.harness import kept, markdown, run, spread, verdict
from benchmarks.tables import DATA
from vfl.local.launcher import Launcher
from vfl.storage.files import write_yaml

SEEDS = range(5)
BASELINE_RATES = (0.001, 0.004)
SOURCE = DATA / "eurosat_4k.parquet"
# Left, top, right and bottom edges within a 64 x 64 image.
QUADRANTS = {
    "north_west": (0, 0, 32, 32),
    "north_east": (32, 0, 64, 32),
    "south_west": (0, 32, 32, 64),
    "south_east": (32, 32, 64, 64),
}


def prepare(folder: Path, data: Path = SOURCE) -> None:
    """Write QUADRANT.parquet (`id`, `image`) for each party, and labels.parquet (`id`, `label`)."""
    # The source's ids spell the label, so rows are shuffled and numbered afresh.
    table = pl.read_parquet(data)
    table = table[np.random.default_rng(0).permutation(len(table))]
    ids = [f"place-{row:05}" for row in range(len(table))]
    folder.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"id": ids, "label": table["label"]}).write_parquet(folder / "labels.parquet")
    for party, box in QUADRANTS.items():
        images = [crop(jpeg, box) for jpeg in table["jpeg"]]
        pl.DataFrame({"id": ids, "image": images}).write_parquet(folder / f"{party}.parquet")


def crop(image: bytes, box: tuple[int, int, int, int]) -> bytes:
    """Cut `box` out of an image, as a PNG so that nothing more is lost."""
    png = io.BytesIO()
    Image.open(io.BytesIO(image)).crop(box).save(png, "PNG", compress_level=1)
    return png.getvalue()


def experiment(folder: Path, name: str, dataset: dict[str, Any], **settings: Any) -> Path:
    local = {
        "label_owner": {"data": "labels.parquet", "label": "label"},
        "clients": {party: {"data": f"{party}.parquet", **dataset} for party in QUADRANTS},
        "cache": "cache",
    }
    write_yaml(folder / f"{name}.yaml", {"task": "classification", **settings, "local": local})
    return folder / f"{name}.yaml"


def accuracies(reports: list[dict[str, Any]]) -> list[float]:
    return [report["metrics"]["test"]["accuracy"] for report in reports]


def spent(report: dict[str, Any]) -> int:
    return sum(
        n for stage, n in report["bytes"].items() if stage not in ("align", "evaluate", "total")
    )


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    if not (folder / "labels.parquet").exists():
        prepare(folder)
    frozen = experiment(
        folder, "one-shot", {"encoders": [{"kind": "image", "size": 98}]}, recipe="one-shot"
    )
    scratch = experiment(
        folder,
        "convolution",
        {"encoders": [{"kind": "pixels"}], "bottom": "vfl.encoders.convolution:bottom"},
        recipe="plain",
        model={"cut": 512},
        train={"epochs": 50, "batch_size": 64, "stop": "never"},
    )
    with Launcher() as launcher:

        def measure(name: str, path: Path, changes: dict[str, Any]) -> dict[str, Any]:
            return kept(
                folder / f"{name}.json", partial(run, path, changes, folder / "run", launcher)
            )

        together = [measure(f"all-{seed}", frozen, {"seed": seed}) for seed in SEEDS]
        alone = [
            [
                measure(f"{party}-{seed}", frozen, {"seed": seed, "clients": [party]})
                for seed in SEEDS
            ]
            for party in QUADRANTS
        ]
        tuned = [
            measure(f"convolution-{rate}", scratch, {"train.learning_rate": rate})
            for rate in BASELINE_RATES
        ]
    # Both baselines get the benefit of hindsight: their best is chosen on the test rows.
    best = max(alone, key=lambda reports: fmean(accuracies(reports)))
    baseline = [max(tuned, key=lambda report: accuracies([report]))]
    arms = {"one-shot": together, "best party alone": best, "convolution, from scratch": baseline}
    rows = [
        [name, spread(accuracies(rs)), f"{spent(rs[0]) / 1e6:,.1f}"] for name, rs in arms.items()
    ]
    print(markdown(["", "accuracy", "MB"], rows))
    ours, single, convolution = (fmean(accuracies(reports)) for reports in arms.values())
    saving = spent(baseline[0]) / spent(together[0])
    print("accuracy:", verdict(ours >= max(0.94, single + 0.05, convolution)))
    print(f"bytes: 1/{saving:.0f} of the baseline's,", verdict(saving >= 800))


if __name__ == "__main__":
    main()
