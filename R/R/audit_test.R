#' Accuracy when a gold standard is available for only some rows
#'
#' An audit obtains the true label for a sample of the rows, so you need not assume the reference's accuracy.
#' Use it for two-phase verification, or to correct for label noise. The
#' audited rows must be chosen at random within each cell of the two tests' table. The cells may be
#' audited at different rates. If a cell or a stratum has no audited rows, the measures are bounded and not
#' estimated as points; giving `s` narrows those bounds. With no true labels, the results are those of
#' [dilation_test()].
#'
#' * `coef()`: each measure's point estimate, or `NA` where the audit only bounds it. With
#'   groups it is a matrix, with a row for each.
#' * `reference_accuracy()`: the reference's own sensitivity and specificity.
#' * `plan_audit()`: how many further rows to audit in each cell, and the expected widths of the intervals. It
#'   takes a result, or the data of `audit_test()` before any truth is known. The audit's outcome is then
#'   predicted from `s`.
#'
#' @inheritSection paired_test Survey designs
#' @inheritParams paired_test
#' @param x For `audit_test()`, a formula, `index ~ reference`, with `| site` for groups; or counts
#'   named `tp`, `fp`, `fn` and `tn`, of all rows, audited or not. With no reference, it is `index ~ 1`,
#'   or counts named `index_positive` and `index_negative`. For the other functions, a result of `audit_test()`.
#' @param truth The column of true labels, which is `NA` or blank in rows that were not audited.
#' @param s The reference's accuracy, if something is known of it: values, ranges or a validation
#'   study, written as in [dilation_test()]. If the audit contradicts it, the verdict is `"incompatible"`.
#' @param audited,cases With counts: how many rows of each cell have a true label, and how many of
#'   those are truly positive, as in `c(fp = 20, fn = 15)`.
#' @param verified_by Other columns that influenced whether a row was audited or received the reference test.
#' @param object A result of `audit_test()`.
#' @param measures Measures, as in [tidy()][results]. A plan minimises the widths of their intervals, and by
#'   default uses sensitivity and specificity.
#' @param level The confidence level. By default it is the fit's.
#' @param audit_only Whether to ignore `s`, and use only the audited rows.
#' @param budget How many further rows can be audited; with groups, in each.
#' @param ... For `plan_audit()` on data, the other arguments of `audit_test()`.
#' @return `audit_test()` gives a list with [these methods][results], and with `verdict`,
#'   `statistic`, `p.value`, `compatibility.p.value`, `bounds`, `estimates`, `is.point`, `counts`,
#'   `n.audited` and `notes`. Groups give a [collection][collections].
#'
#'   `plan_audit()` gives a [table][compare_tests] that also holds the `allocation`, the `widths`
#'   and the `cells`; or for groups, a list of them.
#' @concept gold standard
#' @concept verification bias
#' @concept label noise
#' @examplesIf dilstat_available()
#' cells <- c(tp = 3075, fp = 1619, fn = 1619, tn = 43687)
#' plan_audit(cells, s = c(sensitivity = 0.75, specificity = 0.98), budget = 300)
#' result <- audit_test(cells, audited = c(40, 60, 60, 140), cases = c(38, 27, 28, 2))
#' coef(result, c("sensitivity", "specificity"))
#' reference_accuracy(result)
#' alone <- audit_test(c(index_positive = 3000, index_negative = 7000),
#'   audited = c(60, 140), cases = c(48, 10)
#' )
#' confint(alone, "prevalence")
#' @export
audit_test <- function(x, data = NULL, s = NULL, truth = NULL, audited = NULL, cases = NULL,
                       subset = NULL, weights = NULL, freq_weights = NULL,
                       cluster = NULL, strata = NULL, verified_by = NULL, positive = NULL, negative = NULL,
                       indeterminate = NULL, missing = "adjust", alpha = 0.05, conf.level = NULL,
                       formula = NULL, complete = FALSE) {
  run_audit(environment(), match.call(), parent.frame())
}

# Fits an audit from the environment `frame` of the call. With `plan`, a list of budget and measures, returns a plan.
run_audit <- function(frame, call, env, plan = NULL) {
  inputs <- match_leading_arguments(frame, "x")
  inputs$s <- "s"
  if (inherits(inputs$x, "formula") || inherits(inputs$data, "formula")) {
    reject_options(
      mget(c("audited", "cases"), frame), c("audited", "cases"), "rows; name their column of true labels in truth"
    )
    return(fit_joint_model("audit", frame, call, env, inputs, plan = plan))
  }
  if (is.data.frame(inputs$x)) raise_error("Give the rows with a formula, as in audit_test(t ~ r, data, truth = gold).")
  options <- capture_options(frame)
  reject_options(options, "truth", "counts; give audited and cases")
  if (!is.null(inputs$data)) raise_error("With counts, name the other arguments: s = , audited = and cases = .")
  request <- if (setequal(names(inputs$x), c("index_positive", "index_negative"))) {
    reject_options(options, get_row_options(), "counts; use a formula")
    list(kind = "counts", counts = as_python_value(as.list(inputs$x)))
  } else {
    read_input(inputs$x, NULL, options, env)
  }
  if (request$kind != "counts") raise_error("Name the counts, as in c(tp = 580, fp = 308, fn = 21, tn = 105).")
  result <- call_python(
    "audit_counts",
    data = request, s = read_reference(frame$s), labels = options$labels, audited = frame$audited, cases = frame$cases,
    alpha = get_call_alpha(frame), plan = plan, complete = check_flag(frame$complete, "complete")
  )
  set_call(result, standardize_call(call, "audit_test", inputs))
}

#' @rdname audit_test
#' @importFrom stats coef
#' @export
coef.audit_test <- function(object, measures = NULL, ...) {
  check_dots(...)
  if (is.null(measures)) return(get_members(object)$estimates)
  rows <- call_method(object, "estimates", measures = unname(measures))
  stats::setNames(rows$estimate, row.names(rows))
}

#' @export
coef.audit_collection <- function(object, measures = NULL, ...) do.call(rbind, lapply(object, coef, measures, ...))

#' @rdname audit_test
#' @export
reference_accuracy <- function(x, level = conf.level, audit_only = FALSE, conf.level = NULL) {
  map_result_frames(x, "audit_test", "audit_test()", "measure", function(result) {
    call_method(
      result, "reference_accuracy", alpha = level_to_alpha(level), audit_only = check_flag(audit_only, "audit_only")
    )
  })
}

#' @rdname audit_test
#' @export
plan_audit <- function(x, ..., budget, measures = NULL) {
  if (missing(budget)) raise_error("Say how many rows can be audited, as in budget = 300.")
  plan <- drop_null(list(budget = budget, measures = unname(measures)))
  if (!missing(x) && inherits(x, c("audit_test", "audit_collection"))) {
    check_dots(...)
    plan_result <- function(result) do.call(call_method, c(list(result, "plan"), plan))
    return(as_audit_plans(if (inherits(x, "audit_test")) plan_result(x) else lapply(x, plan_result)))
  }
  # Reuse the signature of audit_test(), so that the arguments are evaluated in the caller's environment.
  plan_from_data <- audit_test
  body(plan_from_data) <- bquote(run_audit(environment(), quote(plan_audit()), .(parent.frame()), .(plan)))
  as_audit_plans(if (missing(x)) plan_from_data(...) else plan_from_data(x, ...))
}

as_audit_plans <- function(x) if (inherits(x, "audit_plan")) x else structure(x, class = c("audit_plans", "listof"))

#' @method tidy audit_plans
#' @export
tidy.audit_plans <- function(x, ...) {
  cells <- unname(lapply(x, tidy, ...))
  cbind(group = factor(rep(names(x), vapply(cells, nrow, 0L)), names(x)), do.call(rbind, cells))
}

#' @rdname tidiers
#' @method tidy audit_plan
#' @export
tidy.audit_plan <- function(x, ...) {
  check_dots(...)
  tidy(new_result_frame(x$cells, rows = "cell"))
}
