#' Populations to simulate
#'
#' `design()` takes the shares of the four cells, `design_from_accuracy()` the index test's true
#' accuracy, and `paper_designs()` gives the five of Obradović and Ziegler (2024, section 3.3).
#'
#' @param tp,fp,fn,tn The shares where both tests, only the index test, only the reference, and
#'   neither is positive. Whole numbers, such as a pilot study's counts, are turned into shares.
#' @param s The reference's true accuracy, one point, written as in [dilation_test()].
#' @param assumed The accuracy, or set of them, that the analyst assumes. By default the true one.
#' @param dependence A restriction that the analyst imposes, as in [dilation_test()].
#' @param sensitivity,specificity The index test's true accuracy.
#' @param prevalence The share of the population with the condition.
#' @param agreement The dependence between the two tests' errors, given the true status: 0 for independence, 1
#'   for the largest possible agreement, and -1 for the smallest.
#' @return A `dilation_design`, with its `shares` and the `truth` that an infinite sample would
#'   show; or a named list of them.
#' @seealso [rejection_rates()]
#' @examplesIf dilstat_available()
#' pcr <- c(sensitivity = 0.9, specificity = 1)
#' design_from_accuracy(sensitivity = 0.8, specificity = 0.9, prevalence = 0.5, s = pcr)
#' @name designs
NULL

#' @rdname designs
#' @export
design <- function(tp, fp, fn, tn, s, assumed = NULL, dependence = NULL) {
  new_design(list(tp = tp, fp = fp, fn = fn, tn = tn), s, assumed, dependence)
}

#' @rdname designs
#' @export
design_from_accuracy <- function(sensitivity, specificity, prevalence, s, agreement = 0,
                                 assumed = NULL, dependence = NULL) {
  numbers <- list(
    sensitivity = sensitivity, specificity = specificity, prevalence = prevalence,
    agreement = agreement
  )
  new_design(numbers, s, assumed, dependence)
}

#' @rdname designs
#' @export
paper_designs <- function() lapply(call_python("paper_designs"), do.call, what = design)

new_design <- function(numbers, s, assumed, dependence) {
  arguments <- drop_null(c(
    lapply(numbers, unname),
    list(s = read_reference(s), assumed = read_reference(assumed, "assumed"), dependence = dependence)
  ))
  structure(c(do.call(call_python, c("design", arguments)), list(given = arguments)), class = "dilation_design")
}

#' @export
print.dilation_design <- function(x, ...) {
  check_dots(...)
  writeLines(c(x$text, paste("Truth:", x$truth)))
  invisible(x)
}

#' Size, power, coverage and sample size
#'
#' * `rejection_rates()`: the share of studies that reject dilation, which is the size under the
#'   null hypothesis and the power otherwise. `power_curve()` also chooses the sizes.
#' * `sample_size()`: the size of study that reaches a given power.
#' * `coverage()`: the share of studies whose confidence set and intervals hold the true accuracy.
#'
#' @param designs A [design][designs], or a list of them.
#' @param n The sample sizes.
#' @param power The target power.
#' @param method One or more tests, as in [dilation_test()].
#' @param set_method The `method` of [conf_set()].
#' @param alpha The significance level.
#' @param replications How many studies to draw, or `"all"` to sum over all tables with their
#'   probabilities.
#' @param tolerance With `"all"`, the least likely tables are skipped up to this total probability.
#' @param seed A seed for other draws. Without one the result is the same on every run.
#' @param n_jobs The number of workers, or -1 for all cores. It does not change the result.
#' @param progress Whether to show a progress bar. By default, long interactive runs do.
#' @return A data frame with a row for each design, size and method: the `rate`, its Monte Carlo
#'   `std.error`, and a 95% interval from `lower` to `upper`. Rejection rates have a [plot][plots]
#'   method.
#' @examplesIf dilstat_available()
#' designs <- paper_designs()[c(2, 4)]
#' rates <- rejection_rates(designs, n = c(100, 300), method = "bcs", replications = 100)
#' rates[c("design", "n", "truth", "rate")]
#' plot(rates)
#' @export
rejection_rates <- function(designs, n, method = "auto", alpha = 0.05, replications = 1000,
                            tolerance = 1e-6, seed = NULL, n_jobs = NULL, progress = NULL) {
  as_rejection_rates(run_simulation("rejection_rates", environment(), n = unname(n)))
}

#' @rdname rejection_rates
#' @export
power_curve <- function(designs, n = NULL, method = "auto", alpha = 0.05, replications = 1000,
                        tolerance = 1e-6, seed = NULL, n_jobs = NULL, progress = NULL) {
  as_rejection_rates(run_simulation("power_curve", environment(), n = unname(n)))
}

#' @rdname rejection_rates
#' @export
sample_size <- function(designs, power = 0.8, method = "auto", alpha = 0.05, replications = 1000,
                        tolerance = 1e-6, seed = NULL, n_jobs = NULL, progress = NULL) {
  run_simulation("sample_size", environment(), power = power)
}

#' @rdname rejection_rates
#' @export
coverage <- function(designs, n, method = "auto", set_method = "auto", alpha = 0.05,
                     replications = 1000, tolerance = 1e-6, seed = NULL, n_jobs = NULL, progress = NULL) {
  run_simulation("coverage", environment(), n = unname(n), set_method = set_method)
}

as_rejection_rates <- function(frame) new_result_frame(frame, "rejection_rates")

# Runs the Python function `.study`. `.frame` is the environment of one of the functions above, which
# share their arguments.
run_simulation <- function(.study, .frame, ...) {
  designs <- get("designs", .frame)
  if (inherits(designs, "dilation_design")) designs <- list(designs)
  if (!is.list(designs) || !length(designs) || !all(vapply(designs, inherits, NA, "dilation_design"))) {
    raise_error("designs must be a design, or a list of them such as paper_designs().")
  }
  if (is.null(names(designs))) names(designs) <- seq_along(designs)
  rates <- call_python(
    "simulate",
    study = .study, designs = lapply(designs, `[[`, "given"), method = unname(.frame$method),
    alpha = .frame$alpha, replications = .frame$replications, tolerance = .frame$tolerance,
    rng = .frame$seed, n_jobs = .frame$n_jobs, progress = resolve_progress(.frame$progress), ...
  )
  new_result_frame(rates)
}
