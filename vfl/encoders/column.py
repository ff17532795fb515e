"""Encode a column: hash every row, encode what the cache lacks, and answer from the cache."""

import logging
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import TypeVar

import numpy as np
import polars as pl

from vfl.config.encoder import EncoderSettings, PixelEncoder, TextEncoder
from vfl.encoders.base import fingerprint, load_encoder
from vfl.encoders.cache import FeatureCache, open_cache
from vfl.encoders.extras import require
from vfl.encoders.local import encode_locally
from vfl.encoders.sources import Source, digest, image_sources, text_sources
from vfl.errors import DataError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Progress = Callable[[float], None]

REPORT_SECONDS = 0.2


def encode(
    values: pl.Series,
    settings: EncoderSettings,
    *,
    folder: Path,
    cache: Path,
    progress: Progress,
    ids: pl.Series | None = None,
) -> pl.Series:
    """Return one float32 vector for each image or text in `values`.

    Relative paths start at `folder`. `progress` is told the share of rows done, and may raise to
    stop the work; finished batches stay in `cache`. Errors name a row by `ids`, or else by number.
    """
    identity = fingerprint(settings)
    is_text = isinstance(settings, TextEncoder)
    sources = text_sources(values, ids) if is_text else image_sources(values, ids, folder)
    with open_cache(cache, identity) as stored:
        keys, missing = _look_up(_reporting(sources, progress, 0), stored)
        if is_text:  # Texts of like length share a batch with little padding.
            missing.sort(key=lambda row: len(row[1].read()))
        repeats = Counter(keys)
        done = cached = len(keys) - sum(repeats[key] for key, _ in missing)
        if missing:
            progress(done / len(keys))
            with closing(_run([source for _, source in missing], settings, identity)) as batches:
                for positions, features in batches:
                    finished = [missing[position] for position in positions]
                    _store(finished, features, stored)
                    done += sum(repeats[key] for key, _ in finished)
                    progress(done / len(keys))
        width = len(stored[keys[0]]) if keys else load_encoder(settings, identity).width
        result = np.empty((len(keys), width), np.float32)
        for row, key in enumerate(_reporting(keys, progress, 1)):
            result[row] = stored[key]
    progress(1)
    log.info("encoded %d rows and took %d from the cache", len(keys) - cached, cached)
    return pl.Series(values.name, result, pl.Array(pl.Float32, width))


def _look_up(
    sources: Iterable[Source], stored: FeatureCache
) -> tuple[list[bytes], list[tuple[bytes, Source]]]:
    """Return every row's key, and one source for each key that is not stored."""
    keys, missing = [], dict[bytes, Source]()
    for source in sources:
        keys.append(key := digest(source.read()))
        if key not in missing and key not in stored:
            missing[key] = source
    return keys, list(missing.items())


def _run(
    sources: Sequence[Source], settings: EncoderSettings, identity: str
) -> Generator[tuple[Sequence[int], np.ndarray], None, None]:
    return encode_locally(sources, load_encoder(settings, identity))


def _store(
    rows: Sequence[tuple[bytes, Source]], features: np.ndarray, stored: FeatureCache
) -> None:
    if not np.isfinite(features).all():
        raise DataError("the encoder gave features that are not finite")
    stored.add([key for key, _ in rows], features)


def _reporting(items: Iterable[Item], progress: Progress, share: float) -> Iterator[Item]:
    """Pass `items` on while repeating the share done, so that a long scan can be stopped."""
    reported = monotonic()
    for item in items:
        if monotonic() - reported > REPORT_SECONDS:
            progress(share)
            reported = monotonic()
        yield item
