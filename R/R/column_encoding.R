# Encodes one column as codes and levels, or as numbers. NA becomes code 0, and is never sent to Python.

# Returns a haven column as a plain vector with its value labels, and NA for its missing-value codes.
recode_missing <- function(x) {
  if (inherits(x, "integer64")) return(convert_integer64(x))
  if (!inherits(x, "haven_labelled")) return(x)
  values <- as.vector(unclass(x))
  is_missing <- values %in% attr(x, "na_values")
  missing_range <- attr(x, "na_range")
  if (!is.null(missing_range)) is_missing <- is_missing | (values >= missing_range[1L] & values <= missing_range[2L])
  values[which(is_missing)] <- NA
  structure(values, labels = attr(x, "labels", exact = TRUE))
}

# bit64's arithmetic truncates the other operand, and base R misreads its bits. Identifiers that a
# double cannot hold exactly become text.
convert_integer64 <- function(x) {
  if (!requireNamespace("bit64", quietly = TRUE)) raise_error("Install the bit64 package to read integer64 values.")
  numbers <- suppressWarnings(as.double(x))
  values <- if (any(abs(numbers) >= 2^53, na.rm = TRUE)) as.character(x) else numbers
  attributes(values) <- attributes(x)[intersect(c("names", "dim", "dimnames"), names(attributes(x)))]
  values
}

# Converts a list column with at most one value in each row, as from JSON, to a vector. An empty cell becomes NA.
flatten_list_column <- function(x, name) {
  if (!is.list(x) || is_deferred(x) || is.data.frame(x) || inherits(x, "POSIXlt")) return(x)
  cells <- unname(as.list(unclass(x)))
  is_scalar <- lengths(cells) == 1L & vapply(cells, is.atomic, NA)
  if (any(is_nested <- !is_scalar & lengths(cells) > 0L)) {
    raise_error(
      sQuote(name, FALSE), " must hold one plain value a row; it is a list, whose row ", which(is_nested)[1L],
      " holds ", describe_class(cells[is_nested][[1L]]), " of length ", lengths(cells)[is_nested][1L], "."
    )
  }
  values <- lapply(cells[is_scalar], function(cell) if (is.factor(cell)) as.character(cell) else recode_missing(cell))
  if (!length(values)) return(rep(NA, length(cells)))
  do.call(c, values)[match(seq_along(cells), which(is_scalar))]
}

# Returns `x` as a list of `kind`, distinct `levels`, and `codes` that index them from 1, with 0 for NA.
encode_column <- function(x, name = "") {
  if (is_deferred(x)) return(encode_term(x, name))
  if (inherits(x, "AsIs")) oldClass(x) <- setdiff(oldClass(x), "AsIs")
  if (is.factor(x)) {
    column <- merge_levels(new_encoded_column("factor", as.integer(x), levels(x)), levels(x))
    return(c(column, ordered = is.ordered(x)))
  }
  if (is.logical(x)) return(new_encoded_column("logical", as.integer(x) + 1L, c(FALSE, TRUE)))
  if (is.object(x) || !(is.numeric(x) || is.character(x))) x <- as.character(x)
  labels <- attr(x, "labels", exact = TRUE)
  # The first rows usually contain every level, which avoids hashing the whole column.
  levels <- unique(as.vector(x[seq_len(min(length(x), 1000L))]))
  codes <- match(x, levels)
  if (anyNA(codes)) {
    unmatched <- which(is.na(codes))
    levels <- c(levels, unique(as.vector(x[unmatched])))
    codes[unmatched] <- match(x[unmatched], levels)
  }
  column <- new_encoded_column(if (is.character(x)) "text" else "number", codes, levels)
  level_names <- names(labels)[match(levels, labels, incomparables = c(NA, NaN))]
  if (all(is.na(level_names))) return(merge_levels(column, levels))
  column$kind <- "factor"
  unlabelled <- is.na(level_names) & !is.na(levels)
  level_names[unlabelled] <- format(
    levels[unlabelled], scientific = FALSE, trim = TRUE, digits = 15L, drop0trailing = TRUE
  )
  column <- merge_levels(column, level_names, unique(level_names[order(levels)]))
  c(column, list(stored = levels[match(column$levels, as_utf8(level_names))]))
}

# Returns a grouping variable's encoded `column` and, if Python would lose their type, its distinct `values`.
# Dates are sent as a factor, which preserves their order.
encode_key <- function(x, name) {
  if (is_deferred(x) || has_value_labels(x) || !has_r_only_type(x)) return(list(column = encode_column(x, name)))
  if (is.factor(x)) return(list(column = encode_column(x, name), values = x[0L]))
  values <- sort(x[!duplicated(unclass(x))])
  if (is.object(x)) {
    x <- structure(match(unclass(x), unclass(values)), levels = as.character(values), class = "factor")
  }
  list(column = encode_column(x, name), values = values)
}

new_encoded_column <- function(kind, codes, levels) {
  if (anyNA(codes)) codes[is.na(codes)] <- 0L
  list(kind = kind, codes = codes, levels = levels)
}

# Renames the levels of an encoded column to `level_names`, merging duplicates and recoding NA to 0.
merge_levels <- function(column, level_names, levels = level_names) {
  column$levels <- levels[!is.na(levels)]
  if (!identical(level_names, column$levels)) {
    column$codes <- c(0L, match(level_names, column$levels, 0L))[column$codes + 1L]
  }
  if (is.character(level_names)) column$levels <- as_utf8(column$levels)
  column
}

# Returns the numeric weights in the named one-element list `column`. Python raises the error for an invalid one.
read_weights <- function(column, is_frequency) {
  if (is.null(column)) return(NULL)
  values <- column[[1L]]
  if (!is.numeric(values) && !is.logical(values)) values <- trimws(as.character(values))
  weights <- suppressWarnings(as.numeric(values))
  is_unparsed <- if (is.character(values)) is.na(weights) & !is.na(values) & nzchar(values) else FALSE
  invalid_indices <- which(
    is_unparsed | weights < 0 | is.infinite(weights) | (is_frequency & weights != floor(weights))
  )
  if (length(invalid_indices)) {
    call_python(
      "check_weight", value = unname(values[invalid_indices[1L]]), name = names(column), is_frequency = is_frequency
    )
  }
  # The scale of sampling weights is arbitrary. Rescale extreme ones, whose squares would overflow or underflow.
  largest <- max(weights, 0, na.rm = TRUE)
  if (!is_frequency && largest > 0 && abs(log10(largest)) > 30) weights / largest else weights
}

# Encodes a test's labels. Python checks the number of levels first, so that a score is rejected before it is sent.
encode_test <- function(x, name, is_reference = FALSE) {
  column <- encode_column(x, name)
  if (!is_deferred(x) && length(column$levels) > 100L) {
    call_python("check_distinct", count = sum(tabulate(column$codes) > 0L), name = name, is_reference = is_reference)
  }
  column
}

# Encodes score `x` as a term with one code, and one representative value, for each interval between `edges`.
encode_score <- function(x, name, edges, scope) {
  if (!is.numeric(x) || !length(edges) || has_labelled_values(x)) {
    return(encode_term(as_deferred(x, as.name(name)), name))
  }
  # Python also needs the indeterminate codes, and the range of the other scores.
  scores <- if (length(scope$codes)) x[!x %in% scope$codes & !is.na(x)]
  breaks <- sort(unique(c(edges, scope$codes, if (length(scores)) range(scores))))
  codes <- findInterval(x, breaks) + findInterval(x, breaks, left.open = TRUE) + 1L
  levels <- numeric(2L * length(breaks) + 1L)
  is_observed <- !is.na(codes)
  levels[codes[is_observed]] <- x[is_observed]
  used_codes <- which(tabulate(codes, length(levels)) > 0L)
  column <- encode_term(as_deferred(c(levels[used_codes], if (!all(is_observed)) NA), as.name(name)), name)
  column$codes <- match(codes, used_codes, length(used_codes) + 1L)
  column
}

# Encodes every distinct value of score `x`. A score with many distinct values is returned as a numeric vector.
encode_exact_score <- function(x, name) {
  x <- resolve_term(x, new_scope(NULL, NULL))
  if (!is.numeric(x) || has_labelled_values(x)) return(encode_column(x, name))
  x <- as.numeric(x)
  if (length(unique(x[seq_len(min(length(x), 5000L))])) > 1000L) x else encode_column(x, name)
}

subset_codes <- function(column, rows) {
  column$codes <- column$codes[rows]
  column
}
