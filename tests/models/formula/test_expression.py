import pytest

from concrete_torch.models.formula.expression import count_nodes, restore_formula


def test_derived_input_counts_as_one_node():
    ratio = ("derived", "", ("/", ("input", 0), ("input", 1)))
    assert count_nodes(("+", 1.0, ("*", 2.0, ("sqrt", ratio)))) == 6


@pytest.mark.parametrize("stored", [["input", "A1"], ["exec", 1.0], ["+", "two", 1.0], ["is", 0]])
def test_restore_formula_rejects_invalid_nodes(stored):
    with pytest.raises((TypeError, ValueError)):
        restore_formula(stored)
