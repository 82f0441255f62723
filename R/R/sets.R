#' Sets of accuracies
#'
#' * `identified_set()`: the index test's accuracies that the sample's shares and the assumptions
#'   allow. It takes no account of sampling error.
#' * `conf_set()`: a joint confidence set for sensitivity and specificity. Because it covers two parameters, it
#'   is more conservative than the test, and can reach the line sensitivity + specificity = 1 even when dilation
#'   is rejected. For a dilator set, it gives the reference accuracies that may be dilators.
#' * `dilator_set()`: the accuracies of the *reference* under which the index test is a dilation.
#'   It needs no `s`, so it also takes data.
#'
#' @param x A result of [dilation_test()]. `identified_set()` also takes one of [pool_studies()],
#'   `conf_set()` a dilator set, and
#'   `dilator_set()` one table's data in any form that [dilation_test()] takes.
#' @param level,conf.level The confidence level. By default it is the fit's, or 0.95 without a fit.
#' @param method The test to invert: `"auto"`, `"lr"` or `"rsw"` for a result, and `"auto"`,
#'   `"lr"`, `"exact"`, `"bcs"` or `"rsw"` for a dilator set.
#' @param formula,data,subset,weights,freq_weights,cluster,strata,positive,negative,indeterminate,missing,t,r,layout,verified_by,case_control_prevalence
#'   How to read the data, as in [dilation_test()].
#' @param set A set.
#' @param sensitivity,specificity The accuracies to check for membership in the set.
#' @return A list of class `accuracy_set`, with the ranges `sensitivity` and `specificity`,
#'   `is.empty`, its `area` as a share of the unit square, and its `outline`, which `as.data.frame()`
#'   also gives. A dilator set
#'   also has, and prints, its [breakdown] values. A set has a
#'   [plot][plots] method. `set_contains()` gives a logical vector.
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' identified_set(result)$is.dilation
#' region <- conf_set(result)
#' set_contains(region, sensitivity = 0.9, specificity = c(0.2, 0.5))
#' plot(dilator_set(t ~ r, GermanCredit))
#' @export
conf_set <- function(x, level = conf.level, method = "auto", conf.level = NULL) {
  if (!is_dilator_set(x)) check_class(x)
  call_method(x, "conf_set", alpha = level_to_alpha(level), method = method)
}

#' @rdname conf_set
#' @export
identified_set <- function(x) call_method(check_class(x), "identified_set")

#' @rdname conf_set
#' @export
dilator_set <- function(x, data = NULL, subset = NULL, weights = NULL, freq_weights = NULL,
                        cluster = NULL, strata = NULL, positive = NULL, indeterminate = NULL,
                        missing = "adjust", t = NULL, r = NULL, layout = NULL, negative = NULL,
                        verified_by = NULL, case_control_prevalence = NULL, formula = NULL) {
  if (!base::missing(x) && inherits(x, c(result_classes, "dilation_collection"))) {
    if (nargs() > 1L) raise_error("A result is already counted, so dilator_set() takes it alone.")
    return(call_method(check_class(x), "dilator_set"))
  }
  inputs <- match_leading_arguments(environment(), "x")
  options <- capture_options(environment())
  call_python(
    "dilators",
    data = read_input(inputs$x, inputs$data, options, parent.frame()), labels = options$labels,
    case_control_prevalence = read_prevalence(case_control_prevalence)
  )
}

#' @rdname conf_set
#' @export
set_contains <- function(set, sensitivity, specificity) {
  if (!inherits(set, "accuracy_set")) raise_error("set must be a set, such as conf_set() gives.")
  points <- data.frame(sensitivity, specificity)
  call_python("contains", recipe = get_recipe(set), sensitivity = points[[1L]], specificity = points[[2L]])
}

is_dilator_set <- function(x) inherits(x, "dilator_set") && is.null(x$conf.level)

format_set_title <- function(x) {
  if (!is.null(x$conf.level)) return(paste0(format(100 * x$conf.level), "% confidence set"))
  if (inherits(x, "dilator_set")) "Dilator set" else "Identified set"
}

#' @export
print.accuracy_set <- function(x, digits = 4, ...) {
  check_dots(...)
  subject <- if (inherits(x, "dilator_set")) "reference" else "index test"
  cat(format_set_title(get_members(x)), " of the ", subject, "'s accuracy", if (x$is.empty) ": empty", "\n", sep = "")
  if (x$is.empty) return(invisible(x))
  if (inherits(x, "dilator_set")) {
    print_breakdown(x, digits)
  } else {
    extent <- rbind(sensitivity = x$sensitivity, specificity = x$specificity)
    colnames(extent) <- c("lower", "upper")
    print_estimates(extent, digits)
  }
  if (is.null(x$conf.level)) cat("This excludes sampling error.\n")
  invisible(x)
}

# Prints a dilator set's breakdown values. Its bounding box would mislead, as it includes the perfect reference.
print_breakdown <- function(x, digits) {
  if (is.null(x[["breakdown"]])) { # saved by an earlier version
    return(cat("plot() shows its outline.\n"))
  }
  titles <- c("sensitivity (at specificity 1)", "specificity (at sensitivity 1)", "both, set equal")
  cat("The highest accuracy that gives a dilation:\n")
  print_estimates(matrix(x$breakdown, dimnames = list(titles, "breakdown")), digits, compared = "breakdown")
}

#' @export
as.data.frame.accuracy_set <- function(x, row.names = NULL, optional = FALSE, ...) {
  check_dots(..., .passed = "stringsAsFactors")
  set_row_names(x$outline, row.names)
}
