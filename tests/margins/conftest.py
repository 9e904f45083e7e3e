import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    """Columns of every kind. A test adds the outcome that it needs."""
    rng, n = np.random.default_rng(6), 240
    frame = pd.DataFrame(
        {
            "x": rng.uniform(0.5, 10, n),
            "z": rng.normal(size=n),
            "p": rng.lognormal(size=n),
            "d": rng.integers(0, 2, n),
            "k": rng.poisson(2, n),
            "w": rng.integers(1, 4, n),
            "g": rng.choice(list("abc"), n),
            "h": rng.choice(list("uv"), n),
            "o": pd.Categorical(rng.choice(["low", "mid", "high"], n), ["low", "mid", "high"], ordered=True),
            "firm": np.arange(n) // 8,
            "t": np.arange(n),
            "e": rng.normal(size=n),
        }
    )
    return frame.assign(y=np.exp(0.2 * frame.x - 0.02 * frame.x**2 + 0.3 * frame.d + 0.1 * frame.z + 0.2 * frame.e))
