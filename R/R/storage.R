#' Save a result as JSON, and open it again
#'
#' `save_result()` writes the file that Python's `result.save()` writes, and `load_result()` opens
#' either. The file holds counts, labels and assumptions, and no rows. Later versions of dilstat open
#' it too. Both functions need Python; for a reader who has only R, use [saveRDS()].
#'
#' A loaded result has no call for [update()][update.dilation_test], and its keys are text, numbers or
#' logical values, where [saveRDS()] keeps factors and dates.
#'
#' @section The R object, format version 4:
#' Members may be added within a version. Removing one, or changing its meaning, makes a new version. Counts are
#' doubles, and an undefined value is `NA`. Besides the members listed in [dilation_test()], its result has:
#'
#' * `data.name` and `meaning`: text;
#' * `record`: the one-row data frame of `as.data.frame()`;
#' * `intervals`, a matrix of `lower` and `upper` by measure, and `summary`, a table of `text`, `format.version`
#'   and `recipe`. Both are `NULL` without `complete = TRUE`;
#' * `format.version`: `4L`. In version 3, the `recipe` of a pooled result or a difference holds its studies or
#'   its parent. Version 2 also has a different `recipe` under a sampling design. Version 1 also lacks
#'   `n.incomplete`, and opens with the test that it was fitted with;
#' * `recipe`: the JSON from which Python rebuilds the result. NaN and infinite values are written as objects
#'   whose member `$float` is `"NaN"`, `"Infinity"` or `"-Infinity"`.
#'
#' Its `table` has rows t = 0, 1 and columns r = 0, 1. Its `call` omits any rows that `do.call()` put there.
#'
#' A collection is a named list of results, which have no `call`. Its attribute `details` holds `frame`, the
#' names of the `keys` columns, `adjust`, `format.version`, `recipe` and `call`; with `complete = TRUE`, also
#' `summary` and `picture`. The results in a collection of over 20 tables never store their own summaries.
#'
#' Results of the other models have the class `dilstat_result`. They hold `method`, `alpha`, `nobs`, `s`,
#' `reason`, `bounds`, `record`, `overview` (the row of `glance()`), `format.version`, `recipe` and the public
#' properties of the Python result; with `complete = TRUE`, also `intervals` and the summary's `text`.
#'
#' @param x Any result or collection, or a sweep from [sweep_reference()].
#' @param path The file.
#' @param complete As in [dilation_test()].
#' @return `save_result()` gives `path`, invisibly, and `load_result()` the result.
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' path <- save_result(result, tempfile(fileext = ".json"))
#' load_result(path)$verdict
#' @export
save_result <- function(x, path) {
  call_python("save", recipe = get_recipe(check_result(x)), path = expand_path(path))
  invisible(path)
}

#' @rdname save_result
#' @export
load_result <- function(path, complete = FALSE) {
  call_python("load", path = expand_path(path), complete = check_flag(complete, "complete"))
}

expand_path <- function(path) path.expand(check_string(path %||% NA, "path"))

format_version <- 4L

# Returns the list of an object's stored members, after checking its format version.
get_members <- function(x) {
  members <- if (inherits(x, c("dilation_collection", "reference_grid", "post_test"))) attr(x, "details") else x
  if (is.null(members) && inherits(x, "post_test")) {
    raise_error("This frame no longer holds its fit. Run post_test() again.")
  }
  if (is.null(members) && inherits(x, "reference_grid")) {
    raise_error("This sweep no longer holds its fit. Run sweep_reference() again.")
  }
  if (!is.list(members) || is.null(members[["format.version"]])) raise_class_error(x, "dilation_test()")
  if (members$format.version > format_version) {
    raise_error(
      "The result has format version ", members$format.version, ", and this dilstat reads up to ",
      format_version, ". Update dilstat."
    )
  }
  members
}

# Returns the JSON from which Python rebuilds `x`; see dilstat/r/recipes.py.
get_recipe <- function(x) {
  recipe <- get_members(x)[["recipe"]]
  if (is.null(recipe)) {
    raise_error("This object does not hold its fit. Make it from the result, in R, and try again.")
  }
  if (inherits(x, "post_test")) { # it holds its fit's recipe, as the user may have removed rows
    pretest <- toString(sprintf("%.17g", unique(x[["pretest"]])))
    return(sprintf('{"source": "same", "as": %s, "steps": [["post_test", {"pretest": [%s]}]]}', recipe, pretest))
  }
  if (!inherits(x, "reference_grid")) return(recipe)
  # A sweep is a data frame, from which the user may have removed rows.
  key_names <- get_members(x)[["key.names"]] %||% c("reference_sensitivity", "reference_specificity")
  parts <- lapply(key_names, function(name) sub("Inf", "Infinity", sprintf("%.17g", x[[name]])))
  keys <- unique(sprintf(if (length(parts) > 1L) "[%s]" else "%s", do.call(paste, c(parts, sep = ", "))))
  sprintf('{"source": "part", "keys": [%s], "whole": %s}', toString(keys), recipe)
}

result_classes <- c("dilation_test", "dilstat_result")

is_collection <- function(x) inherits(x, "dilation_collection")

get_first_result <- function(x) if (is_collection(x)) x[[1L]] else x

# Returns `x` if it is a result, a collection or a sweep.
check_result <- function(x) check_class(x, c(result_classes, "dilation_collection", "reference_grid"))

# Returns `x` if it inherits from one of `classes`. `producer` names the functions that return them.
check_class <- function(x, classes = result_classes, producer = "dilation_test() or another model") {
  if (inherits(x, classes)) return(x)
  if (is_collection(x) && inherits(x[[1L]], classes)) {
    raise_error("This takes one result. Pick it from the collection: x[[", deparse1(names(x)[1L]), "]].")
  }
  raise_class_error(x, producer)
}

raise_class_error <- function(x, producer) {
  raise_error("Expected a result of ", producer, "; got ", describe_class(x), ".")
}
