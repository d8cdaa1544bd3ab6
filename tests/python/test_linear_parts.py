"""Column sums and blocks of rows, on NumPy arrays."""

import numpy as np
import pytest

from normforge import _linear
from normforge._host import ArrayHost

host = ArrayHost(np)
rows = np.random.default_rng(0).integers(-9, 9, (300, 24)).astype("e")


@pytest.mark.parametrize("given", [rows, rows[:0], rows[::2], np.asfortranarray(rows)])
def test_column_sums(given):
    sums, into = given.sum(0, "f"), np.full(24, 0.5, "f")
    assert np.array_equal(_linear.column_sums(host, given, "float32"), sums)
    _linear.add_column_sums(host, given, into)
    assert np.array_equal(into, sums + 0.5)


@pytest.mark.parametrize("into", [np.ones(24, "e"), np.ones(25, "f"), np.ones(48, "f")[::2]])
def test_bad_accumulator_is_left_alone(into):
    with pytest.raises((TypeError, ValueError), match="'into' must"):
        _linear.add_column_sums(host, rows, into)
    assert (into == 1).all()


def test_row_blocks(monkeypatch):
    monkeypatch.setattr(_linear, "_BLOCK_VALUES", 1)
    blocks = [block for (block,) in _linear.row_blocks(rows)]
    assert list(map(len, blocks)) == [256, 44]
    assert np.array_equal(np.concatenate(blocks), rows)
