#' Meta-analysis of diagnostic accuracy without a gold standard
#'
#' `pool_studies()` fits a random-effects model with binomial likelihoods, and gives the typical
#' study's bounds, intervals and dilation test. It needs at least three studies, and applies no continuity
#' correction to zero cells. With subgroups it gives a [collection][collections], with a result for each.
#'
#' * `prediction_interval()`: the interval for each measure's true value in a new, similar study.
#' * `heterogeneity()`: the model's three proportions, with the between-study `sd` of each logit,
#'   and `i2`, the share of an observed logit's variance that lies between studies.
#' * `leave_one_out()`: the pool refitted without each study, as a collection. Its plot shows whether
#'   one study decides the result.
#' * `test_subgroups()`: whether the subgroups differ. `p.value` tests that one true value lies
#'   within the bounds of them all, and `apparent.p.value` that their apparent values are equal.
#'
#' @param x For `pool_studies()`, a collection of independent studies or sites from
#'   [dilation_test()]; or a data frame with one study's counts in each row, which is faster, because the
#'   individual studies are then not tested. For the other functions, a result of `pool_studies()`.
#' @param s The reference's accuracy. For a collection, each study keeps its own by default. For a data
#'   frame it is as in [dilation_test()], and may differ by study or by subgroup.
#' @param by The columns, or the parts of the key, that name subgroups, bare or in quotes. By default
#'   they are dplyr's groups, or the `by` of [dilation_test()]. For a collection, `character()` makes
#'   one pool of all.
#' @param complete As in [dilation_test()].
#' @param subset,study,tp,fp,fn,tn,indeterminate,dependence,alpha For a data frame, as in [dilation_test()].
#' @param positives,negatives,sensitivity,specificity,totals For a data frame, as in [dilation_test()].
#' @param invalid `"drop"` leaves out a study with a blank or invalid count, which by default is an error.
#' @param repeats Needed if one article gives several tables: `"separate"` if they are independent
#'   studies, and `"sum"` if they are parts of one.
#' @param covariates A one-sided formula, such as `~ year + setting`, for a [meta-regression][meta_regression].
#' @param measures Measures, as in [tidy()][results].
#' @param progress Whether to show a progress bar. By default, long interactive runs do.
#' @param level,conf.level The confidence level. By default it is the fit's.
#' @return `pool_studies()` gives a list with [these methods][results], and with `verdict`,
#'   `statistic`, `p.value`, `bounds`, `n.studies`, `counts`, `shares`, `heterogeneity`,
#'   `correlation` and `notes`. `leave_one_out()` gives a collection, and the others data frames.
#' @references Chu, H., Nie, L., Cole, S. R. and Poole, C. (2009). Meta-analysis of diagnostic
#'   accuracy studies accounting for disease prevalence. *Statistics in Medicine* 28.
#' @concept meta-analysis
#' @concept systematic review
#' @concept gold standard
#' @examplesIf dilstat_available()
#' diagnosis <- c(sensitivity = 0.95, specificity = 0.9)
#' studies <- dilation_test(Harrison2015, s = diagnosis, by = version)
#' versions <- pool_studies(studies)
#' glance(versions)
#' test_subgroups(versions)
#' overall <- pool_studies(studies, by = character())
#' prediction_interval(overall, c("sensitivity", "specificity"))
#' plot(overall, sroc = TRUE)
#' glance(pool_studies(Harrison2015, s = diagnosis, subset = items == 16))
#' @export
pool_studies <- function(x, s = NULL, by = NULL, repeats = NULL, subset = NULL, study = NULL,
                         tp = NULL, fp = NULL, fn = NULL, tn = NULL, indeterminate = NULL,
                         dependence = NULL, alpha = 0.05, conf.level = NULL, positives = NULL,
                         negatives = NULL, sensitivity = NULL, specificity = NULL, totals = NULL,
                         invalid = NULL, covariates = NULL, complete = FALSE) {
  check_flag(complete, "complete")
  check_string(repeats, "repeats")
  check_string(invalid, "invalid")
  if (inherits(covariates, "formula")) covariates <- deparse1(covariates)
  check_string(covariates, "covariates")
  call <- match.call()
  pooled <- if (is.data.frame(x)) {
    pool_counts(x, environment(), parent.frame())
  } else {
    check_studies(x)
    fit_options <- setdiff(names(call)[-1L], c("x", "s", "by", "repeats", "invalid", "covariates", "complete"))
    if (length(fit_options)) {
      raise_error(fit_options[1L], " does not apply to studies that are already fitted. Give it to dilation_test().")
    }
    pool_results(x, environment(), parent.frame())
  }
  set_call(pooled, standardize_call(call, "pool_studies"))
}

# Pools a data frame of counts. `frame` is the environment of the call to pool_studies(), as in pool_results().
pool_counts <- function(x, frame, env) {
  options <- capture_options(frame)
  request <- read_input(x, NULL, options, env)
  if (request$kind != "studies") {
    raise_error("These are rows, and no counts of studies. Pool dilation_test(t ~ r | site, data, s).")
  }
  s <- read_reference_argument(frame, "s", x, env)
  if (is.null(s)) raise_missing_reference()
  pooled <- call_python(
    "pool_counts",
    data = request, s = subset_references(s, request), labels = if (length(options$labels)) options$labels,
    dependence = frame$dependence,
    alpha = get_call_alpha(frame), repeats = frame$repeats, invalid = frame$invalid, covariates = frame$covariates,
    complete = frame$complete
  )
  restore_key_types(pooled, attr(request, "keys"))
}

pool_results <- function(x, frame, env) {
  keys <- union(sub("_key$", "", get_members(x)$keys), get_members(x)[["columns"]])
  by <- get_column_names(list(by = resolve_pronouns(substitute(by, frame), keys, env), frame = frame), "by", keys)
  pooled <- call_method(
    x, "pool", by = if (!is.null(by)) as.list(unname(by)), s = read_reference(frame$s), repeats = frame$repeats,
    invalid = frame$invalid, covariates = frame$covariates, complete = frame$complete
  )
  restore_key_types(pooled, get_typed_keys(x))
}

check_studies <- function(x) {
  if (!inherits(x, "dilation_collection") || inherits(x, "result_collection")) {
    raise_error(
      "Expected the results of several studies, as dilation_test() gives for a frame of counts; got ",
      describe_class(x), "."
    )
  }
  x
}

#' @rdname pool_studies
#' @export
prediction_interval <- function(x, measures = NULL, level = conf.level, conf.level = NULL) {
  map_result_frames(x, "pooled_test", "pool_studies()", "measure", function(result) {
    call_method(result, "prediction_interval", alpha = level_to_alpha(level), measures = unname(measures))
  })
}

#' @rdname pool_studies
#' @export
heterogeneity <- function(x) {
  map_result_frames(x, "pooled_test", "pool_studies()", "proportion", function(result) result$heterogeneity)
}

#' @rdname pool_studies
#' @export
leave_one_out <- function(x, progress = NULL) {
  call_method(check_class(x, "pooled_test", "pool_studies()"), "leave_one_out", progress = resolve_progress(progress))
}

#' @rdname pool_studies
#' @export
test_subgroups <- function(x) {
  new_result_frame(
    as.data.frame(call_method(check_class(x, "pooled_collection", "pool_studies() with subgroups"), "test_subgroups")),
    rows = "measure"
  )
}

#' The table and the forest plot of a meta-analysis
#'
#' Shows the studies of a systematic review by subgroup, with their counts, apparent values, bounds and
#' intervals, and the
#' pooled rows. The plot is about 9 inches wide, and needs an inch of height for every five rows; it
#' shrinks to fit a smaller figure. `autoplot(x, kind = "review")` gives it as a ggplot, and takes
#' the same arguments.
#'
#' @inheritParams compare_tests
#' @param x The results of several studies, from [dilation_test()].
#' @param measures The measures to show, side by side.
#' @param pooled Whether to add the pooled rows; or a result of [pool_studies()], to pool with other than the
#'   default options.
#' @param prediction Whether to add the prediction intervals to them.
#' @param columns By default `"counts"`, `"apparent"`, `"bounds"` and `"conf.int"`. The others are
#'   `"reference"`, `"nobs"`, `"p.value"` and `"verdict"`.
#' @param study_columns Columns of the frame of studies, such as each one's threshold, to show after its name.
#' @param labels New names for studies and subgroups, as in `c("Short form" = "16 items")`: the new
#'   name first. They may hold [raw_latex()].
#' @param caption,notes The title and further notes. `notes = FALSE` turns all notes off.
#' @param col A colour, in place of greys.
#' @param ... Arguments of [plot.default()], such as `main`.
#' @return `review_table()` gives a [table][compare_tests], and `review_plot()` gives `x`, invisibly.
#' @concept meta-analysis
#' @concept systematic review
#' @examplesIf dilstat_available()
#' studies <- dilation_test(Harrison2015, s = c(sensitivity = 0.95, specificity = 0.9), by = version)
#' review_table(studies, "sensitivity", index_name = "IQCODE")
#' review_plot(studies)
#' @export
review_table <- function(x, measures = c("sensitivity", "specificity"), pooled = TRUE, prediction = TRUE,
                         columns = NULL, labels = NULL, digits = 2, caption = NULL, notes = NULL,
                         index_name = NULL, reference_name = NULL, study_columns = NULL) {
  check_studies(x)
  options <- list(
    study_columns = unname(study_columns),
    columns = if (!is.null(columns)) translate_row_names(unname(columns)), caption = check_string(caption, "caption"),
    notes = unname(notes), index_name = check_string(index_name, "index_name"),
    reference_name = check_string(reference_name, "reference_name")
  )
  options <- c(options, read_review_options(measures, pooled, prediction, labels, digits))
  do.call(call_method, c(list(x, "review_table"), options))
}

read_review_options <- function(measures = NULL, pooled = TRUE, prediction = TRUE, labels = NULL, digits = NULL, ...) {
  check_dots(...)
  is_result <- inherits(pooled, c("pooled_test", "pooled_collection"))
  if (!is_result && !isTRUE(pooled) && !isFALSE(pooled)) {
    raise_error("pooled must be TRUE, FALSE or what pool_studies() gave.")
  }
  drop_null(list(
    measures = unname(measures), pooled = if (is_result) list(recipe = get_recipe(pooled)) else pooled,
    prediction = check_flag(prediction, "prediction"), labels = invert_renaming(labels, "labels"), digits = digits
  ))
}

create_review_layer <- function(x, ...) {
  do.call(new_recipe_layer, c(list(check_studies(x), kind = "review"), read_review_options(...)))
}

#' @rdname review_table
#' @export
review_plot <- function(x, measures = c("sensitivity", "specificity"), pooled = TRUE, prediction = TRUE,
                        labels = NULL, digits = 2, ..., col = NULL) {
  plot_layer(x, create_review_layer(x, measures, pooled, prediction, labels, digits), col, NULL, FALSE, ...)
}
