import numpy as np
import pytest

from evenscore.core.policy.effects import CategoryEffect, EffectTable, StepEffect


@pytest.mark.parametrize("rows", [0, 1, 64, 333])
def test_the_table_gives_the_bits_of_each_effect_in_turn(rows):
    draws = np.random.default_rng(rows)
    effects = [CategoryEffect(1, tuple(draws.normal(size=5)), 0.3)]
    for count in range(12):
        edges = tuple(np.sort(draws.choice(20, count, replace=False)) - 10.0)
        effects.append(StepEffect(0, edges, tuple(draws.normal(size=count + 1)), draws.normal()))
    numbers = draws.choice([*np.arange(-11, 11, 0.5), np.nan, np.inf, -np.inf], rows)
    values = np.array([numbers, draws.choice([-3, -1, 0, 1, 2, 3, 4, np.nan], rows)]).T
    expected = margins = draws.normal(size=rows)
    for effect in effects:
        expected = expected + effect(values[:, effect.column])
    np.testing.assert_array_equal(EffectTable(effects).added(margins, values), expected)


@pytest.mark.parametrize("shape", [(2, 1), (3, 2)])
def test_rows_of_another_shape_are_refused_before_compiled_code_reads_them(shape):
    with pytest.raises(ValueError, match="do not suit"):
        EffectTable([CategoryEffect(1, (0.1,))]).added(np.zeros(2), np.zeros(shape))
