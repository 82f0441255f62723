# Evaluates the terms of a formula. R computes arithmetic and function calls. An operator on labels is
# deferred as an expression tree, which Python evaluates on the distinct values with its label rule.

logical_operators <- c("&", "|", "!", "xor")
extract_operators <- c("$", "[[")

# Returns the context in which terms are evaluated. `labels` are the label options, or NULL outside a test.
new_scope <- function(data, env, labels = NULL) {
  indeterminate_labels <- c(names(labels$indeterminate), unlist(lapply(labels$indeterminate, names)))
  codes <- if (length(indeterminate_labels)) suppressWarnings(as.numeric(indeterminate_labels)) else numeric()
  list(
    data = data, env = env, labels = labels, codes = codes[!is.na(codes)],
    has_indeterminate = length(indeterminate_labels) > 0L
  )
}

# A deferred term is an expression `tree` that Python evaluates on `columns`.
new_deferred_term <- function(tree, columns) {
  structure(list(tree = tree, columns = columns[!duplicated(names(columns))]), class = "deferred_term")
}

is_deferred <- function(x) inherits(x, "deferred_term")

is_column_term <- function(term) is.name(term) || get_call_name(term) %in% extract_operators

is_text <- function(x) is.character(x) || is.factor(x)

has_value_labels <- function(x) !is.null(attr(x, "labels", exact = TRUE))

has_labelled_values <- function(x) has_value_labels(x) && any(attr(x, "labels", exact = TRUE) %in% x[!is.na(x)])

# Whether `indeterminate` could name one of a column's values.
may_be_indeterminate <- function(x, scope) {
  scope$has_indeterminate && (is_text(x) || has_value_labels(x) || (is.numeric(x) && any(x %in% scope$codes)))
}

# Whether `x` may be two numeric class codes, whose sum could mean either a number or a count of votes.
may_be_vote <- function(x, scope) {
  has_named_classes <- length(scope$labels$positive) || length(scope$labels$negative) || has_value_labels(x)
  has_named_classes && is.numeric(x) && !all(is.na(x)) && diff(range(x, na.rm = TRUE)) <= 1
}

# Returns the value of `term` as a vector, or as a deferred term if an operator applies to labels.
read_term <- function(term, scope) {
  operator <- get_call_name(term)
  if (operator %in% c("(", "I") && length(term) == 2L) return(read_term(term[[2L]], scope))
  if (!is.call(term) || operator %in% extract_operators) {
    return(flatten_list_column(evaluate_in_data(term, scope$data, scope$env), deparse_term(term)))
  }
  if (!operator %in% get_bridge()$term_operators) return(read_call(term, scope))
  terms <- unname(as.list(term)[-1L])
  values <- lapply(terms, read_term, scope)
  sizes <- vapply(values, count_term_rows, 0)
  is_column <- sizes > 1L & c(TRUE, operator != "%in%")[seq_along(values)]
  has_text <- any(vapply(values, is_text, NA))
  adds_columns <- operator == "+" && all(is_column) && length(values) == 2L
  has_labels <- mapply(function(x, term) {
    is_deferred(x) || is_text(x) || (is.numeric(x) && operator %in% logical_operators) ||
      ((is.numeric(x) || is.logical(x)) && has_text) || (adds_columns && may_be_vote(x, scope)) ||
      (is_column_term(term) && (may_be_indeterminate(x, scope) || (operator != "is.na" && has_labelled_values(x))))
  }, values, terms)
  if (!any(has_labels & is_column) || length(unique(sizes[is_column])) > 1L) {
    value <- do.call(get(operator, scope$env), lapply(values, resolve_term, scope))
    attr(value, "labels") <- NULL # arithmetic would leave stale value labels
    return(value)
  }
  operands <- Map(function(x, term, is_column) {
    if (is_column) return(as_deferred(x, term))
    x <- resolve_term(x, scope)
    constant <- as_python_value(unname(if (is.object(x)) as.character(x) else x))
    new_deferred_term(list(constant = constant %||% list()), list())
  }, values, terms, is_column)
  combine_terms(list(head = operator), operands)
}

# Evaluates a function call in R, after Python has evaluated its subexpressions that operate on labels.
read_call <- function(term, scope) {
  deferred <- bindings <- list()
  bind_term <- function(name, operand) {
    deferred[[name]] <<- operand
    bindings[[name]] <<- resolve_term(operand, scope)
  }
  replace_subexpressions <- function(call) {
    if (get_call_name(call) %in% c("function", "with", "within", "local", "subset", extract_operators)) return(call)
    for (i in seq_along(call)[-1L]) {
      if (!is.call(call[[i]])) next
      operand <- if (get_call_name(call[[i]]) %in% get_bridge()$term_operators) {
        # The called function may look up the variables in its own data.
        tryCatch(read_term(call[[i]], scope), dilstat_no_column = function(e) NULL)
      }
      if (is_deferred(operand)) bind_term(name <- paste0(".part", length(deferred)), operand)
      call[[i]] <- if (is_deferred(operand)) as.name(name) else replace_subexpressions(call[[i]])
    }
    call
  }
  outer_call <- replace_subexpressions(term)
  for (name in if (scope$has_indeterminate) intersect(all.vars(outer_call), names(scope$data))) {
    column <- recode_missing(scope$data[[name]])
    if (may_be_indeterminate(column, scope)) bind_term(name, as_deferred(column, as.name(name)))
  }
  data <- as.list(scope$data)
  value <- evaluate_in_data(outer_call, c(bindings, data[!names(data) %in% names(bindings)]), scope$env)
  if (!length(deferred) || !scope$has_indeterminate || length(value) != count_term_rows(deferred[[1L]])) return(value)
  result <- as_deferred(value, term)
  combine_terms(result$tree["computed"], unname(deferred), result$columns)
}

as_deferred <- function(x, term) {
  if (is_deferred(x)) return(x)
  while (get_call_name(term) %in% c("(", "I")) term <- term[[2L]]
  name <- as_utf8(deparse_term(term))
  tree <- if (is_column_term(term)) list(column = name) else list(computed = name, operands = list())
  new_deferred_term(tree, stats::setNames(list(x), name))
}

combine_terms <- function(tree, operands, columns = list()) {
  tree$operands <- lapply(operands, `[[`, "tree")
  new_deferred_term(tree, c(columns, do.call(c, lapply(operands, `[[`, "columns"))))
}

count_term_rows <- function(x) if (is_deferred(x)) length(x$columns[[1L]]) else length(x)

# Encodes a deferred term: its tree, the distinct rows of its columns, and each row's index among those.
encode_term <- function(term, text = "") {
  columns <- lapply(term$columns, encode_column)
  key <- compact_key(Reduce(cross_keys, lapply(columns, as_key))$codes)
  first_rows <- which(!duplicated(key$codes))
  list(
    kind = "term", codes = key$codes + 1L, levels = seq_len(key$size), text = as_utf8(text),
    tree = term$tree, names = names(columns), columns = unname(lapply(columns, subset_codes, first_rows))
  )
}

# Returns the values of `x`, from Python if it is deferred. A column that `indeterminate` does not
# change is returned as is.
resolve_term <- function(x, scope, subset = FALSE) {
  if (!is_deferred(x)) return(x)
  request <- encode_term(x)
  response <- call_python("evaluate", data = request[names(request) != "codes"], labels = scope$labels, subset = subset)
  if (is.null(response)) x$columns[[1L]] else response$value[request$codes]
}
