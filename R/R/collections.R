#' Parts of a collection
#'
#' A collection is a named list of results, one for each classifier, group, study or threshold.
#' `[`, `head()`, `rev()` and `subset()` give a smaller collection, whose p-values stay adjusted
#' over the whole. `[[` and `$` give one result.
#'
#' @param x A collection.
#' @param i Positions, names or a logical vector, as for a list; or one part of a key.
#' @param ... Parts of a key, by name as in `x[site = "north", year = 2012:2013]`, or in order as
#'   in `x[["north", 2012]]`.
#' @param subset A condition on the columns of `as.data.frame(x)`.
#' @param exact,drop Not used.
#' @return A collection, or from `[[` one result. If nothing is selected, an empty list.
#' @examplesIf dilstat_available()
#' studies <- dilation_test(BinaxNOW, s = c(sensitivity = 0.9, specificity = 1))
#' glance(studies[2:3])
#' studies[[study = "symptomatic"]]$verdict
#' names(subset(studies, sensitivity_lower > 0.7))
#' @name collections
NULL

#' @rdname collections
#' @export
`[.dilation_collection` <- function(x, i, ..., drop = FALSE) {
  if (missing(i) && !...length()) return(x)
  if (...length()) return(subset_collection(x, match_keys(x, c(if (!missing(i)) list(i), list(...)))))
  if (is.factor(i)) i <- as.character(i)
  is_key <- is.object(i) || (is.character(i) && !all(i %in% names(x)))
  subset_collection(x, if (is_key) match_key_values(x, i) else stats::setNames(seq_along(x), names(x))[i])
}

#' @rdname collections
#' @export
`[[.dilation_collection` <- function(x, i, ..., exact = TRUE) {
  if (!...length() && !is.object(i)) return(.subset2(x, i, exact = exact))
  indices <- if (...length()) match_keys(x, c(if (!missing(i)) list(i), list(...))) else match_key_values(x, i)
  if (length(indices) != 1L) {
    raise_error(length(indices), " results have that key. Give all of its parts, or use single brackets.")
  }
  .subset2(x, indices)
}

#' @rdname collections
#' @export
subset.dilation_collection <- function(x, subset, ...) {
  check_dots(...)
  frame <- get_collection_details(x)$frame
  term <- resolve_pronouns(substitute(subset), names(frame), parent.frame())
  subset_collection(x, select_rows(evaluate_in_data(term, frame, parent.frame()), length(x)))
}

# Returns the details of collection `x`, after checking that they still have one row for each result.
get_collection_details <- function(x) {
  details <- get_members(x)
  if (length(x) != nrow(details$frame)) {
    raise_error("Results were added to this collection or removed from it. Use as.list() on it first.")
  }
  details
}

get_key_columns <- function(x) get_collection_details(x)$frame[get_members(x)$keys]

# Formats key values for matching. With 15 digits, seq()'s 0.30000000000000004 matches 0.3.
format_key <- function(x) if (is.numeric(x) && !is.object(x)) sprintf("%.15g", x) else trimws(as.character(x))

# Returns the indices of the results whose keys match `parts`, a list of values by key name or position.
match_keys <- function(x, parts) {
  keys <- get_key_columns(x)
  key_names <- names(parts) %||% character(length(parts))
  has_suffix <- paste0(key_names, "_key") %in% names(keys)
  key_names[has_suffix] <- paste0(key_names[has_suffix], "_key")
  key_names[!nzchar(key_names)] <- setdiff(names(keys), key_names)[seq_len(sum(!nzchar(key_names)))]
  if (!all(key_names %in% names(keys))) raise_error("The parts of a key are ", toString(names(keys)), ".")
  which(Reduce(`&`, Map(function(name, values) {
    available <- format_key(keys[[name]])
    absent <- setdiff(format_key(values), available)
    if (length(absent)) {
      raise_error(
        "No result has ", name, " ", toString(absent), ". There are ", toString(unique(available), width = 200L), "."
      )
    }
    available %in% format_key(values)
  }, key_names, parts)))
}

# Returns the indices of the results that have one of `values` in the only key column that contains them all.
match_key_values <- function(x, values) {
  is_match <- vapply(get_key_columns(x), function(available) all(format_key(values) %in% format_key(available)), NA)
  if (!any(is_match)) {
    raise_error(
      "No result is named ", toString(setdiff(format_key(values), names(x))), ". The names are ",
      toString(dQuote(names(x), FALSE), width = 200L), "."
    )
  }
  if (sum(is_match) > 1L) {
    raise_error(
      toString(values), " could be ", paste(names(is_match)[is_match], collapse = " or "), ". Name it, as in x[",
      names(is_match)[is_match][1L], " = ]."
    )
  }
  match_keys(x, stats::setNames(list(values), names(is_match)[is_match]))
}

# Returns the collection of the results at `indices`. Its p-values stay adjusted over all of `x`.
subset_collection <- function(x, indices) {
  details <- get_collection_details(x)
  indices <- unname(indices)
  if (anyNA(indices) || anyDuplicated(indices)) {
    raise_error("Pick each of the collection's ", length(x), " results at most once, and none beyond them.")
  }
  if (!length(indices)) return(list())
  if (identical(indices, seq_along(x))) return(x)
  details$frame <- `row.names<-`(details$frame[indices, , drop = FALSE], NULL)
  details$recipe <- sprintf('{"source": "part", "positions": [%s], "whole": %s}', toString(indices - 1L), get_recipe(x))
  details[c("summary", "text", "picture", "call")] <- NULL
  structure(.subset(x, indices), details = details, class = class(x))
}

# Returns `frame` with its `keys` columns, which Python returns as text or numbers, in the R types of `originals`.
restore_keys <- function(frame, keys, originals) {
  for (key in intersect(keys, names(frame))) {
    is_match <- names(originals) %in% c(key, sub("_key$", "", key))
    # Python renames the column of study names to "study".
    for (original in originals[is_match | (!any(is_match) & key == "study")]) {
      if (is.factor(original)) original <- factor(levels(original), levels(original), ordered = is.ordered(original))
      indices <- match(format_key(frame[[key]]), format_key(original))
      if (anyNA(indices)) next
      frame[[key]] <- original[indices]
      break
    }
  }
  frame
}

# Whether `x` has a type that a round trip through Python would lose.
has_r_only_type <- function(x) is.integer(x) || inherits(x, c("factor", "Date", "POSIXct", "difftime"))

restore_key_types <- function(result, originals) {
  if (!is_collection(result) || !length(originals)) return(result)
  details <- attr(result, "details")
  attr(result, "details")$frame <- restore_keys(details$frame, details$keys, originals)
  result
}

get_typed_keys <- function(x) Filter(has_r_only_type, as.list(get_key_columns(x)))

# Returns `frame` with the keys of collection `x` as its first columns, each repeated for `row_counts`
# rows. For any other `x`, this and drop_keys() return `frame` unchanged.
bind_keys <- function(x, frame, row_counts = nrow(frame) / length(x)) {
  if (!is_collection(x)) return(frame)
  keys <- lapply(get_key_columns(x), rep, times = rep_len(row_counts, length(x)))
  is_duplicate <- names(keys) %in% names(frame)
  names(keys)[is_duplicate] <- paste0(names(keys)[is_duplicate], "_key")
  list2DF(c(keys, frame))
}

# Removes the key columns from a `frame` that Python computed, in which they have lost their R types.
drop_keys <- function(x, frame) if (is_collection(x)) frame[-seq_along(get_key_columns(x))] else frame

# Binds data frames, or lists of columns, by row. A column that only some of them have is NA for the others.
bind_rows <- function(frames) {
  frames <- unname(frames)
  get_column <- function(frame, name) .subset2(frame, name) %||% rep(NA, length(frame[[1L]]))
  names <- stats::setNames(nm = unique(unlist(lapply(frames, names))))
  list2DF(lapply(names, function(name) do.call(c, lapply(frames, get_column, name))))
}

# Returns the frames `get_frame(result)` of a collection bound by row, with the key columns first.
stack_results <- function(results, get_frame) {
  frames <- lapply(results, get_frame)
  bind_keys(results, bind_rows(frames), vapply(frames, nrow, 0L))
}

# Returns `get_frame(x)`, or for a collection the stacked frames of its results. `classes` and
# `producer` are as in check_class(), and `rows` as in new_result_frame().
map_result_frames <- function(x, classes, producer, rows, get_frame) {
  convert_result <- function(result) {
    new_result_frame(as.data.frame(get_frame(check_class(result, classes, producer))), rows = rows)
  }
  if (!inherits(x, "result_collection")) return(convert_result(x))
  new_result_frame(stack_results(x, function(result) tidy(convert_result(result))))
}

#' @rdname collections
#' @export
as.list.dilation_collection <- function(x, ...) {
  check_dots(...)
  .subset(x, seq_along(x))
}
