"""EuroSAT as a vertical federation: four parties each hold one quadrant of every image."""

import io
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "eurosat_4k.parquet"
# Left, top, right and bottom edges within a 64 x 64 image.
QUADRANTS = {
    "north_west": (0, 0, 32, 32),
    "north_east": (32, 0, 64, 32),
    "south_west": (0, 32, 32, 64),
    "south_east": (32, 32, 64, 64),
}


def prepare(folder: Path, data: Path = DATA) -> None:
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
