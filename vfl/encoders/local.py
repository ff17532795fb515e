"""Run an encoder on this machine, decoding the next batches while the model works."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from vfl.encoders.base import Encoder
from vfl.encoders.sources import Source

DECODING_THREADS = 4


def encode_locally(
    sources: Sequence[Source], encoder: Encoder
) -> Generator[tuple[Sequence[int], np.ndarray], None, None]:
    """Yield positions in `sources` with their (rows, width) features, a batch at a time."""
    size = encoder.batch_size
    pool = ThreadPoolExecutor(DECODING_THREADS, thread_name_prefix="decode")
    batches = (
        (start, pool.submit(encoder.prepare, sources[start : start + size]))
        for start in range(0, len(sources), size)
    )
    try:
        ahead = deque(islice(batches, DECODING_THREADS))
        while ahead:
            start, prepared = ahead.popleft()
            ahead.extend(islice(batches, 1))
            features = encoder.infer(prepared.result())
            yield range(start, start + len(features)), features
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
