"""scikit-learn's logistic regression, in the arguments that each supported version wants."""

from sklearn.linear_model import LogisticRegression


def logistic_regression(alpha, l1_ratio=0.0, **options):
    """Minimises the summed loss plus `alpha` times the penalty."""
    known = LogisticRegression().get_params()
    options |= {"alpha": alpha} if "alpha" in known else {"C": 1 / alpha}  # `alpha` since 1.10
    if known.get("penalty") != "l2":  # since 1.8
        options |= {"l1_ratio": l1_ratio}
    elif l1_ratio:
        options |= {"l1_ratio": l1_ratio, "penalty": "elasticnet"}
    return LogisticRegression(**options)
