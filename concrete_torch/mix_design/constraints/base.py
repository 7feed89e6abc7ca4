"""The interface that every constraint on a mix implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from concrete_torch.arrays import Floats, Mask
from concrete_torch.models.ensemble.model import StrengthModel


class ConstraintKind(Enum):
    """The origin of a constraint."""

    SEARCH_SPACE = auto()  # a yield of 1 m³, with every content in its range
    LIMIT = auto()  # from `limits` or an exposure class
    REFERENCE_RANGE = auto()
    PROPERTY_LIMIT = auto()
    PROPERTY_DOMAIN = auto()
    STRENGTH_DOMAIN = auto()


@dataclass(frozen=True)
class MixContents:
    """Mixes with their masses, which suffice for the constraints that run no strength model.

    Attributes:
        mixes: [mixes, inputs], in the model's units.
        masses: [mixes, inputs], in kg/m³.
    """

    mixes: Floats
    masses: Floats


@dataclass(frozen=True)
class CandidateMixes(MixContents):
    """Mixes to evaluate, with the intermediate results that several constraints need.

    Attributes:
        mixes: [mixes, inputs], in the model's units.
        masses: [mixes, inputs], in kg/m³.
        model: The strength model.
    """

    model: StrengthModel

    @cached_property
    def domain_result(self) -> tuple[Floats, Mask]:
        """Each mix's distance from the training data, and whether it is outside the domain."""
        return self.model.compute_domain_distance(self.mixes)

    def select(self, mask: Mask) -> Self:
        """Select some of the mixes.

        Args:
            mask: [mixes], True for each mix to keep.

        Returns:
            The selected mixes.
        """
        return replace(self, mixes=self.mixes[mask], masses=self.masses[mask])


class Constraint(ABC):
    """An inequality g(mix) ≤ 0, scaled so that 0.01 is a violation of about 1%.

    Attributes:
        kind: The origin of the constraint.
        requires_model: Whether evaluating it runs a model. A search evaluates such constraints
            only on the mixes that satisfy all others.
    """

    kind: ClassVar[ConstraintKind]
    requires_model: ClassVar[bool] = False

    @property
    @abstractmethod
    def description(self) -> str:
        """A phrase for messages, such as "cement at least 300 kg/m³"."""

    @abstractmethod
    def compute_violation(self, candidates: CandidateMixes) -> Floats:
        """Evaluate g.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            [mixes], positive where the constraint is violated, and otherwise minus its slack.
        """

    def is_trivially_satisfied(self, candidates: CandidateMixes) -> Mask:
        """Find the mixes for which zero slack does not make the constraint active.

        Args:
            candidates: The mixes to evaluate.

        Returns:
            [mixes], True where the constrained quantity is 0, and so could not be lower anyway.
        """
        return np.zeros(len(candidates.mixes), bool)


def compute_total_violation(
    constraints: Sequence[Constraint], candidates: CandidateMixes
) -> Floats:
    """Sum the violations of several constraints: Σ max(g, 0).

    Args:
        constraints: The constraints to evaluate.
        candidates: The mixes to evaluate.

    Returns:
        [mixes], exactly 0 where every constraint is satisfied.
    """
    total = np.zeros(len(candidates.mixes))
    for constraint in constraints:
        total += np.maximum(constraint.compute_violation(candidates), 0)
    return total
