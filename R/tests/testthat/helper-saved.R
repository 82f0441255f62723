# Returns the values that Python computes from the saved object `x`. tools/save_examples.R stores the same values.
compute_saved_values <- function(x) {
  get_extent <- function(set) set[c("sensitivity", "specificity", "is.empty")]
  get_cells <- function(table) { # the saved tables predate the prevalence's confidence interval
    frame <- as.data.frame(table)
    `row.names<-`(frame[!startsWith(frame[[1L]], "Prevalence CI"), , drop = FALSE], NULL)
  }
  if (inherits(x, "dilation_table")) return(get_cells(x))
  if (inherits(x, "accuracy_set")) return(set_contains(x, rep(5:10 / 10, 6), rep(5:10 / 10, each = 6)))
  if (inherits(x, "dilation_collection")) {
    return(list(comparison = get_cells(compare_tests(x, digits = 6)), members = lapply(x, compute_saved_values)))
  }
  rows <- c(
    "reference_sensitivity", "dependence", "prevalence", "youden", "statistic", "critical.value", "p.value", "verdict",
    "method", "design.effect"
  )
  values <- list(comparison = get_cells(compare_tests(x, rows = rows, digits = 8)), intervals = confint(x, level = 0.9))
  if (is.na(x$p.value)) return(values)
  drop_classes <- function(frame) {
    structure(frame, rows = NULL, details = NULL, class = setdiff(class(frame), "dilstat_frame"))
  }
  c(values, list(
    breakdown = drop_classes(breakdown(x)), identified = get_extent(identified_set(x)), set = get_extent(conf_set(x)),
    post_test = drop_classes(post_test(x, 0.3)), minimum = test_minimum(x, sensitivity = 0.6)$p.value,
    dilators = get_extent(dilator_set(x)), sweep = sweep_reference(x, sensitivity = 0.97)$p.value
  ))
}

extract_numbers <- function(x) {
  texts <- stats::na.omit(as.character(unlist(x)))
  as.numeric(unlist(regmatches(texts, gregexpr("-?[0-9]+[.]?[0-9]*(e-?[0-9]+)?", texts))))
}

# Rewrites bounds such as [0.878, 0.878], as older versions printed them, to 0.878.
collapse_point_bounds <- function(values) {
  if (is.list(values)) values[] <- lapply(values, collapse_point_bounds)
  if (is.character(values)) gsub("\\[([^],]+), \\1\\]", "\\1", values) else values
}

# Rewrites a saved summary's confidence intervals, which older versions printed in brackets, to parentheses.
parenthesize_intervals <- function(values) {
  if (!is.data.frame(values)) return(values)
  is_interval <- endsWith(names(values), "conf. interval")
  values[is_interval] <- lapply(values[is_interval], chartr, old = "[]", new = "()")
  values
}
