# Counts the rows, so that Python receives one row for each pattern (distinct combination of values).

# Returns the "totals" request for `roles`, the value of evaluate_formula(). For a survey design,
# `estimate_covariance(patterns, groups)` takes each row's pattern and group, and returns a covariance for each group.
count_rows <- function(roles, options, estimate_covariance = NULL) {
  thresholds <- recode_missing(options$thresholds)
  if (is.factor(thresholds)) thresholds <- as.character(thresholds)
  row_count <- count_term_rows(roles$reference[[1L]])
  if (!row_count) raise_error("data has no rows, or subset leaves none.")
  if (!is.null(thresholds) && (length(roles$indexes) > 1L || !(is.numeric(thresholds) || is.character(thresholds)))) {
    raise_error(
      "thresholds must be numbers or levels of an ordered factor, and need one score on the left of the formula."
    )
  }
  direction <- options$direction %||% ">="
  edges <- if (!is.null(thresholds)) call_python("edges", thresholds = unname(thresholds), direction = direction)
  has_classes <- identical(options$model, "multiclass")
  encode_reference <- if (has_classes) encode_column else function(x, name) encode_test(x, name, is_reference = TRUE)
  shared <- list(r = encode_reference(roles$reference[[1L]], names(roles$reference)))
  groups <- Map(encode_key, roles$groups, names(roles$groups))
  shared[sprintf("group%d", seq_along(groups) - 1L)] <- lapply(groups, `[[`, "column")
  shared[sprintf("verified%d", seq_along(roles$verified_by) - 1L)] <- Map(
    encode_column, roles$verified_by, names(roles$verified_by)
  )
  for (role in intersect(setdiff(get_bridge()$roles, get_bridge()$amounts), names(roles))) {
    shared[[role]] <- encode_column(roles[[role]][[1L]])
  }
  counts <- read_weights(roles$freq_weights, is_frequency = TRUE)
  weights <- read_weights(roles$weights, is_frequency = FALSE)
  shared_key <- cross_columns(shared)
  amounts <- NULL
  if (!is.null(counts) || !is.null(weights)) {
    # Python counts the rows whose weight is zero or missing, so these are separate patterns.
    amounts <- cbind(count = counts %||% rep(1, row_count))
    if (anyNA(counts)) shared_key <- cross_keys(shared_key, compact_key(ifelse(is.na(counts), seq_len(row_count), 0L)))
    if (!is.null(weights)) {
      shared_key <- cross_keys(shared_key, as_key(encode_column(weights == 0)))
      amounts <- cbind(amounts, amounts[, 1L] * cbind(weights = weights, squares = weights^2, cubes = weights^3))
    }
  }
  column_names <- lapply(drop_null(c(lapply(roles[names(roles) != "computed"], names), roles["computed"])), as_utf8)
  has_common_classes <- is.null(options$model) && (!is.null(thresholds) || length(roles$indexes) > 1L)
  if (has_common_classes && may_have_missing(roles$reference[[1L]])) {
    class_request <- list(
      names = column_names, direction = if (!is.null(thresholds)) as_python_value(direction),
      subset = !is.null(options$subset)
    )
    shared$verification_class <- find_verification_classes(
      roles$indexes, shared, shared_key, amounts, class_request, options
    )
    if (!is.null(shared$verification_class)) shared_key <- cross_keys(shared_key, as_key(shared$verification_class))
  }
  estimated <- list()
  first_pattern <- 0L
  count_test <- function(x, name) {
    index <- if (is.null(thresholds)) {
      encode_test(x, name)
    } else {
      encode_score(x, name, edges, new_scope(NULL, NULL, options$labels))
    }
    columns <- c(list(t = index), shared)
    key <- cross_keys(shared_key, as_key(index))
    if (is.null(estimate_covariance)) return(aggregate_patterns(columns, key, amounts))
    # Missing results are adjusted for within strata, so the stratum is then part of the pattern.
    has_missing <- any(vapply(c(roles$reference, list(x)), may_have_missing, NA))
    patterns <- compute_pattern_codes(
      columns[setdiff(names(columns), c("cluster", if (!has_missing) "strata"))], row_count
    )
    patterns <- patterns + first_pattern
    first_pattern <<- max(patterns) + 1L
    estimated <<- c(
      estimated,
      estimate_covariance(patterns, compute_pattern_codes(shared[startsWith(names(shared), "group")], row_count))
    )
    aggregate_patterns(c(columns, list(line = encode_column(patterns))), key, amounts)
  }
  totals <- if (is.null(options$model)) {
    Map(count_test, roles$indexes, names(roles$indexes))
  } else {
    encode_index <- switch(options$model, roc = encode_exact_score, multiclass = encode_column, encode_test)
    encoders <- rep(list(encode_index), length(roles$indexes))
    if (options$model == "roc" && attr(roles, "truth_count")) encoders[[length(encoders)]] <- encode_test
    list(count_joint_patterns(roles$indexes, encoders, shared, shared_key, amounts))
  }
  request <- list(
    kind = "totals", totals = unname(totals), names = column_names,
    thresholds = as_python_value(unname(thresholds)), direction = as_python_value(direction),
    subset = !is.null(options$subset), truth_count = attr(roles, "truth_count"),
    full_design = count_design_units(attr(roles, "full_design")), estimated = if (length(estimated)) estimated,
    head = if (is.null(estimate_covariance)) attr(roles, "head")
  )
  structure(request, keys = drop_null(lapply(groups, `[[`, "values")))
}

# Returns each row's verification class as an encoded column, or NULL if no row needs adjustment. Python
# finds the classes from all the tests together, or from every value of the score.
find_verification_classes <- function(indexes, shared, shared_key, amounts, request, options) {
  columns <- Map(if (is.null(request$direction)) encode_test else encode_exact_score, indexes, names(indexes))
  columns <- lapply(columns, function(column) if (is.list(column)) column else encode_column(column))
  names(columns) <- sprintf("t%d", seq_along(columns) - 1L)
  key <- cross_columns(columns, shared_key)
  request$totals <- list(lapply(aggregate_patterns(c(columns, shared), key, amounts), as_bytes))
  # The same labels are read again when the tables are counted, and give any warning then.
  classes <- suppressWarnings(classes = "dilstat_warning", call_python(
    "verification_classes",
    data = request, labels = options$labels, case_control_prevalence = options$case_control_prevalence
  ))
  pattern_indices <- cumsum(tabulate(key$codes + 1L, key$size) > 0L)
  if (length(classes)) encode_column(classes[pattern_indices[key$codes + 1L]])
}

# Returns the patterns of all `indexes` together with the `shared` columns, with long vectors as raw bytes.
count_joint_patterns <- function(indexes, encoders, shared, shared_key, amounts) {
  columns <- Map(function(x, name, encode) encode(x, name), indexes, names(indexes), encoders)
  names(columns) <- sprintf("t%d", seq_along(columns) - 1L)
  encoded <- Filter(is.list, columns)
  patterns <- if (length(encoded) == length(columns)) {
    aggregate_patterns(c(columns, shared), cross_columns(columns, shared_key), amounts)
  } else { # a score with many distinct values is sent row by row
    c(columns, shared, if (!is.null(amounts)) as.list(as.data.frame(amounts)))
  }
  lapply(patterns, as_bytes)
}

# Returns a numeric or encoded column as bytes, which NumPy reads without a Python object for each number.
as_bytes <- function(column) {
  if (is.list(column)) {
    column$codes <- as_bytes(as.integer(column$codes))
    return(column)
  }
  writeBin(column, raw())
}

# Returns the row counts of the full sample by stratum and cluster. Rows with weight 0 are not counted.
count_design_units <- function(roles) {
  if (is.null(roles)) return(NULL)
  columns <- lapply(roles, `[[`, 1L)
  counts <- rep(1, length(columns[[1L]]))
  for (role in intersect(get_bridge()$amounts, names(columns))) {
    values <- suppressWarnings(
      as.numeric(if (is.factor(columns[[role]])) as.character(columns[[role]]) else columns[[role]])
    )
    values[is.na(values) | values < 0] <- 0
    counts <- counts * if (role == "weights") values > 0 else values
  }
  keys <- lapply(columns[setdiff(names(columns), get_bridge()$amounts)], encode_column)
  aggregate_patterns(keys, compact_key(compute_pattern_codes(keys, length(counts))), cbind(count = counts))
}

# Returns a code from 0 for each row's combination of the encoded `columns`.
compute_pattern_codes <- function(columns, row_count) {
  if (!length(columns)) integer(row_count) else compact_key(cross_columns(columns)$codes)$codes
}

may_have_missing <- function(x) {
  if (is_deferred(x)) return(any(vapply(x$columns, may_have_missing, NA)))
  anyNA(x) || (!is.numeric(x) && !is.logical(x) && !all(nzchar(trimws(unique(x)))))
}

# A key holds an integer code in [0, `size`) for each row.
as_key <- function(column) list(codes = column$codes, size = length(column$levels) + 1)

# Returns a key with consecutive codes, in order of first appearance.
compact_key <- function(codes) {
  distinct <- unique(codes)
  list(codes = match(codes, distinct) - 1L, size = as.numeric(length(distinct)))
}

# Returns the key of the combinations of several keys. Compacting is slow, so it is postponed until codes exceed 2^53.
cross_keys <- function(...) {
  key <- Reduce(function(a, b) {
    if (a$size * b$size > 2^53) a <- compact_key(a$codes)
    size <- a$size * b$size
    list(codes = a$codes * (if (size < 2^31) as.integer(b$size) else b$size) + b$codes, size = size)
  }, list(...))
  if (key$size > max(length(key$codes), 1e4)) compact_key(key$codes) else key
}

cross_columns <- function(columns, ...) do.call(cross_keys, c(list(...), unname(lapply(columns, as_key))))

# Returns one row of `columns` for each distinct code of `key`, with its row count or its sums of the `amounts` matrix.
aggregate_patterns <- function(columns, key, amounts) {
  pattern <- key$codes + 1L
  counts <- tabulate(pattern, key$size)
  representatives <- integer(key$size)
  representatives[pattern] <- seq_along(pattern)
  representatives <- representatives[counts > 0L]
  patterns <- lapply(columns, subset_codes, representatives)
  if (is.null(amounts)) return(c(patterns, list(count = as.numeric(counts[counts > 0L]))))
  sums <- rowsum(amounts, pattern)
  sums[is.na(sums)] <- NaN
  for (name in colnames(amounts)) patterns[[name]] <- as.vector(sums[, name])
  patterns
}
