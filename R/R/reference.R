#' Describe the accuracy of an imperfect gold standard
#'
#' Values for the argument `s` of [dilation_test()], beyond a point or ranges. Tests and
#' confidence statements hold for every accuracy in the set.
#'
#' @param tp,fn The numbers of true cases in a validation study that the reference called positive and negative.
#' @param tn,fp The numbers of true non-cases that it called negative and positive.
#' @param gamma The default test includes the validation study in the likelihood, and does not use `gamma`.
#'   Other methods search the study's confidence region at level `1 - gamma`, and add `gamma` to the p-value.
#' @param sensitivity,specificity For a polygon, its vertices in order around it (two make a
#'   segment); for a disk, its centre.
#' @param radius The disk's radius.
#' @return An object to pass as `s`.
#' @concept gold standard
#' @concept composite reference
#' @examplesIf dilstat_available()
#' dilation_test(t ~ r, Mei2020, s = reference_validation(tp = 90, fn = 10, tn = 368, fp = 3))
#' dilation_test(t ~ r, Mei2020, s = reference_disk(0.9, 0.95, radius = 0.03))$verdict
#' @name references
NULL

#' @rdname references
#' @export
reference_validation <- function(tp, fn, tn, fp, gamma = 0.001) {
  counts <- lapply(list(tp = tp, fn = fn, tn = tn, fp = fp), unname)
  new_reference("from_validation", c(counts, gamma = gamma))
}

#' @rdname references
#' @export
reference_polygon <- function(sensitivity, specificity) {
  if (length(sensitivity) != length(specificity)) {
    raise_error("sensitivity and specificity must have one value for each vertex.")
  }
  vertices <- Map(c, unname(specificity), unname(sensitivity))
  new_reference("polygon", list(vertices = vertices))
}

#' @rdname references
#' @export
reference_disk <- function(sensitivity, specificity, radius) {
  centre <- list(sensitivity = unname(sensitivity), specificity = unname(specificity))
  new_reference("disk", list(centre = centre, radius = radius))
}

new_reference <- function(shape, arguments) {
  structure(list(shape = shape, arguments = arguments), class = "dilstat_reference")
}

#' @export
format.dilstat_reference <- function(x, ...) {
  arguments <- x$arguments
  format_point <- function(sensitivity, specificity) {
    paste0("sensitivity ", format(sensitivity), ", specificity ", format(specificity))
  }
  format_proportion <- function(correct, incorrect) {
    sprintf("%s/%s (%s)", correct, correct + incorrect, format(correct / (correct + incorrect), digits = 3L))
  }
  switch(x$shape,
    from_validation = paste(
      "a validation study with",
      format_point(format_proportion(arguments$tp, arguments$fn), format_proportion(arguments$tn, arguments$fp))
    ),
    disk = paste("within", format(arguments$radius), "of", do.call(format_point, arguments$centre)),
    polygon = paste(
      if (length(arguments$vertices) == 2L) "the segment between" else "the polygon with the vertices",
      paste0("(", vapply(arguments$vertices, function(v) format_point(v[2L], v[1L]), ""), ")", collapse = ", ")
    )
  )
}

#' @export
print.dilstat_reference <- function(x, ...) {
  check_dots(...)
  writeLines(strwrap(paste("Accuracy of the reference:", format(x)), exdent = 2L))
  invisible(x)
}

# Validates the user's `s`, and returns it in the form that Python reads.
read_reference <- function(s, argument = "s") {
  s <- convert_reference(s)
  is_named_pair <- all(c("sensitivity", "specificity") %in% names(s)) && is.numeric(s) # needs no Python call
  if (!is.null(s) && !is_named_pair) call_python("check_reference", s = s, argument = argument)
  s
}

convert_reference <- function(s) {
  if (is.matrix(s)) s <- as.data.frame(s)
  if (is.data.frame(s)) {
    rows <- lapply(seq_len(nrow(s)), function(i) lapply(s, `[[`, i))
    if (is.character(attr(s, "row.names"))) return(stats::setNames(rows, rownames(s)))
    return(if (length(rows) == 1L) rows[[1L]] else rows)
  }
  if (is.list(s)) lapply(s, convert_reference) else s
}
