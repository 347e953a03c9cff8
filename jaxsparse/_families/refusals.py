"""Why a method does not take a family. Every other combination works."""

from jaxsparse._families.family import Family
from jaxsparse._inputs.spelling import setting

_REASONS = {
    "unidentified": (
        "only a lasso or ridge term settles what the classes' coefficients have in common, so a "
        "penalty that depends on their sizes or their support would depend on an arbitrary choice"
    ),
    "diagonal": (
        "it inverts a Hessian of all the features by way of the rows, which needs a loss whose "
        "rows and classes are apart"
    ),
    "reference": (
        "its search moves each class's coefficients against the others', and an earlier fit does "
        "not record the level that they had in common"
    ),
}


def refusal(family: Family, option: str, reason: str) -> ValueError:
    """The error for an option that this family cannot have."""
    return ValueError(f"{setting('family', family.name)} takes no {option}: {_REASONS[reason]}")
