import os

import pytest
from hypothesis import HealthCheck, settings

# Saving binaries doubles compile time, and pinned workers of parallel test runs would collide.
os.environ.setdefault("XLK_CACHE_DIR", "off")
os.environ.setdefault("POCL_AFFINITY", "0")

# Nearly every example compiles a kernel, so there are few of them, and always the same.
settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    import numpy as np

    return np.random.default_rng(0)
