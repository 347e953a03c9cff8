# Reads fits to make as JSON on standard input, and writes glmnet's answers. See record.py.
suppressMessages(library(glmnet))
glmnet.control(epsnr = 1e-14, mxitnr = 1000, fdev = 0, devmax = 1, thresh = 1e-22, maxit = 1e8)

answer <- function(request) {
  names_in_glmnet <- c(
    X = "x", y = "y", l1_ratio = "alpha", sample_weight = "weights", offset = "offset",
    penalty_factor = "penalty.factor", lower = "lower.limits", upper = "upper.limits",
    fit_intercept = "intercept", standardize = "standardize"
  )
  given <- intersect(names(names_in_glmnet), names(request))
  call <- setNames(request[given], names_in_glmnet[given])
  # family = "gaussian" would divide the ridge term by sd(y).
  has_ridge <- !is.null(request$l1_ratio)
  call$family <- if (request$family == "gaussian" && has_ridge) gaussian() else request$family
  fit <- do.call(glmnet, c(call, list(lambda = request$lambdas)))
  result <- list(
    coef = unname(t(as.matrix(fit$beta))), intercept = unname(fit$a0),
    deviance_ratio = fit$dev.ratio, lambda_max = do.call(glmnet, c(call, nlambda = 5))$lambda[1],
    version = as.character(packageVersion("glmnet"))
  )
  if (!is.null(request$folds)) {
    metrics <- c(deviance = "deviance", mce = "class", auc = "auc")
    for (metric in if (request$family == "binomial") names(metrics) else "deviance") {
      cv <- do.call(cv.glmnet, c(call, list(
        lambda = request$lambdas, foldid = request$folds + 1, type.measure = metrics[[metric]]
      )))
      result[[metric]] <- unname(rbind(cv$cvm, cv$cvsd, cv$lambda.min, cv$lambda.1se))
    }
  }
  result
}

requests <- jsonlite::fromJSON(paste(readLines(file("stdin"), warn = FALSE), collapse = ""))
cat(jsonlite::toJSON(lapply(requests, answer), digits = NA, auto_unbox = TRUE))
