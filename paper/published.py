"""The paper's own figures, from its Tables 2 to 4 and the text beside its Figure 9."""

# By design: p = 100 with few rows and with 1000, then p = 1000 with few rows and with 1000.
IRREPRESENTABLE = {
    "a": (1.236, 0.347, 1.575, 0.426),
    "b": (1.023, 1.004, 1.072, 1.03),
    "c": (0.851, 0.357, 1.113, 0.471),
    "d": (0.75, 0.446, 0.972, 0.486),
}
# Design (f), by sample size.
IRREPRESENTABLE_F = {
    80: 2.144,
    120: 2.155,
    200: 2.025,
    280: 2.092,
    400: 2.129,
    800: 2.112,
    1200: 2.093,
    1600: 2.092,
    2000: 2.082,
}
# Design (f), by sample size: the lasso's and the RVM's "matches", in per cent.
MATCHES = {80: (25, 75), 200: (25, 75), 400: (25, 75), 1200: (50, 100), 2000: (25, 100)}

# By data set and method: MCE, AUC, and the number of features where the paper gives it.
REAL = {
    "saheart": {
        "lasso": ("0.32 ± 0.05", "0.75 ± 0.05", ""),
        "rvm": ("0.30 ± 0.04", "0.77 ± 0.04", ""),
    },
    "abalone19": {
        "lasso": ("0.28 ± 0.12", "0.81 ± 0.12", ""),
        "rvm": ("0.24 ± 0.11", "0.82 ± 0.12", ""),
    },
    "arcene": {
        "lasso": ("0.26 ± 0.06", "0.82 ± 0.06", "16.8"),
        "rvm": ("0.24 ± 0.06", "0.81 ± 0.06", "14.6"),
    },
    "madelon": {
        "lasso": ("0.38 ± 0.01", "0.63 ± 0.01", "26.9"),
        "rvm": ("0.39 ± 0.01", "0.64 ± 0.01", "179.6"),
    },
    "gisette": {
        "lasso": ("0.04 ± 0.00", "0.99 ± 0.00", ""),
        "rvm": ("0.07 ± 0.07", "0.96 ± 0.08", ""),
    },
}
