"""Tensors of more than 2**31 elements, in both schedules. Needs 5 GiB of device memory.

python stress/huge.py [cpu|gpu]
"""

import os
import subprocess
import sys

import numpy as np

import xlk

ROWS, COLUMNS = 2**15 + 3, 2**16 + 1
SIZE = ROWS * COLUMNS
SPOTS = np.array([0, 5, 2**31 - 1, 2**31, 2**31 + 1, SIZE - 2, SIZE - 1])


def pattern(index):
    """Differs at indices that are 2**31 or 2**32 apart."""
    return (np.asarray(index, np.int64) % 251).astype(np.uint8)


def cases():
    flat = xlk.any_wise("O = gid % 251", out=xlk.empty(SIZE, xlk.uint8))
    grid, rows, columns = flat.reshape(ROWS, COLUMNS), np.arange(ROWS), np.arange(COLUMNS)
    last_row, last_column = pattern(SIZE - COLUMNS + columns), pattern((rows + 1) * COLUMNS - 1)

    yield "op string", flat[2**31 - 99 :], pattern(np.arange(2**31 - 99, SIZE))
    yield "column", grid[:, -1], last_column
    yield "transposed and reversed", grid.T[::-1, -1], last_row[::-1]
    yield "large steps", flat[:: -(2**30)], pattern(np.arange(SIZE - 1, -1, -(2**30)))
    yield "elementwise", (flat + 1)[SPOTS], pattern(SPOTS) + 1
    yield "broadcast", (grid[::-1] ^ grid[-1])[1], pattern(SIZE - 2 * COLUMNS + columns) ^ last_row
    yield "take", flat[xlk.asarray(SPOTS - SIZE)], pattern(SPOTS)
    yield "take rows", grid[[-1, 0]], [last_row, pattern(columns)]
    yield "two indices", grid[divmod(SPOTS, COLUMNS)], pattern(SPOTS)
    yield "sum", flat.sum(), SIZE // 251 * sum(range(251)) + sum(range(SIZE % 251))
    yield "sum of rows", grid.sum(axis=1)[-1], last_row.sum()
    yield "sum of columns", grid.sum(axis=0)[-1], last_column.sum()
    flat[SPOTS[-3:]] = np.array([252, 255, 253], np.uint8)
    yield "scatter and argmax", xlk.argmax(flat), SIZE - 2
    grid[-2:, -9:] += 1
    yield "in place", grid[-1, -9:], [*(last_row[-9:-2] + 1), 0, 254]
    flat[-3:] = np.array([7, 8, 9], np.uint8)
    yield "upload", flat[-4:], [last_row[-4] + 1, 7, 8, 9]


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(max([subprocess.call([sys.executable, __file__, s]) != 0 for s in ("cpu", "gpu")]))
    os.environ["XLK_SCHEDULE"] = sys.argv[1]
    wrong = False
    for name, result, expected in cases():
        right = np.array_equal(result.numpy(), expected)
        print(f"{sys.argv[1]}, {SIZE:,} elements: {name}: {'ok' if right else 'WRONG'}", flush=True)
        wrong |= not right
    sys.exit(wrong)
