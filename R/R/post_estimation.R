#' Post-test probabilities, and the prevalence in a screened population
#'
#' `post_test()` bounds the probability of the condition after a positive or a negative result.
#' `screened_prevalence()` bounds the prevalence in a population, given its rate of positive results. The index
#' test is a dilation when the pre-test probability lies within the bounds after both a
#' positive and a negative result.
#'
#' @param x A result of [dilation_test()]. `post_test()` also takes one of [pool_studies()] or [audit_test()].
#' @param object A result of `post_test()`. Its summary is a [table][compare_tests] of the PPV and NPV.
#' @param digits,index_name,reference_name As in [compare_tests()].
#' @param ... Unused.
#' @param pretest One or more probabilities before the test.
#' @param rate The share of a screened population in which the index test is positive.
#' @param nobs The size of the simple random sample that gave `rate`. Without it `rate` is exact.
#' @param level,conf.level The confidence level. By default it is the fit's.
#' @return A data frame. From `post_test()` it has a row for each pre-test probability and result,
#'   with bounds and confidence limits, and a [plot][plots] method. From `screened_prevalence()`
#'   it has a row for each interval of prevalences (none, one or two), with the confidence limits
#'   that contain it. Confidence limits that contain no bounds have a row whose bounds are `NA`.
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' post_test(result, pretest = 1 / 3)
#' summary(post_test(result, c(0.05, 0.1)))
#' plot(post_test(result, 1:99 / 100))
#' screened_prevalence(result, rate = 0.8, nobs = 500)
#' @export
post_test <- function(x, pretest = 0.5) {
  call_method(check_class(x), "post_test", pretest = unname(pretest))
}

#' @rdname post_test
#' @export
summary.post_test <- function(object, digits = 3, ..., index_name = NULL, reference_name = NULL) {
  check_dots(...)
  call_method(
    object, "summary", digits = digits,
    index_name = check_string(index_name, "index_name"), reference_name = check_string(reference_name, "reference_name")
  )
}

#' @rdname post_test
#' @export
screened_prevalence <- function(x, rate, nobs = NULL, level = conf.level, conf.level = NULL) {
  new_result_frame(call_method(
    check_class(x), "screened_prevalence", rate = unname(rate), nobs = unname(nobs), alpha = level_to_alpha(level)
  ))
}

#' Sensitivity analysis: how the conclusion depends on the reference's accuracy
#'
#' `breakdown()` says how poor the reference must be before the index test is a dilation. Its rows
#' vary the reference's sensitivity, its specificity, and both set equal. `estimate` is the highest
#' value at which the sample is a dilation, and above `limit` the test rejects. A row is `NA` where
#' no such reference makes a dilation. `sweep_reference()` refits over a grid.
#' With an `error_rate` in `s`, that is the only row: the finding holds below `estimate` and `limit`.
#'
#' @param x A result of any model. `breakdown()` also takes a collection, or a
#'   [dilator_set()], for which it holds the other accuracy at 1. For a [test_minimum()], it gives
#'   the lowest accuracies at which the bounds meet the requirements, and at which that is statistically
#'   significant. For two [paired tests][paired_test] or a [difference()], it gives the accuracy of the
#'   reference that is needed to establish their order. For a [score][roc_test], it gives the accuracy needed to
#'   exclude an AUC of 1/2.
#' @param reference For a fit with `s_by`, the value of that column whose reference's accuracy is varied.
#' @param measure,score The measure of a difference, or one of several scores.
#' @param sensitivity,specificity The reference's accuracies to try. One left out stays at its
#'   assumed value.
#' @param error_rate The reference's maximum error rates to try, in place of its sensitivity and specificity.
#' @param odds_ratio Limits on the [odds ratio][odds_ratio_limits] to try. A value of 1 or more
#'   replaces the upper limit, and a smaller one the lower limit.
#' @param progress Whether to show a progress bar. By default, long interactive runs do.
#' @return A data frame. That of `sweep_reference()` has a [plot][plots] method, and
#'   `confint()` and `tidy(measures =)` give any measure's intervals and bounds at each accuracy.
#' @concept gold standard
#' @concept sensitivity analysis
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' breakdown(result)
#' plot(sweep_reference(result, sensitivity = seq(0.85, 0.99, by = 0.01)))
#' @export
breakdown <- function(x, progress = NULL, measure = NULL, score = NULL, reference = NULL) {
  if (!is_collection(x) && !is_dilator_set(x) && !inherits(x, "minimum_test")) check_class(x)
  rows <- call_method(
    x, "breakdown", reference = unname(reference), measure = measure, score = get_test_name(x, "score", environment()),
    progress = if (is_collection(x)) resolve_progress(progress)
  )
  new_result_frame(bind_keys(x, drop_keys(x, rows)), rows = if (!is_collection(x)) "reference")
}

#' @rdname breakdown
#' @export
sweep_reference <- function(x, sensitivity = NULL, specificity = NULL, progress = NULL,
                            reference = NULL, error_rate = NULL,
                            odds_ratio = NULL) {
  call_method(
    check_class(x), "sweep", odds_ratio = unname(odds_ratio), error_rate = unname(error_rate), reference = unname(reference),
    sensitivity = unname(sensitivity), specificity = unname(specificity), progress = resolve_progress(progress)
  )
}

#' @rdname breakdown
#' @param measures,conf.level,conf.int,... As for a [result][results].
#' @method tidy reference_grid
#' @export
tidy.reference_grid <- function(x, conf.int = !is.null(conf.level), conf.level = NULL, ..., measures = NULL) {
  check_dots(...)
  if (!check_flag(conf.int, "conf.int") && is.null(measures)) return(tidy.dilstat_frame(x))
  measures <- select_measures(measures, x)
  tidy_bounds(get_bounds(x, measures), NULL, if (conf.int) get_intervals(x, measures, conf.level))
}

#' Test minimum requirements
#'
#' Whether the index test meets a minimum sensitivity, a minimum specificity or both, wherever in
#' the identified set the truth lies.
#'
#' @param x A result of [dilation_test()], [pool_studies()] or [audit_test()].
#' @param sensitivity,specificity The requirements.
#' @param alpha,conf.level The significance level, or `1 - alpha`. By default it is the fit's.
#' @return A list: `meets` says whether the estimated bounds meet the requirements, `reject`
#'   whether the null hypothesis that they are not met is rejected, with its `p.value`; `limits` has the numbers.
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Mei2020, s = c(sensitivity = 0.9, specificity = 1))
#' test_minimum(result, sensitivity = 0.65, specificity = 0.7)
#' @export
test_minimum <- function(x, sensitivity = NULL, specificity = NULL, alpha = NULL, conf.level = NULL) {
  call_method(
    check_class(x), "test_minimum",
    sensitivity = unname(sensitivity), specificity = unname(specificity),
    alpha = resolve_alpha(alpha, conf.level, !is.null(alpha))
  )
}

#' @export
print.minimum_test <- function(x, ...) {
  check_dots(...)
  if (!is.na(x$p.value)) {
    print_estimates(as.matrix(x$limits[!is.na(x$limits$required), ]), 4L, compared = names(x$limits))
  }
  writeLines(grep("^The |^At ", strsplit(x$text, "\n", fixed = TRUE)[[1L]], value = TRUE))
  invisible(x)
}
