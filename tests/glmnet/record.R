# Reads fits to make as JSON on standard input, and writes glmnet's answers. See record.py.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, thresh = 1e-22, maxit = 1e8)

answer <- function(request) {
  names_in_glmnet <- c(
    X = "x", y = "y", l1_ratio = "alpha", sample_weight = "weights", offset = "offset",
    penalty_factor = "penalty.factor", lower = "lower.limits", upper = "upper.limits",
    fit_intercept = "intercept", standardize = "standardize"
  )
  given <- intersect(names(names_in_glmnet), names(request))
  call <- setNames(request[given], names_in_glmnet[given])
  call$family <- request$family
  lambdas <- request$lambdas
  if (request$family == "gaussian" && !is.null(call$alpha)) {
    # glmnet divides this family's ridge term by sd(y), so ask for that much more of it.
    weights <- if (is.null(call$weights)) rep(1, length(call$y)) else call$weights
    outcome <- call$y - if (is.null(call$offset)) 0 else call$offset
    spread <- sqrt(cov.wt(cbind(outcome), weights, method = "ML")$cov[1])
    total <- call$alpha + (1 - call$alpha) * spread
    call$alpha <- call$alpha / total
    lambdas <- lambdas * total
  }
  fit <- do.call(glmnet, c(call, list(lambda = lambdas)))
  result <- list(
    coef = unname(t(as.matrix(fit$beta))), intercept = unname(fit$a0),
    deviance_ratio = fit$dev.ratio, lambda_max = do.call(glmnet, c(call, nlambda = 5))$lambda[1],
    version = as.character(packageVersion("glmnet"))
  )
  if (!is.null(request$relax)) {
    relaxed <- do.call(glmnet, c(call, list(lambda = lambdas, relax = TRUE)))
    result$relaxed <- unname(t(as.matrix(coef(relaxed, s = lambdas, gamma = 0.25))))
    if (!is.null(request$folds)) {
      cv <- do.call(cv.glmnet, c(call, list(
        lambda = lambdas, foldid = request$folds + 1, relax = TRUE
      )))
      result$relaxed_choice <- c(cv$relaxed$lambda.min, cv$relaxed$gamma.min)
      result$relaxed_1se <- c(cv$relaxed$lambda.1se, cv$relaxed$gamma.1se)
      result$relaxed_1se_coef <- as.vector(coef(cv, s = "lambda.1se", gamma = "gamma.1se"))
      result$relaxed_curves <- unname(t(sapply(cv$relaxed$statlist, function(s) s$cvm)))
    }
  }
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
