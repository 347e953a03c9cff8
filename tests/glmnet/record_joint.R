# Reads iris and digits as JSON on standard input, and writes R's answers. See record_joint.py.
suppressMessages({library(glmnet); library(survival)})
glmnet.control(fdev = 0, devmax = 1, thresh = 1e-14, maxit = 1e7)
given <- jsonlite::fromJSON(paste(readLines(file("stdin"), warn = FALSE), collapse = ""))
answers <- list()

for (name in names(given)) for (kind in c("ungrouped", "grouped")) {
  X <- given[[name]]$X
  glmnet.control(thresh = if (name == "digits") 1e-9 else 1e-14) # or it would take hours
  call <- list(X, given[[name]]$y, family = "multinomial", type.multinomial = kind)
  fit <- do.call(glmnet, c(call, nlambda = 12, lambda.min.ratio = 0.01))
  own <- list(
    lambdas = fit$lambda, intercept = unname(t(fit$a0)), deviance_ratio = fit$dev.ratio,
    coef = aperm(simplify2array(lapply(unname(fit$beta), function(b) unname(as.matrix(b)))), c(2, 3, 1))
  )
  if (name == "iris") for (metric in c("deviance", "class", "mse")) {
    folds <- seq_len(nrow(X)) %% 5 + 1
    cv <- do.call(cv.glmnet, c(call, list(lambda = fit$lambda, foldid = folds, type.measure = metric)))
    own[[metric]] <- unname(rbind(cv$cvm, cv$cvsd))
  }
  answers[[paste(name, kind, sep = "-")]] <- own
}

glmnet.control(thresh = 1e-14)
columns <- function(formula, frame) unname(model.matrix(formula, frame)[, -1])
sets <- list(
  veteran = with(veteran, list(
    X = columns(~ trt + karno + diagtime + age + prior + celltype, veteran), time = time, event = status
  )),
  heart = with(heart, list(
    X = columns(~ age + year + transplant, heart), time = stop, event = event, start = start,
    strata = surgery
  ))
)
for (name in names(sets)) for (ties in c("efron", "breslow")) {
  own <- sets[[name]]
  X <- own$X
  own$weight <- w <- 1 + seq_len(nrow(X)) %% 3 / 2
  layer <- if (is.null(own$strata)) rep(0, nrow(X)) else own$strata
  outcome <- if (is.null(own$start)) Surv(own$time, own$event) else Surv(own$start, own$time, own$event)
  y <- if (is.null(own$strata)) outcome else stratifySurv(outcome, layer)
  call <- list(X, y, family = "cox", cox.ties = ties, weights = w)
  fit <- do.call(glmnet, c(call, nlambda = 12, lambda.min.ratio = 0.01))
  cv <- do.call(cv.glmnet, c(call, list(lambda = fit$lambda, foldid = seq_len(nrow(X)) %% 5 + 1)))
  full <- coxph(outcome ~ X + strata(layer), weights = w, ties = ties, robust = FALSE)
  curve <- basehaz(full, centered = FALSE)
  answers[[paste(name, ties, sep = "-")]] <- c(own, list(
    lambdas = fit$lambda, coef = unname(t(as.matrix(fit$beta))), deviance_ratio = fit$dev.ratio,
    deviance = cv$cvm, unpenalised = unname(coef(full)), hazard = curve$hazard,
    hazard_time = curve$time, hazard_stratum = if (is.null(curve$strata)) 0 * curve$time else as.integer(curve$strata) - 1,
    concordance = unname(concordance(full)$concordance)
  ))
}
cat(jsonlite::toJSON(answers, digits = NA, auto_unbox = TRUE))
