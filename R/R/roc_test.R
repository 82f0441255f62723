#' The AUC and ROC curve of a score, without a gold standard
#'
#' `roc_test()` bounds the area under a score's true ROC curve, and tests whether any threshold is
#' informative. No thresholds need to be chosen, and a tie counts as a half. With several scores it
#' also gives their [differences and ranks][difference].
#'
#' * `roc_bounds()`: a row for each threshold, with the bounds on the curve and its confidence band.
#'   Up to 500 thresholds are tested. Any other threshold gets the more conservative limits of the tested
#'   thresholds on either side.
#' * `best_threshold()`: the tested threshold whose lower bound on Youden's index is highest. Its p-value
#'   and intervals are adjusted for the search over thresholds.
#'
#' @inheritSection paired_test Survey designs
#' @inheritParams paired_test
#' @param x For `roc_test()`, a formula: `score ~ reference`, with `a + b` for several scores and
#'   `| site` for groups. A score is numeric, or an ordered factor. For the other functions, a result of `roc_test()`.
#' @param measure For `best_threshold()`, the measure whose worst case is optimised, such as `"f1"` or
#'   `"mcc"`. By default it is Youden's index. The result gains its bounds and its interval.
#' @param direction A row is positive when `score direction threshold`, so `"<="` is for a score
#'   that is low in cases. It may be named by score, and is never guessed from the data. The
#'   default, `">="`, is what pROC calls `"<"`.
#' @param score One of several scores, bare or in quotes. By default, all.
#' @param level The confidence level. By default it is the fit's.
#' @param pointwise Whether to give intervals for one threshold that was chosen in advance. They are
#'   narrower than the band, which holds at all thresholds together.
#' @param tested_only Whether to give only the tested thresholds, which are enough for a plot.
#' @return `roc_test()` gives a list with [these methods][results], and with `names`, the AUC's
#'   `bounds` and, for one score, the `p.value` and `verdict` on whether any threshold is
#'   informative. That is the p-value in `tidy()` too. Groups give a [collection][collections].
#'   The other two give data frames.
#' @concept gold standard
#' @concept label noise
#' @examplesIf dilstat_available()
#' microscopy <- c(sensitivity = 0.8, specificity = 1)
#' result <- roc_test(sea ~ r, MbitaScores, s = microscopy, cluster = village)
#' result
#' best_threshold(result)[c("threshold", "youden_lower", "p.value")]
#' plot(result)
#' @export
roc_test <- function(x, data = NULL, s = NULL, direction = ">=", subset = NULL, weights = NULL, freq_weights = NULL,
                     cluster = NULL, strata = NULL, verified_by = NULL, positive = NULL, negative = NULL,
                     indeterminate = NULL, missing = "adjust", case_control_prevalence = NULL,
                     alpha = 0.05, conf.level = NULL, formula = NULL, truth = NULL, complete = FALSE) {
  fit_joint_model("roc", environment(), match.call(), parent.frame(), direction = direction)
}

#' @rdname roc_test
#' @export
roc_bounds <- function(x, score = NULL, level = conf.level, pointwise = FALSE, conf.level = NULL, tested_only = FALSE) {
  check_flag(tested_only, "tested_only")
  check_flag(pointwise, "pointwise")
  score <- get_test_name(x, "score")
  map_result_frames(x, "roc_test", "roc_test()", NULL, function(result) {
    call_method(
      result, "curve", score = score, alpha = level_to_alpha(level), pointwise = pointwise, tested_only = tested_only
    )
  })
}

#' @rdname roc_test
#' @export
best_threshold <- function(x, score = NULL, measure = NULL) {
  score <- get_test_name(x, "score")
  map_result_frames(x, "roc_test", "roc_test()", NULL, function(result) {
    find_best <- function(name) call_method(result, "best_threshold", score = name, measure = measure)
    do.call(rbind, lapply(score %||% result$names, find_best))
  })
}
