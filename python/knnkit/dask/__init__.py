"""Search over rows that are spread across the workers of a Dask cluster."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('knnkit.dask needs Dask: pip install "dask[array,distributed]"') from error

from .index import ShardedIndex

__all__ = ["ShardedIndex"]
