"""Several hosts, with the extra `admitd[dask]`: Dask places each command, and that host's admitd admits it."""

from admitd.dask.hosts import Hosts
from admitd.dask.order import Result

__all__ = ["Hosts", "Result"]
