"""Store glmnet's objectives for several outcomes: `python -m tests.glmnet.record_outcomes`."""

import json
import subprocess
from pathlib import Path

from benchmarks.peers import RSCRIPT
from tests.problems import SHAPES, make_outcomes

SCRIPT = """
given <- jsonlite::fromJSON(file("stdin"))
X <- given$X
fit <- glmnet::glmnet(
  X, given$Y, family = "mgaussian", nlambda = 12, lambda.min.ratio = 0.01,
  control = list(thresh = 1e-13, fdev = 0, devmax = 1)
)
deviation <- sqrt(colMeans(scale(X, scale = FALSE)^2))
loss <- apply(predict(fit, X), 3, function(own) mean(rowSums((own - given$Y)^2)) / 2)
size <- colSums(sqrt(Reduce("+", lapply(fit$beta, function(b) as.matrix(b)^2))) * deviation)
objective <- unname(loss + fit$lambda * size)
cat(jsonlite::toJSON(list(lambdas = fit$lambda, objective = objective), digits = 10))
"""


def answer(shape):
    X, Y = make_outcomes(shape)
    request = json.dumps({"X": X.tolist(), "Y": Y.tolist()})
    return json.loads(subprocess.check_output([RSCRIPT, "-e", SCRIPT], input=request, text=True))


if __name__ == "__main__":
    answers = {shape: answer(shape) for shape in SHAPES}
    Path(__file__).with_name("outcomes.json").write_text(json.dumps(answers) + "\n")
