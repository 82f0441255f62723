# Bounds and confidence intervals of any result or collection, from its stored values or from Python.

#' @rdname results
#' @importFrom stats confint
#' @export
confint.dilstat_result <- function(object, parm, level = conf.level, ..., conf.level = NULL, apparent = FALSE,
                                   progress = NULL) {
  check_dots(...)
  measures <- if (!missing(parm)) select_measures(parm, object)
  bind_keys(object, get_intervals(object, measures, level, check_flag(apparent, "apparent"), progress))
}

#' @export
confint.dilation_test <- confint.dilstat_result

#' @export
confint.dilation_collection <- confint.dilstat_result

#' @export
confint.reference_grid <- confint.dilstat_result

#' @rdname results
#' @method tidy dilstat_result
#' @export
tidy.dilstat_result <- function(x, conf.int = !is.null(conf.level), conf.level = NULL, ..., measures = NULL,
                                progress = NULL) {
  check_dots(...)
  measures <- select_measures(measures, x)
  bounds <- as_measure_frame(get_bounds(x, measures))
  intervals <- if (check_flag(conf.int, "conf.int")) {
    as_measure_frame(get_intervals(x, measures, conf.level, progress = progress))
  }
  tests <- if (is_collection(x)) {
    rows <- bounds[seq_len(nrow(bounds) / length(x)), ] # every result has the same rows
    bind_rows(lapply(x, match_tests, rows))
  } else {
    match_tests(x, bounds)
  }
  bind_keys(x, tidy_bounds(bounds, tests, intervals))
}

#' @method tidy dilation_test
#' @export
tidy.dilation_test <- tidy.dilstat_result

#' @method tidy dilation_collection
#' @export
tidy.dilation_collection <- tidy.dilstat_result

# Returns the measure names that `parm` gives by name or position, or NULL for the defaults.
select_measures <- function(parm, x) {
  if (is.null(parm)) return(NULL)
  get_defaults <- function() unique(as_measure_frame(get_bounds(get_first_result(x)))$measure)
  measures <- if (is.numeric(parm)) get_defaults()[parm] else tolower(trimws(parm))
  if (!length(measures) || anyNA(measures)) {
    raise_error("The measures are ", toString(get_defaults()), "; got ", deparse1(parm), ".")
  }
  unique(measures)
}

# These two return a matrix by measure, or a data frame if the rows need more labels. A collection's
# frame has the rows of each result in turn, without their keys.
get_bounds <- function(x, measures = NULL) {
  get_stored_rows(x, "bounds", measures) %||% drop_keys(x, call_method(x, "bounds", measures = measures))
}

get_intervals <- function(x, measures, level, apparent = FALSE, progress = NULL) {
  alpha <- level_to_alpha(level)
  is_default <- !apparent && (is.null(alpha) || isTRUE(abs(alpha - get_first_result(x)[["alpha"]][1L]) <= 1e-11))
  stored <- if (is_default) get_stored_rows(x, "intervals", measures)
  stored %||% drop_keys(x, call_method(
    x, "conf_int", alpha = alpha, measures = measures, apparent = apparent, progress = resolve_progress(progress)
  ))
}

# Returns the rows of `measures` in the stored `member`, or NULL if Python must compute them.
get_stored_rows <- function(x, member, measures) {
  rows <- get_members(get_first_result(x))[[member]]
  if (is.null(rows)) return(NULL)
  if (!is.null(measures) && !(inherits(get_first_result(x), "dilation_test") && all(measures %in% rownames(rows)))) {
    return(NULL)
  }
  get_rows <- function(result) if (is.null(measures)) result[[member]] else result[[member]][measures, , drop = FALSE]
  if (!is_collection(x)) return(get_rows(x))
  as_measure_frame(if (is.matrix(rows)) do.call(rbind, lapply(x, get_rows)) else bind_rows(lapply(x, get_rows)))
}

# Converts a matrix by measure to a data frame with the column `measure`. A data frame is unchanged.
as_measure_frame <- function(rows) {
  if (!is.matrix(rows)) return(rows)
  columns <- lapply(stats::setNames(nm = colnames(rows)), function(name) unname(rows[, name]))
  list2DF(c(list(measure = rownames(rows)), columns))
}

# Returns the test columns of one result, with a value for each row of `bounds`. A result either has
# a p-value in each row of its frame, or one test, which is about Youden's index or its first measure.
match_tests <- function(result, bounds) {
  labels <- setdiff(names(bounds), c("lower", "upper", "apparent"))
  record <- result[["record"]] %||% as.data.frame(result)
  if (inherits(result, "group_difference") && !all(bounds$measure %in% record$measure)) {
    record <- call_method(result, "to_frame", measures = bounds$measure)
  }
  if (all(c(labels, "p.value") %in% names(record))) {
    get_row_keys <- function(rows) do.call(paste, c(rows[labels], sep = "\r"))
    indices <- match(get_row_keys(bounds), get_row_keys(record))
    return(lapply(record[intersect(c("p.value", "p.value.adjusted"), names(record))], `[`, indices))
  }
  measures <- rownames(result$bounds)
  tested_measure <- if (inherits(result, "multiclass_test")) "balanced_accuracy" else "youden"
  is_tested <- bounds$measure == if (tested_measure %in% measures) tested_measure else measures[1L]
  test <- drop_null(list(statistic = result[["statistic"]], p.value = result[["p.value"]]))
  lapply(test, function(value) ifelse(is_tested, unname(value), NA_real_))
}

# Returns two rows, lower and upper, for each row of `bounds`. `tests` and `intervals` have the same rows as `bounds`.
tidy_bounds <- function(bounds, tests, intervals) {
  repeat_rows <- function(columns) lapply(columns, rep, each = 2L)
  list2DF(c(
    repeat_rows(.subset(bounds, setdiff(names(bounds), c("measure", "lower", "upper", "apparent")))),
    list(
      term = paste0(rep(bounds$measure, each = 2L), c("_lower", "_upper")),
      estimate = as.vector(rbind(bounds$lower, bounds$upper)),
      std.error = rep(NA_real_, 2L * nrow(bounds))
    ),
    repeat_rows(
      c(
        tests, drop_null(list(conf.low = intervals$lower, conf.high = intervals$upper)),
        .subset(bounds, c("measure", "apparent"))
      )
    )
  ))
}
