#' Meta-regression
#'
#' With `covariates`, [pool_studies()] fits a meta-analysis in which three mean logits are linear in study-level
#' covariates: those of the reference's positive rate, the apparent sensitivity and the apparent specificity.
#' The formula is read by
#' Python's formulaic: write `C(x)` for `factor(x)`. The first level in alphabetical order is the baseline.
#'
#' * `coef()`: the coefficients. The member `coefficients` has their standard errors, intervals and p-values.
#' * `test_terms()`: a likelihood-ratio test of each term, on each logit and on both accuracies together.
#' * `predict()`: the typical study at given values, with its bounds, intervals and test.
#'
#' @param x,object A result of [pool_studies()].
#' @param ... For `predict()`, one or more values of each covariate, by name.
#' @param s The reference's accuracy in the predicted study. It is required if the studies' references differ.
#' @return `coef()` gives a named vector, and `test_terms()` a data frame. `predict()` gives a pooled
#'   result or, for several values, a [collection][collections] with each combination of them.
#' @concept meta-analysis
#' @examplesIf dilstat_available()
#' diagnosis <- c(sensitivity = 0.95, specificity = 0.95)
#' pooled <- pool_studies(Harrison2015, s = diagnosis, covariates = ~cutoff)
#' coef(pooled)
#' test_terms(pooled)
#' confint(predict(pooled, cutoff = 3.3))
#' @name meta_regression
#' @export
test_terms <- function(x) new_result_frame(call_method(check_class(x, "pooled_test", "pool_studies()"), "test_terms"))

#' @rdname meta_regression
#' @export
coef.pooled_test <- function(object, ...) {
  rows <- get_members(object)[["coefficients"]]
  if (!NROW(rows)) return(NextMethod())
  check_dots(...)
  stats::setNames(rows$estimate, paste(rows$proportion, rows$term, sep = ":"))
}

#' @rdname meta_regression
#' @exportS3Method stats::predict
predict.pooled_test <- function(object, ..., s = NULL) {
  values <- list(...)
  if (sum(nzchar(names(values))) < length(values) || "newdata" %in% names(values)) {
    raise_error("Give each covariate by name, as in predict(x, year = 2020).")
  }
  do.call(call_method, c(list(object, "predict", s = read_reference(s)), lapply(values, unname)))
}
