"""Bit signatures and exact nearest-neighbour search among them.

Signatures are uint64 [n, ceil(bits / 64)]: bit b is bit b % 64 of word b // 64, and spare bits are
zero.
"""

import numpy as np
from numba import uint32, uint64

from vfl.errors import DataError
from vfl.maths.kernels import Groups, in_threads, kernel, popcount

MAX_BITS = 4096

_TILE = 256  # queries that meet each medoid together
_PLACE_BITS = 19  # the low bits of a 32-bit key; the other 13 hold a distance up to MAX_BITS
_TRANSPOSED = 512  # 64 x 64 bit squares transposed together; they stay in cache


def from_columns(columns: np.ndarray, n: int) -> np.ndarray:
    """Transpose bit columns, uint8 [bits, ceil(n / 8)], into the signatures of `n` rows."""
    if columns.shape[1] != -(-n // 8):
        raise DataError(f"bit columns of {columns.shape[1]} bytes do not hold {n} rows")
    signatures = np.empty((-(-n // 64) * 64, -(-len(columns) // 64)), np.uint64)
    for word in range(signatures.shape[1]):
        for first in range(0, n, 64 * _TRANSPOSED):
            out = signatures[first : first + 64 * _TRANSPOSED, word]
            part = columns[64 * word : 64 * (word + 1), first // 8 : (first + len(out)) // 8]
            squares = np.zeros((64, len(out) // 8), np.uint8)
            squares[: part.shape[0], : part.shape[1]] = part
            out[:] = _transpose_squares(squares.view(np.uint64)).T.ravel()
    return signatures[:n]


def to_bits(signatures: np.ndarray, bits: int) -> np.ndarray:
    """Unpack signatures into zeros and ones, uint8 [n, bits]."""
    octets = np.ascontiguousarray(signatures).view(np.uint8)
    return np.unpackbits(octets, axis=1, count=bits, bitorder="little")


def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Hamming distances, int32, between signatures whose leading axes broadcast."""
    return sum(
        np.bitwise_count(left[..., word] ^ right[..., word]).astype(np.int32)
        for word in range(left.shape[-1])
    )


def nearest(queries: np.ndarray, medoids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query's nearest medoid, the first of equals: index int64 [n], distance int32 [n]."""
    if not len(medoids):
        raise DataError("there are no medoids to search")
    everyone, everything = Groups.of_sizes([len(queries)]), Groups.of_sizes([len(medoids)])
    return nearest_within(queries, medoids, everyone, everything)


def nearest_within(
    queries: np.ndarray, medoids: np.ndarray, askers: Groups, candidates: Groups
) -> tuple[np.ndarray, np.ndarray]:
    """Like `nearest`, where the queries in list g of `askers` see only list g of `candidates`.

    A query is in at most one list. Without a candidate it gets index -1 and distance MAX_BITS + 1.
    """
    if not 0 < queries.shape[1] == medoids.shape[1] <= MAX_BITS // 64:
        raise DataError(f"signatures must have one length, of 1 to {MAX_BITS} bits")
    queries, medoids = _lanes(queries), _lanes(medoids)
    index = np.full(len(queries), -1, np.int64)
    distance = np.full(len(queries), MAX_BITS + 1, np.int32)

    tiles = Groups.of_sizes(-(-askers.sizes // _TILE))
    group = np.repeat(np.arange(len(tiles.sizes)), tiles.sizes)
    start = askers.bounds[group] + _TILE * (tiles.members - tiles.bounds[group])
    stop = np.minimum(start + _TILE, askers.bounds[group + 1])
    tasks = np.column_stack((start, stop, candidates.bounds[group], candidates.bounds[group + 1]))

    def run(first: int, last: int) -> None:
        tile = np.zeros(queries.shape[1] * _TILE, np.uint32)
        partial, best = np.zeros((2, _TILE), np.uint32)
        rows, columns = askers.members, candidates.members
        _scan(
            queries, medoids, rows, columns, tasks[first:last], tile, partial, best, index, distance
        )

    in_threads(run, (stop - start) * candidates.sizes[group] * queries.shape[1] // 16)
    return index, distance


def _lanes(signatures: np.ndarray) -> np.ndarray:
    """Signatures as uint32 words, padded to a multiple of 128 bits."""
    if signatures.shape[1] % 2:
        signatures = np.pad(signatures, ((0, 0), (0, 1)))
    return np.require(signatures, np.uint64, "CAW").view(np.uint32)


@kernel
def _scan(
    queries: np.ndarray,
    medoids: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    tasks: np.ndarray,
    tile: np.ndarray,
    partial: np.ndarray,
    best: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    """For each task (a, b, c, d), search medoids `columns[c:d]` for queries `rows[a:b]`.

    The queries are transposed into `tile` and SIMD lanes run across them, so short candidate lists
    are as quick as long ones. A key holds a distance above a place in the list, and one branch-free
    minimum in `best` tracks both. Signatures past 128 bits add up in `partial`.
    """
    words = queries.shape[1]
    for task in range(len(tasks)):
        start, count = tasks[task, 0], tasks[task, 1] - tasks[task, 0]
        lanes = (count + 63) & ~63
        for i in range(count):
            for w in range(words):
                tile[w * _TILE + i] = queries[rows[start + i], w]
        for base in range(tasks[task, 2], tasks[task, 3], 1 << _PLACE_BITS):
            for i in range(lanes):
                best[i] = 0xFFFFFFFF
            for place in range(min(tasks[task, 3] - base, 1 << _PLACE_BITS)):
                j = uint64(columns[base + place])
                if words == 4:
                    head = _quad(medoids, j, np.int64(0))
                    for i in range(lanes):
                        best[i] = min(
                            best[i],
                            uint32(_differ(tile, np.int64(0), i, head) << _PLACE_BITS | place),
                        )
                elif words == 8:
                    head, tail = _quad(medoids, j, np.int64(0)), _quad(medoids, j, np.int64(4))
                    for i in range(lanes):
                        total = _differ(tile, np.int64(0), i, head) + _differ(
                            tile, np.int64(4), i, tail
                        )
                        best[i] = min(best[i], uint32(total << _PLACE_BITS | place))
                else:
                    for w in range(0, words, 4):
                        quad = _quad(medoids, j, w)
                        for i in range(lanes):
                            partial[i] += _differ(tile, w, i, quad)
                    for i in range(lanes):
                        best[i] = min(best[i], uint32(partial[i] << _PLACE_BITS | place))
                        partial[i] = 0
            for i in range(count):
                row = rows[start + i]
                if best[i] >> _PLACE_BITS < distance[row]:
                    distance[row] = best[i] >> _PLACE_BITS
                    index[row] = columns[base + (best[i] & (1 << _PLACE_BITS) - 1)]


@kernel
def _quad(signatures: np.ndarray, row: int, w: int) -> tuple[int, ...]:
    return (
        signatures[row, w],
        signatures[row, w + 1],
        signatures[row, w + 2],
        signatures[row, w + 3],
    )


@kernel
def _differ(tile: np.ndarray, w: int, lane: int, quad: tuple[int, ...]) -> int:
    """The distance from words w to w + 3 of one query in the tile to four given words."""
    total = 0
    for k in range(4):
        total += popcount(uint32(tile[uint64((w + k) * _TILE + lane)] ^ quad[k]))
    return total


def _transpose_squares(squares: np.ndarray) -> np.ndarray:
    """Transpose in place each 64 x 64 bit matrix `squares[:, k]`, swapping ever smaller corners."""
    for side in (32, 16, 8, 4, 2, 1):
        halves = squares.reshape(-1, 2, side * squares.shape[1])
        upper, lower = halves[:, 0], halves[:, 1]
        swap = ((upper >> side) ^ lower) & ((2**64 - 1) // (2**side + 1))
        lower ^= swap
        upper ^= swap << side
    return squares
