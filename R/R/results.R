#' Methods for results
#'
#' Every result and [collection][collections] has these methods, [plots], [update()][update.dilation_test],
#' `toLatex()`, [breakdown()], [describe_methods()] and [save_result()].
#'
#' A measure has two estimates, its lower and upper bound, so `tidy()` gives it two rows. Both
#' carry the measure's confidence interval, which covers the truth wherever in the bounds it lies.
#' The test of one table is about Youden's index, whose rows carry `statistic` and `p.value`.
#' `glance()` gives one row for each result. `as.data.frame()` is wider, and has every verdict.
#'
#' For modelsummary, pass `statistic = "conf.int"`. It gives a collection one column, with adjusted
#' p-values; `as.list()` of it gives a column for each result, with unadjusted ones.
#'
#' @section Without Python:
#' `print()`, `tidy()`, `glance()`, `nobs()` and `as.data.frame()` read the stored values, so they work
#' on a saved result without Python. So do `summary()` and confidence intervals, at the fit's level and the
#' default `digits`, if the result was fitted with `complete = TRUE`. Other measures, apparent
#' intervals, and every pair of over 20 tests need Python.
#'
#' @param x,object A result of [dilation_test()], [pool_studies()], [paired_test()], [difference()],
#'   [roc_test()] or [audit_test()], or a collection of them.
#' @param digits Decimals to show.
#' @param measure For paired tests, the measure to rank by.
#' @param sort For several tables, put the highest lower bound on Youden's index first.
#' @param index_name,reference_name What the summary calls the two tests, except for paired tests and scores.
#' @param details For several tables, whether to add the counts and the bounds on sensitivity and
#'   specificity.
#' @param progress Whether to show a progress bar. By default, long interactive runs do.
#' @param parm,measures Measures, by name or position. For one test they are by default `"sensitivity"`,
#'   `"specificity"`, `"youden"`, `"ppv"`, `"npv"`, `"accuracy"`, `"f1"`, `"lr_positive"` and
#'   `"lr_negative"`; the others are `"prevalence"`, `"balanced_accuracy"`, `"mcc"`, `"kappa"` and
#'   `"odds_ratio"`. Paired tests have the first seven by default, and the others but `"prevalence"` on request.
#'   Scores have `"auc"`, and on request `"average_precision"`. `"all"` gives them all. The aliases
#'   `"precision"`, `"recall"`, `"fpr"` and `"fnr"` must be named.
#' @param level,conf.level The confidence level. By default it is the fit's, `1 - alpha`.
#' @param apparent Whether to give the intervals of the apparent values, which treat the reference as a gold
#'   standard. STARD asks for these. They allow for the sampling design, and ignore `s`.
#' @param conf.int Whether to include confidence intervals.
#' @param row.names The rows' names.
#' @param optional Not used.
#' @param ... Any other argument is an error.
#' @return `summary()` gives a [table][compare_tests], with its numbers in `$bounds` and `$tests`.
#'   `confint()` gives a matrix, or a data frame if the rows need more than a measure's name.
#'   `tidy()`, `glance()` and `as.data.frame()` give data frames.
#' @concept STARD
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Mei2020, s = c(sensitivity = 0.9, specificity = 1))
#' confint(result, c("sensitivity", "specificity"))
#' confint(result, c("sensitivity", "specificity"), apparent = TRUE)
#' glance(result)
#' pooled <- pool_studies(Harrison2015, s = c(sensitivity = 0.95, specificity = 0.9))
#' tidy(pooled, conf.int = TRUE, measures = "sensitivity")
#' @name results
#' @aliases model_results
NULL

#' @importFrom generics tidy
#' @export
generics::tidy

#' @importFrom generics glance
#' @export
generics::glance

#' @rdname results
#' @export
print.dilation_test <- function(x, digits = 3, ...) {
  check_dots(...)
  get_members(x)
  cat(
    "\n\t", x$method, "\n\ndata:  ", x$data.name, sprintf(", n = %.0f", x$nobs),
    if (!is.na(x$n.clusters)) sprintf(" in %.0f clusters", x$n.clusters),
    if (isTRUE(x$n.incomplete > 0)) sprintf(", and %.0f with one result", x$n.incomplete),
    if (x$n.dropped) sprintf(" (%.0f dropped)", x$n.dropped), "\n",
    sep = ""
  )
  cat("reference: ", x$record$s, "\n", sep = "")
  if (!is.na(x$record$dependence)) cat("dependence: ", x$record$dependence, "\n", sep = "")
  if (!is.na(x$p.value)) {
    cat(sprintf(
      "statistic = %s, critical value = %s, p-value %s\n",
      format(unname(x$statistic), digits = digits + 2),
      format(x$critical.value, digits = digits + 2),
      if (x$p.value < 1e-6) "< 1e-06" else paste("=", format(x$p.value, digits = digits + 1))
    ))
  }
  cat("verdict: ", x$verdict, "\n\n", sep = "")
  if (!all(is.na(x$bounds))) {
    print_estimates(x$bounds[1:3, ], digits)
    cat("The bounds exclude sampling error; confint() includes it.\n")
  }
  writeLines(c("", strwrap(c(x$meaning, x$reason[!is.na(x$reason)], x$notes), exdent = 2L), ""))
  invisible(x)
}

#' @rdname results
#' @export
print.dilstat_result <- function(x, digits = 3, ...) {
  check_dots(...)
  if (has_summary(x)) {
    print(get_summary(x, digits))
  } else { # a saved result, in a session without Python
    if (!is_collection(x)) cat("\n\t", x$method, "\n\n", sep = "")
    print(glance(x), digits = digits)
    if (!is_collection(x) && !is.null(x[["bounds"]])) print(x$bounds, digits = digits)
    writeLines("The full summary needs Python, or a fit with complete = TRUE.")
  }
  invisible(x)
}

#' @export
print.dilation_collection <- print.dilstat_result

# Whether `x` stores its summary, or Python can compute it.
has_summary <- function(x) {
  !is.null(get_members(x)[["summary"]] %||% get_members(x)[["text"]]) || dilstat_available()
}

# Returns the summary table: the stored one unless `digits` or an option in `...` is set.
get_summary <- function(x, digits = 3, ...) {
  members <- get_members(x)
  is_default <- isTRUE(digits == 3) && !length(drop_null(list(...)))
  if (is_default && !is.null(members[["summary"]])) return(members$summary)
  if (!is_default || is.null(members[["text"]])) return(call_method(x, "summary", digits = digits, ...))
  recipe <- sprintf('{"source": "same", "steps": [["summary", {}]], "as": %s}', members[["recipe"]])
  table <- list(text = members$text, format.version = members$format.version, recipe = if (length(recipe)) recipe)
  structure(table, class = "dilation_table")
}

#' @rdname results
#' @export
summary.dilstat_result <- function(object, digits = 3, ..., measure = NULL, measures = NULL, index_name = NULL,
                                   reference_name = NULL) {
  check_dots(...)
  table <- get_summary(
    object, digits, measure = check_string(measure, "measure"), index_name = check_string(index_name, "index_name"),
    reference_name = check_string(reference_name, "reference_name"), measures = unname(measures)
  )
  bounds <- bind_intervals(object) %||% if (is_collection(object)) bind_keys(object, get_bounds(object))
  table[c("bounds", "tests")] <- list(bounds, glance(object))
  table
}

#' @export
summary.dilation_test <- summary.dilstat_result

#' @export
summary.result_collection <- summary.dilstat_result

#' @rdname results
#' @export
summary.dilation_collection <- function(object, digits = 3, sort = FALSE, details = TRUE, ..., index_name = NULL,
                                        reference_name = NULL) {
  check_dots(...)
  table <- get_summary(
    object, digits, index_name = index_name, reference_name = reference_name,
    sort = if (check_flag(sort, "sort")) TRUE, details = if (!check_flag(details, "details")) FALSE
  )
  table[c("bounds", "tests")] <- list(bind_keys(object, get_bounds(object)), glance(object))
  table
}

#' @export
summary.reference_grid <- function(object, digits = 3, ..., measure = NULL) {
  check_dots(...)
  get_summary(object, digits, measure = check_string(measure, "measure"))
}

# Returns the stored bounds of a result or collection beside their confidence limits, or NULL if none are stored.
bind_intervals <- function(x) {
  if (is.null(get_first_result(x)[["bounds"]])) return(NULL)
  intervals <- get_intervals(x, NULL, NULL)
  bind_keys(x, cbind(get_bounds(x), conf.low = intervals[, "lower"], conf.high = intervals[, "upper"]))
}

#' @rdname results
#' @importFrom stats nobs
#' @export
nobs.dilstat_result <- function(object, ...) {
  check_dots(..., .passed = "use.fallback")
  if (is_collection(object)) vapply(object, nobs, 0) else get_members(object)$nobs
}

#' @export
nobs.dilation_test <- nobs.dilstat_result

#' @export
nobs.dilation_collection <- nobs.dilstat_result

#' @rdname results
#' @export
as.data.frame.dilstat_result <- function(x, row.names = NULL, optional = FALSE, ...) {
  check_dots(..., .passed = "stringsAsFactors")
  frame <- if (inherits(x, "result_collection")) {
    stack_results(x, as.data.frame)
  } else {
    get_members(x)[[if (is_collection(x)) "frame" else "record"]] %||% call_method(x, "to_frame")
  }
  set_row_names(frame, row.names)
}

#' @export
as.data.frame.dilation_test <- as.data.frame.dilstat_result

#' @export
as.data.frame.dilation_collection <- as.data.frame.dilstat_result

set_row_names <- function(frame, names) if (is.null(names)) frame else `row.names<-`(frame, names)

glance_columns <- c(
  "statistic", "critical.value", "p.value", "p.value.adjusted", "alpha", "method", "verdict",
  "verdict.adjusted", "s", "nobs"
)

#' @rdname results
#' @method glance dilstat_result
#' @export
glance.dilstat_result <- function(x, ...) {
  check_dots(..., .passed = "gof_map") # from modelsummary
  get_members(x)[[if (is_collection(x)) "frame" else "overview"]]
}

#' @method glance result_collection
#' @export
glance.result_collection <- glance.dilstat_result

#' @method glance dilation_test
#' @export
glance.dilation_test <- function(x, ...) {
  check_dots(..., .passed = "gof_map")
  frame <- as.data.frame(x)
  frame[union(get_members(x)[["keys"]], intersect(glance_columns, names(frame)))]
}

#' @method glance dilation_collection
#' @export
glance.dilation_collection <- glance.dilation_test

#' @export
coef.dilstat_result <- function(object, ...) {
  raise_error("Accuracy is only bounded here, so there are no point estimates. Use tidy(), or summary(x)$bounds.")
}

#' @export
coef.result_collection <- coef.dilstat_result

#' A methods paragraph for a paper or a STARD report
#'
#' Returns text that states the assumptions, the sampling design, the test and the intervals of this fit, with
#' references.
#'
#' @param x Any result or collection, or a sweep from [sweep_reference()].
#' @return One string.
#' @concept STARD
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' writeLines(strwrap(describe_methods(result)))
#' @export
describe_methods <- function(x) call_method(check_result(x), "describe_methods")

# Printing must work without Python, so this follows format_endpoints() of dilstat/report/numbers.py.

equality_tolerance <- 1e-8 # estimates closer than this are equal within the solvers' error

# Returns the number of decimals, at least `digits`, that distinguishes each of `values` from 0 and 1.
count_decimals <- function(values, digits) {
  distances <- round(pmin(values, 1 - values), 12L)
  distances <- distances[which(distances > equality_tolerance & distances < 10^-digits)]
  max(digits, (digits > 2L) - floor(log10(distances)))
}

# Prints a numeric matrix. Each row gets enough decimals to distinguish its values in `compared`.
print_estimates <- function(estimates, digits, compared = c("lower", "upper")) {
  format_row <- function(values) {
    limits <- sort(values[compared])
    differs <- diff(limits) > equality_tolerance
    decimals <- count_decimals(values, digits)
    while (decimals < 12L && any(differs & diff(round(limits, decimals)) == 0, na.rm = TRUE)) decimals <- decimals + 1L
    sprintf("%.*f", as.integer(decimals), round(values, decimals) + 0) # + 0 turns -0 into 0
  }
  cells <- matrix(apply(estimates, 1L, format_row), nrow(estimates), byrow = TRUE, dimnames = dimnames(estimates))
  print(cells, quote = FALSE, right = TRUE)
}
