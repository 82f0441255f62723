#' Tidy frames of sets, tables and further results
#'
#' Every result, set, table and plan has a `tidy()` method, which gives a plain data frame without
#' row names. That of a set has its range in each measure; `as.data.frame()` gives its outline.
#' For [dilation_test()] itself, see [results].
#'
#' @param x What a function of dilstat returned.
#' @param ... Any other argument is an error.
#' @return A data frame.
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' tidy(conf_set(result))
#' tidy(breakdown(result))
#' @name tidiers
NULL

# Adds the class "dilstat_frame" to `frame`. `rows` names the column into which tidy() moves its row names.
new_result_frame <- function(frame, class = NULL, rows = NULL) {
  structure(
    frame, rows = rows, class = unique(c(class, setdiff(class(frame), "data.frame"), "dilstat_frame", "data.frame"))
  )
}

#' @rdname tidiers
#' @method tidy dilstat_frame
#' @export
tidy.dilstat_frame <- function(x, ...) {
  check_dots(...)
  row_labels <- if (!is.null(attr(x, "rows")) && is.character(attr(x, "row.names"))) {
    stats::setNames(list(row.names(x)), attr(x, "rows"))
  }
  list2DF(c(row_labels, .subset(x, seq_along(x))))
}

# A tibble has no row names, so they become a column.
#' @exportS3Method tibble::as_tibble
as_tibble.dilstat_frame <- function(x, ..., rownames = NULL) {
  if (is.null(rownames)) {
    tibble::as_tibble(tidy.dilstat_frame(x), ...)
  } else {
    tibble::as_tibble(as.data.frame(x), ..., rownames = rownames)
  }
}

#' @exportS3Method tibble::as_tibble
as_tibble.dilation_collection <- function(x, ...) tibble::as_tibble(as.data.frame(x), ...)

#' @exportS3Method tibble::as_tibble
as_tibble.dilation_test <- as_tibble.dilation_collection

#' @exportS3Method tibble::as_tibble
as_tibble.dilstat_result <- as_tibble.dilation_collection

#' @rdname tidiers
#' @method tidy accuracy_set
#' @export
tidy.accuracy_set <- function(x, ...) {
  check_dots(...)
  limits <- rbind(get_members(x)$sensitivity, x$specificity)
  data.frame(measure = c("sensitivity", "specificity"), lower = limits[, 1L], upper = limits[, 2L])
}

#' @rdname tidiers
#' @method tidy minimum_test
#' @export
tidy.minimum_test <- function(x, ...) {
  check_dots(...)
  rows <- tidy(new_result_frame(x$limits, rows = "measure"))
  `row.names<-`(cbind(rows[!is.na(rows$required), ], x[c("meets", "reject", "p.value")]), NULL)
}

#' @rdname tidiers
#' @method tidy dilation_table
#' @export
tidy.dilation_table <- function(x, ...) {
  check_dots(...)
  as.data.frame(x)
}

#' @rdname tidiers
#' @method tidy dilation_design
#' @export
tidy.dilation_design <- function(x, ...) {
  check_dots(...)
  data.frame(as.list(x$shares), truth = x$truth)
}

# Methods that modelsummary calls. It tries the packages parameters and performance before broom.

# Without this method, parameters would read a result as a plain htest.
#' @exportS3Method parameters::model_parameters
model_parameters.dilation_test <- function(model, ci = NULL, ...) {
  as_parameters(tidy(model, conf.int = TRUE, conf.level = ci))
}

#' @exportS3Method parameters::model_parameters
model_parameters.dilstat_result <- model_parameters.dilation_test

#' @exportS3Method parameters::model_parameters
model_parameters.dilation_collection <- function(model, ci = NULL, ...) {
  rows <- tidy(model, conf.int = TRUE, conf.level = ci)
  adjusted <- glance(model)[["p.value.adjusted"]]
  if (!is.null(adjusted)) {
    rows$p.value.adjusted <- ifelse(is.na(rows$p.value), NA, rep(adjusted, each = nrow(rows) / length(model)))
  }
  as_parameters(rows)
}

# Terms must be unique, so each is followed by its keys, which are the columns before `term`.
as_parameters <- function(rows) {
  keys <- unname(lapply(rows[seq_len(match("term", names(rows)) - 1L)], as.character))
  data.frame(
    Parameter = if (length(keys)) paste0(rows$term, " (", do.call(paste, c(keys, sep = ", ")), ")") else rows$term,
    Coefficient = rows$estimate, SE = rows$std.error, CI_low = rows$conf.low, CI_high = rows$conf.high,
    p = rows[[if ("p.value.adjusted" %in% names(rows)) "p.value.adjusted" else "p.value"]]
  )
}

# modelsummary hides the columns statistic and p.value, and does not round columns that it does not know.
#' @exportS3Method modelsummary::glance_custom
glance_custom.dilation_test <- function(x, ...) format_test_columns(glance(x))

#' @exportS3Method modelsummary::glance_custom
glance_custom.dilstat_result <- glance_custom.dilation_test

# modelsummary needs one row, where glance() of a collection has one for each result.
#' @exportS3Method performance::model_performance
model_performance.dilation_collection <- function(model, ...) data.frame(n.results = length(model))

#' @exportS3Method modelsummary::glance_custom
glance_custom.dilation_collection <- function(x, ...) {
  frame <- glance(x)
  frame <- frame[setdiff(names(frame), get_members(x)$keys)]
  columns <- c(
    list("Num.Obs." = sprintf("%.0f", nobs(x))), format_test_columns(frame[startsWith(names(frame), "p.value")]),
    frame[intersect(c("verdict", "verdict.adjusted", "alpha", "method", "s"), names(frame))]
  )
  cells <- Map(function(values, name) {
    if (name %in% c("alpha", "method", "s") && length(unique(values)) == 1L) {
      return(stats::setNames(list(values[1L]), name))
    }
    stats::setNames(as.list(values), paste0(name, " (", names(x), ")"))
  }, columns, names(columns))
  # NA removes the total, which modelsummary would take from the first result.
  list2DF(c(list(nobs = NA), do.call(c, unname(cells))))
}

# Returns the test's columns of `frame` as text, under the names that modelsummary shows.
format_test_columns <- function(frame) {
  labels <- c(
    statistic = "test statistic", critical.value = "critical.value", p.value = "p-value",
    p.value.adjusted = "adjusted p-value"
  )
  labels <- labels[names(labels) %in% names(frame)]
  columns <- lapply(names(labels), function(name) {
    values <- frame[[name]]
    replace(ifelse(startsWith(name, "p.value") & values < 0.001, "<0.001", sprintf("%.3f", values)), is.na(values), NA)
  })
  list2DF(stats::setNames(columns, labels), nrow(frame))
}
