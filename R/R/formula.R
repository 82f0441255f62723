# Evaluates a formula and the row options in the data, by R's scoping rules.

# Returns the `indexes`, `reference` and `groups` terms of `formula`. Python applies the grammar to its flattened nodes.
split_formula <- function(formula) {
  attributes(formula) <- NULL
  if (identical(formula, session$formula)) return(session$terms) # cached, for loops over one formula
  nodes <- list(formula)
  parents <- 0L
  i <- 0L
  while ((i <- i + 1L) <= length(nodes)) { # recursion would overflow on 1,000 classifiers
    if (!get_call_name(nodes[[i]]) %in% get_bridge()$formula_operators) next
    operands <- unname(as.list(nodes[[i]])[-1L])
    nodes <- c(nodes, operands)
    parents <- c(parents, rep(i, length(operands)))
  }
  heads <- vapply(nodes, function(node) if (identical(node, quote(.))) "." else get_call_name(node), "")
  texts <- mapply(function(node, head) if (head %in% c("~", "+")) head else deparse_term(node), nodes, heads)
  term_indices <- call_python("split_formula", heads = heads, parents = parents, texts = texts)
  session$terms <- lapply(term_indices, function(indices) stats::setNames(nodes[indices], texts[indices]))
  session$formula <- formula
  session$terms
}

get_call_name <- function(term) if (is.call(term) && is.name(term[[1L]])) as.character(term[[1L]]) else ""

deparse_term <- function(term) if (is.name(term)) as.character(term) else deparse1(term)

# Returns the value of `term`, looking up variables in `data` and then in `env`.
evaluate_in_data <- function(term, data, env) {
  columns <- .subset(data, names(data) %in% all.vars(term))
  calls <- all.names(term)
  if (!"as_factor" %in% calls) columns <- lapply(columns, recode_missing)
  if (anyDuplicated(names(columns))) {
    raise_error("The data have two columns named ", names(columns)[anyDuplicated(names(columns))], ".")
  }
  if (is.name(term) && !length(columns)) {
    name <- as.character(term)
    if (!exists(name, env) || is.function(get(name, env))) raise_missing_column(name, data)
  }
  value <- recode_missing(eval(term, columns, env))
  # Arithmetic changes the codes, but preserves their stale value labels.
  if (is.call(term) && any(calls %in% c("+", "-", "*", "/", "^", "%%", "%/%"))) {
    attr(value, "labels") <- NULL
  }
  value
}

raise_missing_column <- function(name, data) {
  raise_error(
    "The data have no column ", sQuote(name, FALSE), ", and there is no such variable.",
    if (length(data)) {
      paste0(call_python("misread_hint", names = names(data)), " Columns: ", toString(names(data), width = 200L), ".")
    },
    class = "dilstat_no_column"
  )
}

# Returns the value of option `role`. If it uses no column, R forces the promise, which has the right
# environment even if the argument came through another function's dots.
evaluate_argument <- function(options, role, data, env) {
  term <- options[[role]]
  if (!is.language(term)) return(term)
  if (any(all.vars(term) %in% names(data))) {
    if (role != "subset") return(evaluate_in_data(term, data, env))
    if (inherits(term, "formula") || get_call_name(term) == "~") term <- term[[length(term)]]
    scope <- new_scope(data, env)
    return(resolve_term(read_term(term, scope), scope, subset = TRUE))
  }
  recode_missing(get(role, options$frame))
}

# Returns an option's column as a named one-element list. `term` is an expression, a quoted column name or ~ name.
evaluate_option <- function(term, data, env, default, value = evaluate_in_data(term, data, env)) {
  if (inherits(value, "formula") && length(value) == 2L) {
    if (get_call_name(value[[2L]]) %in% setdiff(get_bridge()$formula_operators, "(")) {
      raise_error(default, " takes one column; got ", deparse1(value), ".")
    }
    return(evaluate_option(value[[2L]], data, environment(value), default))
  }
  if (is.null(value)) {
    if (get_call_name(term) %in% c("$", "[[")) raise_error(default, " = ", deparse_term(term), " does not exist.")
    return(NULL)
  }
  if (is.character(value) && length(value) == 1L && !deparse_term(term) %in% names(data)) {
    if (!value %in% names(data)) raise_missing_column(value, data)
    return(evaluate_option(as.name(value), data, env, default))
  }
  stats::setNames(list(value), if (is.language(term)) deparse_term(term) else default)
}

# Returns the indices that `subset` selects, or NULL for all rows. As in subset(), NA excludes a row.
select_rows <- function(subset, row_count, data = NULL) {
  if (is.null(subset)) return(NULL)
  if (is.character(subset) && length(subset) == 1L && subset %in% names(data)) subset <- data[[subset]]
  if (is.logical(subset) && length(subset) == row_count) return(which(subset))
  is_binary <- is.numeric(subset) && length(subset) == row_count && all(subset %in% c(0, 1, NA))
  if (!is.numeric(subset) || anyNA(subset) || is_binary || any(abs(subset) > row_count)) {
    raise_error(
      "subset must be TRUE or FALSE for each of the ", row_count, " rows, as in subset = adult == 1, ",
      "or hold row numbers."
    )
  }
  seq_len(row_count)[subset]
}

# Returns the selected rows of each role's columns, as a list by role of named lists. Its attributes are
# `selected_rows`, `full_design` (the design columns before subsetting) and `head` (see encode_head()).
evaluate_formula <- function(formula, data, options, env) {
  formula <- resolve_pronouns(formula, names(data), environment(formula))
  options <- resolve_option_pronouns(options, names(data), env)
  terms <- split_formula(formula)
  # After dplyr's count(t, r), a test's own column may be a grouping variable.
  if (length(get_dplyr_groups(data))) {
    group_names <- setdiff(
      get_dplyr_groups(data), c(names(terms$groups), unlist(lapply(c(terms$indexes, terms$reference), all.vars)))
    )
    terms$groups <- c(sapply(group_names, as.name, simplify = FALSE), terms$groups)
  }
  test_scope <- new_scope(data, environment(formula), options$labels)
  plain_scope <- new_scope(data, environment(formula))
  scopes <- list(if (identical(options$model, "roc")) plain_scope else test_scope, test_scope, plain_scope)
  roles <- Map(function(terms, scope) lapply(terms, read_term, scope), terms, scopes)
  if (is.null(options$thresholds) && !identical(options$model, "audit")) roles$indexes <- split_matrices(roles$indexes)
  if (identical(options$model, "audit") && length(roles$indexes) > 1L) {
    raise_error(
      "An audit takes one index test. Compare several with paired_test(truth = ), or fit each separately and name ",
      "in verified_by any other that guided the audit."
    )
  }
  # The true labels are counted as a last test, so that the label rule applies to them too.
  truth <- evaluate_truth(options, data, env)
  roles$indexes <- c(roles$indexes, truth)
  if (identical(terms$reference[[1L]], 1)) roles$reference <- build_absent_reference(roles, truth, options)
  for (role in get_bridge()$roles) {
    if (is.null(options[[role]])) next
    value <- evaluate_argument(options, role, data, env)
    roles[[role]] <- evaluate_option(options[[role]], data, env, role, value)
  }
  roles$verified_by <- evaluate_option_columns(options, "verified_by", data, env)
  row_count <- count_term_rows(roles$reference[[1L]])
  selected_rows <- select_rows(evaluate_argument(options, "subset", data, env), row_count, data)
  design <- roles[names(roles) %in% get_bridge()$roles]
  roles <- lapply(roles, function(columns) {
    Map(function(x, name) subset_column(x, name, row_count, selected_rows), columns, names(columns))
  })
  tests <- c(terms$indexes, terms$reference)
  computed <- c(
    names(tests)[!vapply(tests, is.name, NA)], if (is_data_expression(options$truth, data)) deparse_term(options$truth)
  )
  roles <- c(roles, list(computed = computed))
  # The rows outside a subset still count as sampling units.
  full_design <- if (!is.null(selected_rows) && any(names(design) != "freq_weights")) design
  used <- c(
    all.vars(formula), unlist(lapply(options[c(get_bridge()$roles, "verified_by", "truth")], all.vars)),
    unlist(lapply(roles, names))
  )
  head <- if (is.null(roles$freq_weights)) encode_head(data, used, all.vars(terms$reference[[1L]]))
  structure(roles, selected_rows = selected_rows, full_design = full_design, head = head, truth_count = length(truth))
}

# Encodes the first rows of `data`, from which Python detects a frequency column that is not among `used`.
encode_head <- function(data, used, reference) {
  unused_count <- sum(!names(data) %in% used)
  if (!is.data.frame(data) || !unused_count || unused_count > get_bridge()$max_unused_columns) return(NULL)
  first_rows <- seq_len(min(nrow(data), get_bridge()$pattern_rows))
  columns <- Filter(function(x) is.atomic(x) && is.null(dim(x)), as.list(data))
  # Of a column that is not numeric, only the equalities between rows matter.
  columns <- lapply(columns, function(x) {
    if (is.numeric(x)) return(x[first_rows])
    values <- unclass(x)[first_rows]
    paste0("level", match(values, values))
  })
  c(encode_frame(columns), list(used = as_utf8(unname(used)), reference = as_utf8(reference)))
}

# Splits each matrix of labels into one test for each column. Fractions, which may be class
# probabilities, are not split.
split_matrices <- function(indexes) {
  do.call(c, unname(Map(function(x, name) {
    if (!is.matrix(x) || ncol(x) < 2L || (is.numeric(x) && any(x %% 1 > 0, na.rm = TRUE))) {
      return(stats::setNames(list(x), name))
    }
    names <- colnames(x) %||% paste0(name, seq_len(ncol(x)))
    stats::setNames(lapply(seq_len(ncol(x)), function(index) x[, index]), names)
  }, indexes, names(indexes))))
}

# Returns the reference column of `index ~ 1`: a constant, under the name that Python reads as no reference.
build_absent_reference <- function(roles, truth, options) {
  if (identical(options$model, "multiclass")) raise_error("A multiclass model needs a reference. Name it after the ~.")
  if (is.null(truth) && !identical(options$model, "audit")) raise_error(get_bridge()$no_reference_error)
  stats::setNames(list(logical(count_term_rows(roles$indexes[[1L]]))), get_bridge()$no_reference)
}

# Returns the true labels as a named one-element list, or NULL if there are none.
evaluate_truth <- function(options, data, env) {
  term <- options$truth
  if (is_data_expression(term, data)) {
    stats::setNames(list(read_term(term, new_scope(data, env, options$labels))), deparse_term(term))
  } else if (!is.null(term)) {
    evaluate_option(term, data, env, "truth", evaluate_argument(options, "truth", data, env))
  }
}

is_data_expression <- function(term, data) {
  is.call(term) && !get_call_name(term) %in% c("~", extract_operators) && any(all.vars(term) %in% names(data))
}

# Like evaluate_option(), for an option that also takes several quoted names, c(a, b) or ~ a + b.
evaluate_option_columns <- function(options, option, data, env) {
  term <- options[[option]]
  if (is.null(term)) return(NULL)
  if (!get_call_name(term) %in% c("~", "c") || !all(vapply(flatten_terms(term), is.language, NA))) {
    value <- evaluate_argument(options, option, data, env)
    has_names <- is.character(value) && !deparse_term(term) %in% names(data) && length(value) != NROW(data)
    if (!has_names && !inherits(value, "formula")) return(evaluate_option(term, data, env, option, value))
    term <- if (has_names) as.call(c(quote(c), as.list(value))) else value
  }
  do.call(c, lapply(flatten_terms(term), evaluate_option, data, env, option))
}

get_dplyr_groups <- function(data) {
  if (inherits(data, "grouped_df")) setdiff(names(attr(data, "groups")), ".rows")
}

# Checks that column `x` has `row_count` atomic values, and returns those at `rows` (NULL for all).
subset_column <- function(x, name, row_count, rows) {
  if (is_deferred(x)) {
    x$columns <- Map(subset_column, x$columns, names(x$columns), list(row_count), list(rows))
    return(x)
  }
  if (is.matrix(x) && ncol(x) > 1L) {
    raise_error(
      sQuote(name, FALSE), " has ", ncol(x), " columns. If they are class probabilities, select the positive class's: ",
      name, "[, <its index>]. If each is a score, pass roc_test() one term for each."
    )
  }
  x <- flatten_list_column(x, name)
  if (inherits(x, "POSIXlt")) x <- as.POSIXct(x)
  if (is.null(x) || !is.atomic(x) || NCOL(x) != 1L) {
    raise_error(sQuote(name, FALSE), " must hold one plain value a row; it is ", describe_class(x), ".")
  }
  if (length(x) != row_count) {
    raise_error(sQuote(name, FALSE), " has ", length(x), " values, but the reference has ", row_count, ".")
  }
  if (is.null(rows)) return(x)
  selected <- x[rows]
  attr(selected, "labels") <- attr(x, "labels", exact = TRUE)
  selected
}
