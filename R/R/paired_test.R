#' Compare tests or classifiers on the same rows, without a gold standard
#'
#' Compares the accuracy of tests that were applied to the same rows. The bounds on a difference are much
#' narrower than the two tests' own bounds suggest, because both are evaluated against the same unknown true
#' status. Their errors may depend in any way on each other and on the reference's errors.
#'
#' With two tests, the result describes the first minus the second. With more, its frames have rows
#' for every pair, and its summary and plot show the ranks.
#'
#' @section Survey designs:
#' Given a design of the survey package, these models use its weights, strata and first-stage clusters, and
#' treat the clusters as sampled with replacement. Replicate weights and calibration are an error.
#'
#' @inheritParams dilation_test
#' @param x A formula, `a + b ~ reference`, with `| site` for groups.
#' @param truth A column of true labels, which is `NA` in the rows that were not audited, as in
#'   [audit_test()]. Then `s` is optional, and so is the reference: write `~ 1` for none. With both
#'   `truth` and `s`, a score or a pair of scores can have at most 16 combinations of values.
#' @param data A data frame, a table with named dimensions, or a design of the survey package.
#' @return A list with [these methods][results], and with `names` and `bounds`; or for groups
#'   a [collection][collections] of them. The measures are `"sensitivity"`, `"specificity"`,
#'   `"youden"`, `"ppv"`, `"npv"`, `"accuracy"` and `"f1"`.
#' @seealso [difference()], [ranking()], [breakdown()]
#' @concept gold standard
#' @concept label noise
#' @concept model comparison
#' @examplesIf dilstat_available()
#' angiography <- c(sensitivity = 0.98, specificity = 0.98)
#' result <- paired_test(history + exercise ~ r, CASS, s = angiography)
#' result
#' plot(result)
#' @export
paired_test <- function(x, data = NULL, s = NULL, subset = NULL, weights = NULL, freq_weights = NULL,
                        cluster = NULL, strata = NULL, verified_by = NULL, positive = NULL, negative = NULL,
                        indeterminate = NULL, missing = "adjust", case_control_prevalence = NULL,
                        alpha = 0.05, conf.level = NULL, formula = NULL, truth = NULL, complete = FALSE) {
  fit_joint_model("paired", environment(), match.call(), parent.frame())
}

# Fits a model of the joint counts of several columns. `frame` is the environment of the user's call.
fit_joint_model <- function(model, frame, call, env, inputs = match_leading_arguments(frame), ...) {
  options <- c(capture_options(frame), model = model)
  if (!inherits(inputs$x, "formula") && !inherits(inputs$data, "formula")) {
    raise_error("Give a formula and its data, as in ", if (model == "roc") "score ~ r" else "a + b ~ r", ".")
  }
  request <- read_input(inputs$x, inputs$data, options, env)
  result <- call_python(
    "fit_joint",
    data = request, model = model, s = read_reference(get(inputs$s, frame)), labels = options$labels,
    case_control_prevalence = read_prevalence(frame$case_control_prevalence), alpha = get_call_alpha(frame),
    complete = check_flag(frame$complete, "complete"), ...
  )
  set_call(restore_key_types(result, attr(request, "keys")), standardize_call(call, paste0(model, "_test"), inputs))
}

get_call_alpha <- function(frame) {
  resolve_alpha(frame$alpha, frame$conf.level, !eval(quote(base::missing(alpha)), frame))
}

#' Differences between tests or groups (fairness), and ranks
#'
#' * `difference()`: one test or score minus another, as a result. For a collection from [dilation_test()], one
#'   group minus another, such as the gap in false positive rates in a fairness audit. Each group keeps its own
#'   `s`; if that is a range, each
#'   may have its own value in it. The intervals allow for clusters and strata that the groups share.
#' * `differences()`: a row for every pair and measure, with its bounds, interval, p-value and
#'   verdict. With three or more, the adjusted p-values come from a step-down procedure that accounts for the
#'   correlation between pairs (Romano and Wolf 2005).
#' * `ranking()`: simultaneous confidence limits for the rank of each test. `best` is 1 plus the number of tests
#'   that are significantly better. The tests marked `unbeaten` form a confidence set for the best test.
#'
#' @param x A result of [paired_test()], or of [roc_test()] or [multiclass_test()] with several terms.
#'   `differences()` and
#'   `ranking()` also take a collection of them, and `difference()` a collection of [dilation_test()].
#' @inheritParams dilation_test
#' @param first,second The names of the two tests or groups, with or without quotes. Omit them if there are only
#'   two. A group is
#'   its key, in quotes if it is text, or a list of the key's parts.
#' @param measure,measures By default, `ranking()` takes Youden's index or the AUC, and
#'   `differences()` the [default measures][results]. For `"fpr"`, `"fnr"` and `"lr_negative"`, lower is better.
#' @param level,conf.level The confidence level. By default it is the fit's.
#' @return `difference()` gives a result with [these methods][results], and the others data frames.
#' @concept fairness
#' @concept equalized odds
#' @concept subgroup comparison
#' @examplesIf dilstat_available()
#' readers <- paired_test(B + C + D + E ~ A, Carcinoma, s = c(sensitivity = 0.95, specificity = 0.95))
#' ranking(readers, "accuracy")
#' tidy(difference(readers, B, D), measures = "sensitivity")
#'
#' arrests <- c(sensitivity = 0.9, specificity = 1)
#' races <- dilation_test(I(decile_score >= 5) ~ two_year_recid | race, Compas, s = arrests)
#' summary(difference(races, "African-American", "Caucasian"), measures = c("fpr", "fnr"))
#' @export
difference <- function(x, first = NULL, second = NULL, complete = FALSE) {
  check_flag(complete, "complete")
  if (is_collection(x) && inherits(x[[1L]], "dilation_test")) return(subtract_groups(x, first, second, complete))
  if (is_collection(x)) {
    raise_error(
      "A difference between groups needs dilation_test() of one binary test, as in I(score >= 5) ~ r | group, ",
      "without s_by. To compare two tests within a group, pick it: x[[", deparse1(names(x)[1L]), "]]."
    )
  }
  check_class(x, comparable_classes, comparable_producers)
  first <- get_test_name(x, "first")
  call_method(x, "difference", first = first, second = get_test_name(x, "second"), complete = complete)
}

# Returns the group with the key `first` less that with the key `second`, in the collection `x`.
subtract_groups <- function(x, first, second, complete) {
  find_group <- function(key) {
    if (is.list(key) || length(key) > 1L) return(match_keys(x, as.list(key)))
    if (format_key(key) %in% names(x)) match(format_key(key), names(x)) else match_key_values(x, key)
  }
  keys <- drop_null(list(first, second))
  indices <- if (length(keys)) lapply(keys, find_group) else as.list(seq_along(x))
  if (!identical(lengths(indices), c(1L, 1L)) || anyDuplicated(unlist(indices))) {
    raise_error(
      "first and second must name two different groups. The names are ",
      toString(dQuote(names(x), FALSE), width = 200L), "."
    )
  }
  call_method(subset_collection(x, unlist(indices)), "difference", complete = complete)
}

comparable_classes <- c("paired_test", "roc_test", "multiclass_test")
comparable_producers <- "paired_test(), roc_test() or multiclass_test()"

# Returns the name of the test or score in argument `option` of the calling function, which may be bare.
get_test_name <- function(x, option, frame = parent.frame()) {
  test_names <- get_first_result(x)[["names"]]
  term <- do.call(substitute, list(as.name(option), frame))
  if (is.call(term) && deparse_term(term) %in% test_names) return(deparse_term(term))
  if (is_embraced(term)) term <- inline_quosure(eval(as.call(list(rlang::enquo, as.name(option))), frame), test_names)
  options <- stats::setNames(list(term, frame), c(option, "frame"))
  check_string(
    tryCatch(get_column_names(options, option, test_names), dilstat_no_column = function(e) deparse_term(term)), option
  )
}

#' @rdname difference
#' @export
differences <- function(x, measures = NULL) {
  map_result_frames(
    x, comparable_classes, comparable_producers, NULL,
    function(result) call_method(result, "differences", measures = unname(measures))
  )
}

#' @rdname difference
#' @export
ranking <- function(x, measure = NULL, level = conf.level, conf.level = NULL) {
  rows <- if (inherits(x, c("roc_test", "roc_collection"))) "score" else "test"
  if (inherits(x, c("multiclass_test", "multiclass_collection"))) rows <- "classifier"
  map_result_frames(
    x, comparable_classes, comparable_producers, rows,
    function(result) call_method(result, "ranking", measure = measure, alpha = level_to_alpha(level))
  )
}
