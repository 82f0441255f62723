#' Fit again with other arguments
#'
#' As for other models, the call that made the result is changed and run again, so its data must still exist,
#' because a result does not store the rows.
#'
#' @param object,x A result or a whole collection, as its function returned it.
#' @param formula. A new formula, in which `.` stands for that side of the old one.
#' @param ... Arguments to change. `NULL` removes one.
#' @param evaluate If `FALSE`, give the call.
#' @return The new result. `getCall()` gives the call.
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Ai2020, s = c(sensitivity = 0.9, specificity = 1))
#' update(result, s = c(sensitivity = 0.99, specificity = 1))$verdict
#' update(result, I(1 - .) ~ ., conf.level = 0.9, evaluate = FALSE)
#' @importFrom stats update getCall
#' @export
update.dilation_test <- function(object, formula., ..., evaluate = TRUE) {
  changes <- match.call(expand.dots = FALSE)$...
  env <- parent.frame()
  call <- getCall(object)
  if (is.null(call)) {
    raise_error("This result does not hold its call. Update the whole collection, or fit it again.")
  }
  if (length(changes) && (is.null(names(changes)) || !all(nzchar(names(changes))))) {
    raise_error("Name the arguments to change.")
  }
  if (!missing(formula.) && !is.null(formula.)) {
    if (!inherits(formula., "formula") || length(formula.) != 3L || is.null(call$formula)) {
      raise_error("update() changes a formula for one with two sides, as in . ~ . | site. Name any other argument.")
    }
    old_formula <- eval(call$formula, env)
    sides <- lapply(2:3, function(i) do.call(substitute, list(formula.[[i]], list(. = old_formula[[i]]))))
    # Substituting `.` gives (a | site) + year, where a | site + year is intended.
    if (get_call_name(sides[[2L]]) == "+" && get_call_name(sides[[2L]][[2L]]) == "|") {
      grouped <- sides[[2L]][[2L]]
      sides[[2L]] <- call("|", grouped[[2L]], call("+", grouped[[3L]], sides[[2L]][[3L]]))
    }
    call$formula <- as.call(c(quote(`~`), sides))
  }
  level_options <- c("alpha", "conf.level")
  arguments <- as.list(call)
  if (any(level_options %in% names(changes))) arguments[level_options] <- NULL
  for (name in names(changes)) arguments[[name]] <- changes[[name]]
  if (!evaluate) return(as.call(arguments))
  is_omitted <- vapply(arguments, identical, NA, omitted_value)
  if (any(is_omitted)) {
    raise_error("A result keeps no rows, so give ", toString(names(arguments)[is_omitted]), " again.")
  }
  eval(as.call(arguments), env)
}

#' @rdname update.dilation_test
#' @export
update.dilation_collection <- update.dilation_test

#' @export
update.dilstat_result <- update.dilation_test

#' @rdname update.dilation_test
#' @export
getCall.dilation_collection <- function(x, ...) get_members(x)[["call"]]

omitted_value <- as.name("<not kept>")

# Returns `call` with the formula, the data and `s` under their own names, and without row data, which
# do.call() inlines and which a formula's environment may hold.
standardize_call <- function(call, name, inputs = list(s = "s")) {
  arguments <- as.list(call)[-1L]
  if (inherits(inputs$x, "formula") || inherits(inputs$data, "formula")) {
    renaming <- if (!is.null(arguments[["formula"]])) {
      if (!is.null(arguments[["x"]])) c(x = "data", data = "s")
    } else if (inherits(inputs$x, "formula")) c(x = "formula") else c(x = "data", data = "formula")
  } else {
    renaming <- if (inputs$s == "data") c(data = "s")
  }
  is_renamed <- names(arguments) %in% names(renaming)
  names(arguments)[is_renamed] <- renaming[names(arguments)[is_renamed]]
  for (i in seq_along(arguments)) {
    value <- arguments[[i]]
    if (is.name(value) || is.null(value)) next
    has_rows <- names(arguments)[i] %in% c("x", "data", "truth", get_row_options())
    is_counts <- names(arguments)[i] == "x" && is.numeric(value)
    if ((has_rows || is.call(value)) && !is_counts) arguments[[i]] <- strip_values(value)
  }
  as.call(c(if (is.function(call[[1L]])) as.name(name) else call[[1L]], arguments))
}

# Returns `term` without attributes, or `omitted_value` if it contains an inlined vector or data frame.
strip_values <- function(term) {
  if (is.name(term) || is.null(term) || (is.atomic(term) && length(term) == 1L)) return(term)
  if (!is.call(term)) return(omitted_value)
  attributes(term) <- NULL
  if (get_call_name(term) == "function") term[4L] <- list(NULL) # drop the srcref
  for (i in seq_along(term)) {
    if (is.name(term[[i]]) || is.pairlist(term[[i]])) next
    term[[i]] <- strip_values(term[[i]])
    if (identical(term[[i]], omitted_value)) return(omitted_value)
  }
  term
}

set_call <- function(result, call) {
  if (is_collection(result)) attr(result, "details")$call <- call
  if (inherits(result, result_classes)) result$call <- call # a plan has no call
  result
}
