"""The fixture `waypost_cluster`. pytest finds it wherever this package is installed."""

import contextlib
from collections.abc import Callable, Iterator

import pytest

from .testing import Cluster


@pytest.fixture
def waypost_cluster() -> Iterator[Callable[..., Cluster]]:
    """Starts nodes that end with the test: `waypost_cluster("hq", "shop")`."""
    with contextlib.ExitStack() as clusters:
        yield lambda *names: clusters.enter_context(Cluster(*names))
