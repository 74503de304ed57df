"""Array work on several cores. NumPy lets other threads run while it works on a large array."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from uavbench.util.processes import usable_cores

MIN_ROWS = 100_000  # with fewer, the threads mostly wait for each other
MAX_THREADS = 4

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """Give the result for each item, in order. `rows` says how much array work they are together."""
    if rows < MIN_ROWS:
        return list(map(work, items))
    with ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as pool:
        return list(pool.map(work, items))
