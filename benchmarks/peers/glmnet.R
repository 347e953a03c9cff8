# Times glmnet on the request in a folder. See __init__.py.
suppressMessages(library(glmnet))
folder <- commandArgs(TRUE)[1]
request <- jsonlite::fromJSON(file.path(folder, "request.json"))
entries <- request$entries
X <- if (is.null(entries)) {
  matrix(readBin(file.path(folder, "X"), "double", prod(request$shape)), request$shape[1])
} else {
  Matrix::sparseMatrix(entries[1, ] + 1, entries[2, ] + 1, x = entries[3, ], dims = request$shape)
}
y <- request$y
if (!is.null(request$time)) {
  y <- if (is.null(request$start)) survival::Surv(request$time, y)
  else stratifySurv(survival::Surv(request$start, request$time, y), request$strata)
}

given <- function(value, default) if (is.null(value)) default else value
family <- given(request$family, "binomial")
alpha <- given(request$l1_ratio, 1)
penalty <- given(request$penalty, "lasso")
relax <- penalty == "relaxed"
lambdas <- request$lambdas
folds <- request$folds

# The pilot and the weights of jaxsparse's adaptive lasso.
adaptive <- function(X, y) {
  end <- if (nrow(X) >= 4 * ncol(X)) 1e-4 else 0.01
  pilot <- glmnet(X, y, family, nlambda = 16, lambda.min.ratio = end)
  size <- abs(pilot$beta[, ncol(pilot$beta)])
  factor <- ifelse(size > 0, max(size) / size, 1)
  # glmnet rescales the factors to sum to p, so lambda makes up for it.
  glmnet(
    X, y, family,
    lambda = lambdas * mean(factor), penalty.factor = factor, exclude = which(size == 0)
  )
}

# The relaxed fit evaluates its own call again elsewhere, so the call must hold values, not names.
run <- function(fitter, ...) {
  if (relax) do.call(fitter, list(X, y, family = family, lambda = lambdas, relax = TRUE, ...))
  else if (family == "cox") {
    factor <- 1 - given(request$keep, rep(0, ncol(X)))
    fitter(X, y, family = family, lambda = lambdas, penalty.factor = factor, cox.ties = "efron", ...)
  } else if (isTRUE(request$grouped)) {
    fitter(X, y, family = family, lambda = lambdas, type.multinomial = "grouped", ...)
  } else fitter(X, y, family = family, alpha = alpha, lambda = lambdas, ...)
}

fit <- function() {
  if (penalty == "adaptive") {
    for (fold in unique(folds)) { # each fits its own pilot
      predict(adaptive(X[folds != fold, ], y[folds != fold]), X[folds == fold, ])
    }
    adaptive(X, y)
  } else if (is.null(folds)) {
    path <- run(glmnet)
    if (relax) path$relaxed else path
  } else {
    cv <- run(cv.glmnet, foldid = folds + 1)
    c(cv$glmnet.fit, list(deviance = min(cv$cvm)))
  }
}
lambdas <- head(given(lambdas, 3:1), 3) # a short fit loads what R loads lazily
invisible(suppressWarnings(fit()))
lambdas <- request$lambdas # without any, it takes its default grid
seconds <- c()
while (sum(seconds) < request$budget) {
  started <- Sys.time()
  path <- fit()
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
}
reply <- list(
  seconds = median(seconds), points = length(path$lambda),
  version = as.character(packageVersion("glmnet"))
)
reply$deviance <- path[["deviance"]]
if (is.null(folds) && is.null(entries) && !family %in% c("cox", "multinomial", "mgaussian")) {
  reply$intercept <- I(unname(path$a0))
  reply$coef <- unname(t(as.matrix(path$beta)))
}
jsonlite::write_json(reply, file.path(folder, "reply.json"), digits = NA, auto_unbox = TRUE)
