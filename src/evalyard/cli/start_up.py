"""Savings on start-up that change the whole process, so they apply only where the process is the command's own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

own_process = False


@contextmanager
def importing() -> Iterator[None]:
    """What imports make lasts, so the collector need not search it for cycles, now or in the middle of calls."""
    if not own_process:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def spare_pandas() -> None:
    """Arrow imports pandas at its first conversion, just to ask whether a value is a Series. Have it find none.

    It then knows neither pandas' values nor nanosecond times, so this is only for work that has none.
    """
    if own_process and "pandas" not in sys.modules:
        import pyarrow as pa

        sys.meta_path.insert(0, finder := _NoPandas())
        pa.array([""])
        sys.meta_path.remove(finder)


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
