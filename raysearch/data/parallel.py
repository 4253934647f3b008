"""A threaded `map` with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa


def map_bounded[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`Executor.map(buffersize=)`, which Python 3.12 on GPU hosts lacks."""
    thread_count = min(4, pa.cpu_count())
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
