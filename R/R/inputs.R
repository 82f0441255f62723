# Detects the kind of data that the user passed, and converts it to a request for Python.

# Returns the request that describes the data `x` to Python. Its `kind` is "totals", "studies",
# "table", "counts" or "shares".
read_input <- function(x, data, options, env) {
  for (input in list(x, data)) {
    if (inherits(input, "svytable")) call_python("check_class", classes = class(input))
  }
  if (is.null(options$thresholds)) reject_options(options, "direction", "a test without thresholds")
  if (inherits(x, "formula")) {
    reject_options(options, c(column_options, "layout", "totals"), "a formula")
    return(read_formula(x, data, options, env))
  }
  if (inherits(data, "formula")) return(read_input(data, x, options, env))
  if (!is.null(data)) raise_error("data goes with a formula, as in dilation_test(t ~ r, data, s).")
  if (inherits(x, "survey_shares")) {
    reject_options(options, c(get_row_options(), column_options, "layout", "thresholds", "totals"), "shares")
    return(unclass(x))
  }
  if (is_survey_design(x)) raise_error("A survey design goes with a formula, as in dilation_test(t ~ r, design, s).")
  if (inherits(x, "ftable")) x <- as.table(x)
  columns <- if (is.data.frame(x)) names(x) else names(dimnames(x))
  options <- resolve_option_pronouns(options, columns, env)
  name_options <- setdiff(column_options, count_options)
  options[name_options] <- lapply(name_options, get_column_names, options = options, columns = columns)
  t <- options[["t"]] %||% "t"
  r <- options[["r"]] %||% "r"
  if (is.data.frame(x)) return(read_frame(x, t, r, options, env))
  reject_options(
    options, c(get_row_options(), setdiff(column_options, c("t", "r")), "thresholds", "totals"), "counts; use a formula"
  )
  if (is.matrix(x) && is.numeric(x)) return(read_table(x, t, r, options$layout))
  if (length(dim(x)) > 2L) {
    raise_error("The table has more than two dimensions. Pass it as data, with a formula: t ~ r | group.")
  }
  if ((is.numeric(x) || is.list(x)) && length(x) %in% 4:6 && !is.null(names(x))) {
    reject_options(options, c("t", "r", "layout"), "named counts")
    return(list(kind = "counts", counts = as_python_value(as.list(x))))
  }
  if (is.numeric(x) && length(x) == 4L) return(read_table(as.array(as.vector(x)), t, r, options$layout))
  raise_error(
    "x must be a formula, a data frame, a table, or counts named as in ",
    "c(tp = 580, fp = 308, fn = 21, tn = 105); got ", describe_class(x), " of length ", length(x), "."
  )
}

# Raises an error if any option in `names` is set, as it does not apply to `context`.
reject_options <- function(options, names, context) {
  for (name in names) if (is_option_set(options, name)) raise_error(name, " does not apply to ", context, ".")
}

# Returns whether the option `name` is not NULL. A wrapper function may forward its own NULL default.
is_option_set <- function(options, name) {
  term <- options[[name]]
  !(is.null(term) || is.language(term) && is.null(tryCatch(get(name, options$frame), error = identity)))
}

read_formula <- function(formula, data, options, env) {
  if (is_survey_design(data)) return(read_design(formula, data, options, env))
  if (inherits(data, "ftable")) data <- as.table(data)
  if (is.array(data)) {
    if (is.null(names(dimnames(data))) || !all(nzchar(names(dimnames(data))))) {
      raise_error("data must be a data frame, or a table with named dimensions such as xtabs() makes.")
    }
    reject_options(options, "freq_weights", "a table, which has its own counts")
    data <- as.data.frame(as.table(drop_margins(data)), responseName = ".count")
    options$freq_weights <- quote(.count)
  } else if (is.environment(data)) {
    data <- as.list(data)
  } else if (!is.null(data) && !is.list(data)) {
    raise_error("data must be a data frame; got ", describe_class(data), ". Pass s by name: s = .")
  }
  count_rows(evaluate_formula(formula, data, options, env), options)
}

encode_frame <- function(frame) {
  columns <- Filter(function(x) is.atomic(x) && is.null(dim(x)), as.list(frame))
  list(names = as_utf8(names(columns)), columns = unname(lapply(columns, function(x) encode_column(recode_missing(x)))))
}

# Removes the margins of addmargins(), which would count each row twice.
drop_margins <- function(table) {
  masks <- lapply(seq_along(dim(table)), function(axis) {
    sums <- apply(table, axis, function(counts) sum(as.numeric(counts)))
    is_margin <- tolower(trimws(names(sums))) %in% c("sum", "total", "all")
    if (any(is_margin) && !isTRUE(all(2 * sums[is_margin] == sum(sums)))) {
      raise_error("The table's margin ", names(sums)[is_margin][1L], " is not the sum of the other counts.")
    }
    !is_margin
  })
  do.call(`[`, c(list(table), masks, drop = FALSE))
}

# Reads a data frame of rows, which has the columns `t` and `r`, or else of studies.
read_frame <- function(frame, t, r, options, env) {
  reject_options(options, "layout", "a data frame")
  count_columns <- drop_null(sapply(count_options, read_count_option, options, frame, env, simplify = FALSE))
  if (!is.null(options[["t"]]) || !is.null(options[["r"]]) ||
    (all(c(t, r) %in% names(frame)) && !length(count_columns))) {
    reject_options(options, c("study", "totals", names(count_columns)), "rows")
    if (!is.character(t) || !is.character(r) || length(r) != 1L) raise_error("t must name columns, and r one column.")
    for (name in setdiff(c(t, r), names(frame))) raise_missing_column(name, frame)
    tests <- as.call(c(quote(cbind), lapply(t, as.name)))
    groups <- Reduce(function(a, b) call("+", a, b), lapply(options[["by"]], as.name))
    right_side <- if (is.null(groups)) as.name(r) else call("|", as.name(r), groups)
    return(read_formula(eval(call("~", tests, right_side), env), frame, options, env))
  }
  sheet <- lapply(as.list(frame), unlist_column)
  for (cell in names(Filter(is.numeric, count_columns))) {
    label <- paste(cell, "=", deparse_term(options[[cell]]))
    sheet[[label]] <- count_columns[[cell]]
    count_columns[[cell]] <- label
  }
  used <- call_python("check_studies", names = names(sheet), cells = count_columns) # fails before a long frame is sent
  for (name in intersect(c(used, options$study, options[["by"]]), names(sheet))) {
    if (!is.atomic(sheet[[name]]) || !is.null(dim(sheet[[name]]))) {
      raise_error("The column ", sQuote(name, FALSE), " must hold one value in each row.")
    }
  }
  reject_options(options, c(setdiff(get_row_options(), "subset"), "thresholds"), "a frame of counts")
  selected_rows <- select_rows(evaluate_argument(options, "subset", frame, env), nrow(frame), frame)
  selected_rows <- selected_rows %||% seq_len(nrow(frame))
  if (nrow(frame) && !length(selected_rows)) raise_error("subset leaves no study.")
  row_names <- attr(frame, "row.names")[selected_rows]
  request <- encode_frame(sheet)
  request$columns <- lapply(request$columns, subset_codes, selected_rows)
  groups <- as.character(get_dplyr_groups(frame))
  request <- c(request, list(
    kind = "studies", study = as_python_value(unname(options$study)),
    cells = if (length(count_columns)) as_python_value(count_columns),
    by = as_python_value(union(groups[!tolower(groups) %in% tolower(c(options$study, "study"))], options[["by"]])),
    total_rows = check_string(options[["totals"]], "totals"),
    rows = if (is.character(row_names)) as_utf8(row_names) else as.numeric(row_names)
  ))
  structure(
    request, keys = Filter(function(x) is.atomic(x) && has_r_only_type(x), sheet), selected_rows = selected_rows,
    study_count = nrow(frame)
  )
}

# Returns an option in `count_options` as a column name, or as the values of an expression such as n1 - tp.
read_count_option <- function(option, options, frame, env) {
  term <- options[[option]]
  if (get_call_name(term) == "~") term <- term[[length(term)]]
  if (is.name(term) && as.character(term) %in% names(frame)) return(as.character(term))
  value <- if (any(all.vars(term) %in% names(frame))) {
    evaluate_in_data(term, lapply(as.list(frame), unlist_column), env)
  } else if (is.language(term)) {
    tryCatch(get(option, options$frame), error = function(error) if (is.name(term)) as.character(term) else stop(error))
  } else {
    term
  }
  if (inherits(value, "formula")) return(read_count_option(option, replace(options, option, list(value)), frame, env))
  if (is.null(value) || is.character(value) && length(value) == 1L) return(value)
  if (!is.numeric(value) || length(value) != nrow(frame)) {
    raise_error(
      option, " must name a column, or give a number for each of the ", nrow(frame), " rows; got ", deparse_term(term),
      "."
    )
  }
  as.numeric(value)
}

# Converts a list column of single values, as from rbind() of lists or JSON, to a vector. Other columns are unchanged.
unlist_column <- function(x) {
  if (inherits(x, "POSIXlt")) return(as.POSIXct(x))
  if (is.matrix(x) && ncol(x) == 1L) return(x[, 1L])
  if (!is.list(x) || is.data.frame(x) ||
    !all(vapply(x, function(v) is.null(v) || is.atomic(v) && length(v) <= 1L, NA))) {
    return(x)
  }
  unlist(lapply(x, function(v) if (!length(v)) NA else if (is.object(v)) as.character(v) else v), use.names = FALSE)
}

read_table <- function(table, t, r, layout) {
  labels <- dimnames(table)
  labelled <- !is.null(labels) && all(lengths(labels))
  cells <- as.numeric(table)
  cells[is.na(cells)] <- NaN
  list(
    kind = "table", cells = cells, dim = dim(table), t = as_python_value(t), r = as_python_value(r),
    layout = as_python_value(layout), labels = if (labelled) unname(lapply(labels, encode_column)),
    axes = if (is.null(names(labels))) c("", "") else as_utf8(names(labels))
  )
}
