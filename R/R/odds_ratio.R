#' Limits on the odds ratio of the two tests
#'
#' A value for the argument `dependence` of [dilation_test()]. Among cases, and among non-cases, the
#' odds ratio of the two tests' results lies between `low` and `high`. `odds_ratio_limits(1, 1)` is
#' independence, and `odds_ratio_limits(0, Inf)` is no restriction.
#'
#' [breakdown()] then has the row `odds_ratio`. [sweep_reference()] varies a limit, and
#' `plot(x, frontier = "sensitivity")` draws the breakdown value against the reference's accuracy.
#'
#' @param low,high The limits, with `0 <= low <= 1 <= high`.
#' @return A string to pass as `dependence`.
#' @examplesIf dilstat_available()
#' pcr <- c(sensitivity = 0.9, specificity = 1)
#' result <- dilation_test(t ~ r, Ai2020, s = pcr, dependence = odds_ratio_limits(1, 10))
#' breakdown(result)
#' plot(result, frontier = "sensitivity")
#' @export
odds_ratio_limits <- function(low, high) {
  is_limit <- function(x) is.numeric(x) && length(x) == 1L && isTRUE(x >= 0)
  if (!is_limit(low) || !is_limit(high) || low > 1 || high < 1) {
    raise_error(
      "low and high must be numbers with 0 <= low <= 1 <= high; got ", deparse1(low), " and ", deparse1(high), "."
    )
  }
  sprintf("OddsRatio(%.15g, %.15g)", low, high)
}
