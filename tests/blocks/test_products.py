import numpy as np
import pytest

from leastwise.blocks.products import cross, mixed, running_sums


@pytest.mark.parametrize("length", [0, 1, 16, 300, 4096, 9001])
@pytest.mark.parametrize("width", [0, 1, 3, 14, 40])
def test_tiled_products_are_exact_on_integers(width, length):
    left, right = np.random.default_rng(length).integers(-9, 10, (2, width, length))
    weights = np.arange(2 * width).reshape(2, width)
    rows = left.astype(float)
    np.testing.assert_array_equal(cross(rows), left @ left.T)
    np.testing.assert_array_equal(cross(rows, right[:2].astype(float)), left @ right[:2].T)
    np.testing.assert_array_equal(mixed(weights.astype(float), rows), weights @ left)
    np.testing.assert_array_equal(running_sums(rows), np.pad(left.cumsum(axis=1), ((0, 0), (1, 0))))
