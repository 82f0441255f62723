# Captures and validates arguments. A column may be given as a bare name, a string or {{ argument }}.

# Returns the names of the options that have one value for each row.
get_row_options <- function() c("subset", "verified_by", get_bridge()$roles)

# Options that name a column or a dimension, unlike the row options, which evaluate to values.
count_options <- c("tp", "fp", "fn", "tn", "positives", "negatives", "sensitivity", "specificity")
column_options <- c("t", "r", "study", "by", count_options)

# Returns the data options of the call whose environment is `frame`. Column options stay unevaluated.
capture_options <- function(frame) {
  names <- c(get_row_options(), "truth", column_options)
  names <- names[names %in% names(frame)]
  terms <- as.list(do.call(substitute, list(as.call(lapply(c("list", names), as.name)), frame)))[-1L]
  labels <- drop_null(mget(c("positive", "negative", "indeterminate", "missing"), frame, ifnotfound = list(NULL)))
  c(
    stats::setNames(terms, names),
    list(layout = frame$layout, totals = frame[["totals"]], frame = frame, labels = labels)
  )
}

# Returns `x`, `data` and, as `s`, the name of the parameter that received the reference's accuracy.
# Naming `formula =` or omitting the data shifts the positional arguments by one.
match_leading_arguments <- function(frame, parameters = c("x", "data", "s")) {
  is_supplied <- function(name) !eval(call("missing", as.name(name)), frame)
  x <- if (is_supplied("x")) frame$x
  data <- frame$data
  if (!is.null(frame$formula)) {
    if (!inherits(frame$formula, "formula")) {
      raise_error("formula must be a formula, such as t ~ r; got ", describe_class(frame$formula), ".")
    }
    if (inherits(x, "formula")) raise_error("The formula is given twice, as x and as formula. Remove one.")
    if (!is.null(x) && !is.null(data)) {
      if (!"s" %in% parameters || is_supplied("s")) {
        raise_error("The data are given twice, as x and as data. Remove one.")
      }
      return(list(x = frame$formula, data = x, s = "data"))
    }
    data <- x %||% data
    x <- frame$formula
  }
  if (is.null(x)) raise_error("x is missing. Give a formula and its data, a table, or counts.")
  has_truth <- "truth" %in% names(frame) && is_supplied("truth")
  if (!"s" %in% parameters || is_supplied("s") || has_truth) return(list(x = x, data = data, s = "s"))
  if (inherits(x, "formula") || inherits(data, "formula") || is.null(data)) raise_missing_reference()
  list(x = x, data = NULL, s = "data")
}

raise_missing_reference <- function() {
  raise_error("s is missing. Give the reference's accuracy, as in s = c(sensitivity = 0.9, specificity = 1).")
}

# Returns the validated `s` from `parameter` of `frame`. For a data frame `x`, it may hold bare column names.
read_reference_argument <- function(frame, parameter, x, env) {
  term <- do.call(substitute, list(as.name(parameter), frame))
  columns <- if (is.data.frame(x) && get_call_name(term) %in% c("c", "list")) {
    term <- resolve_pronouns(term, names(x), env)
    symbols <- unlist(lapply(as.list(term)[-1L], function(part) if (is.name(part)) as.character(part)))
    Filter(function(name) !is.numeric(get0(name, env)), intersect(symbols, names(x)))
  }
  if (!length(columns)) return(read_reference(get(parameter, frame)))
  term[[1L]] <- quote(list)
  read_reference(eval(term, as.list(stats::setNames(columns, columns)), env))
}

is_embraced <- function(term) {
  get_call_name(term) == "{" && length(term) == 2L && get_call_name(term[[2L]]) == "{" && length(term[[2L]]) == 2L &&
    is.name(term[[2L]][[2L]])
}

# Returns `term` with each {{ argument }} replaced by the caller's expression, .data$x by x, and .env$x by its value.
resolve_pronouns <- function(term, columns, env) {
  if (!is.call(term) || !any(c("{", ".data", ".env") %in% all.names(term))) return(term)
  if (is_embraced(term)) {
    if (!requireNamespace("rlang", quietly = TRUE)) raise_error("Install the rlang package to use {{ }}.")
    return(inline_quosure(eval(as.call(list(rlang::enquo, term[[2L]][[2L]])), env), columns))
  }
  if (get_call_name(term) %in% extract_operators && is.name(term[[2L]]) &&
    as.character(term[[2L]]) %in% c(".data", ".env")) {
    name <- if (get_call_name(term) == "$") as.character(term[[3L]]) else eval(term[[3L]], env)
    if (identical(term[[2L]], quote(.env))) return(get(name, env))
    if (name %in% columns) return(as.name(name))
    if (!exists(".data", env) || inherits(get(".data", env), "rlang_fake_data_pronoun")) {
      raise_missing_column(name, stats::setNames(columns, columns))
    }
  }
  for (i in seq_along(term)[-1L]) if (is.call(term[[i]])) term[i] <- list(resolve_pronouns(term[[i]], columns, env))
  term
}

# Returns the expression of `quosure` with every variable other than `columns` replaced by its value.
inline_quosure <- function(quosure, columns) {
  env <- rlang::quo_get_env(quosure)
  inline_values <- function(term) {
    if (rlang::is_quosure(term)) return(inline_quosure(term, columns))
    if (!is.language(term)) return(term)
    if (!any(c(all.vars(term), all.names(term)) %in% c(columns, ".data", "~"))) return(eval(term, env))
    term <- resolve_pronouns(term, columns, env)
    if (!is.call(term)) return(term)
    if (get_call_name(term) %in% extract_operators) return(eval(term, env))
    if (is.name(term[[1L]]) && !identical(get0(get_call_name(term), env), get0(get_call_name(term), globalenv()))) {
      term[[1L]] <- get(get_call_name(term), env)
    }
    for (i in seq_along(term)[-1L]) if (!identical(term[[i]], quote(expr = ))) term[i] <- list(inline_values(term[[i]]))
    term
  }
  term <- inline_values(rlang::quo_get_expr(quosure))
  if (is.character(term) && length(term) == 1L && term %in% columns) as.name(term) else term
}

resolve_option_pronouns <- function(options, columns, env) {
  for (name in names(options)) {
    if (is.call(options[[name]])) options[name] <- list(resolve_pronouns(options[[name]], columns, env))
  }
  options
}

# Returns the column names in `option`, which may be bare, quoted, in a variable, c(a, b) or ~ a + b.
get_column_names <- function(options, option, columns) {
  term <- options[[option]]
  if (!is.language(term)) return(term)
  value <- tryCatch(get(option, options$frame), error = identity)
  if (is.character(value) && all(value %in% columns)) return(value)
  terms <- flatten_terms(if (inherits(value, "formula")) value else term)
  names <- vapply(terms, function(x) if (is.name(x) || is.character(x)) as.character(x)[1L] else "", "")
  if (all(names %in% columns)) return(names)
  if (inherits(value, "error") && all(nzchar(names))) {
    raise_missing_column(setdiff(names, columns)[1L], stats::setNames(columns, columns))
  }
  if (inherits(value, "error")) stop(value)
  if (!is.null(value) && !is.character(value)) raise_error(option, " must name columns; got ", deparse_term(term), ".")
  value
}

# Returns the operands of nested `~`, `+` and `c` calls as one list.
flatten_terms <- function(x) {
  if (get_call_name(x) %in% c("~", "+", "c")) do.call(c, lapply(as.list(x)[-1L], flatten_terms)) else list(x)
}

# Returns the significance level from `alpha` or `conf.level`. `has_alpha` says whether the user supplied `alpha`.
resolve_alpha <- function(alpha, conf.level, has_alpha) {
  if (is.null(conf.level)) return(alpha)
  if (has_alpha) raise_error("Give alpha or conf.level, not both.")
  level_to_alpha(conf.level)
}

level_to_alpha <- function(level) {
  if (is.null(level)) return(NULL)
  if (!is.numeric(level) || length(level) != 1L || !isTRUE(level > 0.5 && level < 1)) {
    raise_error("The confidence level must be between 0.5 and 1; got ", deparse1(level), ".")
  }
  signif(1 - level, 12L)
}

# Returns `progress`. NULL, in interactive use only, lets Python show a bar for long runs.
resolve_progress <- function(progress) {
  if (is.null(progress)) return(if (!interactive()) FALSE)
  check_flag(progress, "progress")
}

# Rejects arguments in `...`, which would otherwise hide a misspelling. `.passed` names those that are allowed.
check_dots <- function(..., .passed = NULL) {
  if (!...length()) return(invisible())
  supplied <- names(match.call(expand.dots = FALSE)$...)
  unused <- if (is.null(supplied)) "" else setdiff(supplied, .passed)
  if (length(unused)) {
    parameters <- setdiff(names(formals(sys.function(-1L))), "...")
    raise_error(
      "Unused argument: ", toString(ifelse(nzchar(unused), unused, "one without a name")),
      ". The arguments are ", toString(parameters), "."
    )
  }
}

check_flag <- function(x, name) {
  if (!isTRUE(x) && !isFALSE(x)) raise_error(name, " must be TRUE or FALSE; got ", deparse1(x), ".")
  x
}

check_string <- function(x, name) {
  if (!is.null(x) && (!is.character(x) || length(x) != 1L || is.na(x))) {
    raise_error(name, " must be one string; got ", deparse1(x), ".")
  }
  x
}
