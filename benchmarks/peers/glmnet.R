# Times glmnet on the request in a folder. See __init__.py.
suppressMessages(library(glmnet))
folder <- commandArgs(TRUE)[1]
request <- jsonlite::fromJSON(file.path(folder, "request.json"))
X <- matrix(readBin(file.path(folder, "X"), "double", prod(request$shape)), request$shape[1])
y <- request$y

fit <- if (is.null(request$folds)) {
  function() glmnet(X, y, "binomial", lambda = request$lambdas)
} else {
  function() cv.glmnet(X, y, family = "binomial", lambda = request$lambdas, foldid = request$folds + 1)
}
invisible(glmnet(X[, 1:2], y, "binomial")) # loads what R loads lazily
seconds <- c()
while (sum(seconds) < request$budget) {
  started <- Sys.time()
  result <- fit()
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
}
path <- if (is.null(request$folds)) result else result$glmnet.fit
reply <- list(
  seconds = median(seconds), intercept = unname(path$a0), coef = unname(t(as.matrix(path$beta))),
  version = as.character(packageVersion("glmnet"))
)
jsonlite::write_json(reply, file.path(folder, "reply.json"), digits = NA, auto_unbox = TRUE)
