#' Accuracy of a test against an imperfect gold standard, and the test of dilation
#'
#' An index test (a diagnostic test, a classifier, a rater) is compared with a reference that also makes errors:
#' an imperfect gold standard, a composite reference, or labels with label noise. Its sensitivity and
#' specificity are then only known to lie in a set. If that
#' set contains a test no better than chance, the index test is a *dilation*: either result widens
#' the range of probabilities of the condition. Rejecting that null hypothesis shows that the
#' index test is informative.
#'
#' @section Verification bias and composite references:
#' If only some rows have a reference result, leave the others as `NA`. By default the estimates are corrected
#' for this partial verification; see `missing` and `verified_by`. If rows received different references
#' (differential verification), use `s_by`. A composite reference can be written in the formula, as in `t ~
#' I(culture == "pos" | smear == "pos")`; `s` is then the accuracy of the composite.
#'
#' @section Survey designs:
#' Given a design of the survey package, `dilation_test()` takes the covariance from that package, and the
#' degrees of freedom from the sampling units below. `subset(design, ...)` and `subset =` give the same result.
#' Rows with weight 0 are outside the domain, but their clusters still count as sampled.
#'
#' * `svydesign()`, with any calibration, `fpc` or `pps`: its first-stage clusters and strata. The survey
#'   package cannot `subset()` a clustered `pps` design, so use `subset =`.
#' * `twophase()`: the units of the phase with fewer degrees of freedom. First-phase units with neither `probs`
#'   nor `fpc` are treated as sampled with replacement, whereas the survey package's default method treats them
#'   as a census.
#' * Replicate weights: rows whose replicate weights have a correlation above 0.75 form one cluster, so that
#'   rounding and calibration do not hide the clusters. The degrees of freedom are the numerical rank of the
#'   clusters' centred weights, and at most any `degf` that you set.
#'
#' For `xdesign()`, `multiphase()` and `multiframe()`, pass the estimates of `svymean()` to [survey_shares()].
#'
#' @section Labels:
#' `1`, `TRUE`, `"yes"`, `"pos"`, `"positive"`, `"+"`, `"detected"` and the like are positive,
#' whatever their case, outer spaces or order in a factor. Any other coding needs `positive`, and
#' a third value needs `indeterminate`. `NA`, blank text and haven's missing-value codes are
#' missing. A haven column is read by its value labels, and options may name its codes. The same rules apply to
#' comparisons in a formula or in `subset`, so `I(result == "pos")` is true for "POS". As always in R, `%in%` is
#' never `NA`. An integer64 column is read as doubles, and a list column of single values as a vector.
#'
#' @section Columns:
#' You can name a column without quotes (`cluster = clinic`), in quotes, through a variable that holds its name,
#' or as `~ clinic`. Inside your own function, pass an argument on as `{{ column }}`. That also works in the
#' formula, as in `{{ test }} ~ swab`.
#'
#' @section Conditions:
#' Errors have the class `dilstat_error`; also `dilstat_not_estimable` if the table has too few observations, or
#' `dilstat_python_error` if Python is not set up. Warnings have the class
#' `dilstat_warning`.
#'
#' @param x One of:
#'   * a formula: `index ~ reference`, with `a + b ~ reference` for several classifiers and
#'     `| site + year` for groups. A term may be any R expression, such as `I(score > 0.5)`;
#'   * a table, read by its labels, or a bare 2 x 2 matrix with `layout`;
#'   * counts named `tp`, `fp`, `fn` and `tn`, and any `unverified_positive` and `unverified_negative`;
#'   * shares from [survey_shares()];
#'   * a data frame of rows with the columns `t` and `r`;
#'   * a data frame with one study's `tp`, `fp`, `fn` and `tn` in each row.
#' @param data For a formula: a data frame, a table with named dimensions, or a design of the
#'   survey package, which then computes the covariance. The groups of dplyr's `group_by()` each
#'   get a result.
#' @param s The reference's accuracy: `c(sensitivity = 0.9, specificity = 1)`; a list with a
#'   range for either, `list(sensitivity = c(0.8, 0.9), specificity = 1)`; or one of the
#'   [references]. An unnamed pair is an error unless its two values are equal.
#'   A limit on the share of wrong results is `c(error_rate = 0.05)`, in a list if it has ranges too.
#'   For several tables it may be a list of these named by group. For studies it may name columns. The names
#'   `se` and `sp` are also accepted.
#' @param s_by The column by which the reference differs, which may be the index test; for counts, `"t"`.
#'   `s` is then a list with an accuracy for each of its values (for counts, `positive` and `negative`), which
#'   holds among the rows with that value. The result, of class `"differential_test"`, is for all rows together.
#' @param formula The formula, as an alternative to passing it in `x`.
#' @param subset The rows or studies to use: a condition, evaluated in `data`, or row numbers.
#' @param weights,cluster,strata Sampling weights, clusters and strata, evaluated in `data`.
#'   Clusters are nested within strata.
#' @param freq_weights Frequency weights: the number of observations that each row represents. Unlike sampling
#'   weights, they
#'   add to the sample size.
#' @param dependence A restriction on the dependence between the two tests' errors: `"wrongly_agree_y1"`,
#'   `"wrongly_agree_y0"`, `"wrongly_agree_both"`, `"independent"`, or [odds_ratio_limits()].
#' @param method `"auto"` is the likelihood-ratio test, with its `"exact"` tail unless the closed
#'   form, `"lr"`, would agree. `"bcs"` is the paper's test. The others are `"rsw"` and `"goodman"`.
#' @param alpha,conf.level The significance level, between 0 and 0.5; or in its place the
#'   confidence level, `1 - alpha`.
#' @param positive,negative The label or labels of each class, or a named list of them by column.
#'   `negative = "rest"` is every label that is not positive.
#' @param indeterminate What to do with each further label, as in `c(invalid = "drop")`:
#'   `"drop"`, `"positive"` or `"negative"`. A named list of these gives them by column. For studies:
#'   `"drop"` or a cell, by column.
#' @param missing How to treat a row that lacks one of the two results. `"adjust"` assumes that the result is
#'   missing at random given the other one, which corrects for verification bias. `"drop"` omits the row, and
#'   `"raise"` gives an error.
#' @param verified_by Other columns that influenced whether a row received the reference test:
#'   a name, names in quotes, or a formula such as `~ sex + age_group`.
#' @param case_control_prevalence For a case-control sample, in which the reference's two classes were sampled
#'   separately, the prevalence in the population: a value, a range, or a list of them named by group.
#' @param t,r Without a formula, the names of the index test and the reference among the table's
#'   dimensions or the data frame's columns. By default they are `"t"` and `"r"`.
#' @param layout For a matrix, a table whose axes are not named as `t` and `r`, or four unnamed
#'   counts, row by row: `"paper"` (tn, fn; fp, tp), `"textbook"`
#'   (tp, fp; fn, tn) or `"sklearn"` (tn, fp; fn, tp).
#' @param study For a data frame of studies, the column or columns of their names.
#' @param by Without a formula, the columns of a data frame that make groups. For studies they are
#'   the subgroups of [pool_studies()], as are dplyr's groups.
#' @param tp,fp,fn,tn For a data frame of studies, the columns of counts, if their names are not recognised;
#'   or expressions in the columns, such as `fn = n1 - tp`.
#' @param positives,negatives For a data frame of studies, the columns of the reference's class
#'   totals, tp + fn and fp + tn. Each replaces one cell of its class.
#' @param sensitivity,specificity For a data frame of studies, the columns of the index test's apparent
#'   rates, as proportions or percentages. With its class total, each replaces both cells.
#' @param totals For a data frame of studies, whether to `"drop"` or `"keep"` a row that sums others
#'   but is not named as a total, or the reverse. By default it is an error. A row that does both is
#'   always dropped, with a warning.
#' @param thresholds,direction Cut-offs for a score on the left of the formula: numbers, or levels of
#'   an ordered factor. A row is positive when `score direction threshold`, with `">="`, `">"`, `"<="` or `"<"`.
#' @param adjust For several tables, the adjustment of p-values: one of
#'   [stats::p.adjust.methods], `"sidak"` or `"holm-sidak"`. `"auto"` is `"holm"` or, for thresholds,
#'   the more powerful `"search"`, which accounts for the correlation between thresholds.
#' @param joint For a set of accuracies, use the paper's joint minimisation, whose validity is
#'   conjectured, in place of the largest p-value over the set.
#' @param seed A seed for the simulated critical values. Without one the result is the same on every run.
#'   [set.seed()] has no effect.
#' @param progress Whether to show a progress bar. By default, long interactive runs do.
#' @param complete If `TRUE`, also store the confidence intervals and the summary, so that a saved
#'   result gives them without Python. By default they are computed when you request them, which makes the fit faster.
#'
#' @return A plain list of class `c("dilation_test", "htest")`, which holds counts and no rows:
#'   * `statistic`, `critical.value`, `p.value`, `reject`, `alpha` and `method`: the test;
#'   * `verdict`: `"informative"`, `"inverted"`, `"dilation not rejected"` or
#'     `"independence not rejected"`; or, with no test and a `reason`, `"incompatible"` or
#'     `"not estimable"`;
#'   * `bounds`: each measure's `lower` and `upper` bound, and its `apparent` value;
#'   * `table`, `nobs`, `s`, `prevalence`, `n.incomplete`, `n.dropped`,
#'     `n.unresolved` (if any), `n.clusters`, `design.effect`, `notes` and the `call`.
#'
#'   Several classifiers, groups, studies or thresholds give a [collection][collections]: a named list
#'   of such results. Both can be saved with [saveRDS()], and they [print and tidy][results]
#'   without Python.
#' @references Obradović, F. and Ziegler, G. (2024). Binary Classifiers as Dilations.
#' @seealso [pool_studies()], [conf_set()], [post_test()], [dilator_set()], [breakdown()], [compare_tests()]
#' @concept gold standard
#' @concept verification bias
#' @concept composite reference
#' @concept label noise
#' @concept sensitivity and specificity
#' @examplesIf dilstat_available()
#' pcr <- c(sensitivity = 0.9, specificity = 1)
#' result <- dilation_test(t ~ r, Ai2020, s = pcr)
#' result
#' summary(result)
#'
#' dilation_test(c(tp = 113, fp = 25, fn = 21, tn = 120), s = pcr)$p.value
#' dilation_test(BinaxNOW, s = list(sensitivity = c(0.8, 0.9), specificity = 1))
#' @export
dilation_test <- function(x, data = NULL, s, subset = NULL, weights = NULL, freq_weights = NULL,
                          cluster = NULL, strata = NULL, dependence = NULL, method = "auto",
                          alpha = 0.05, positive = NULL, indeterminate = NULL, missing = "adjust",
                          t = NULL, r = NULL, layout = NULL, study = NULL, thresholds = NULL,
                          direction = ">=", adjust = "auto", joint = FALSE, seed = NULL,
                          complete = FALSE, negative = NULL, verified_by = NULL,
                          case_control_prevalence = NULL, formula = NULL, conf.level = NULL,
                          progress = NULL, by = NULL, tp = NULL, fp = NULL, fn = NULL, tn = NULL,
                          positives = NULL, negatives = NULL, sensitivity = NULL, specificity = NULL,
                          totals = NULL, s_by = NULL) {
  inputs <- match_leading_arguments(environment())
  alpha <- resolve_alpha(alpha, conf.level, !base::missing(alpha))
  options <- c(
    capture_options(environment()),
    list(thresholds = thresholds, direction = if (!identical(direction, ">=")) check_string(direction, "direction")),
    list(case_control_prevalence = case_control_prevalence)
  )
  options <- resolve_s_by(options, inputs)
  request <- read_input(inputs$x, inputs$data, options, parent.frame())
  result <- call_python(
    "fit",
    data = request,
    s = subset_references(read_reference_argument(environment(), inputs$s, inputs$x, parent.frame()), request),
    labels = options$labels, dependence = dependence, method = method, alpha = alpha,
    adjust = translate_adjustment(adjust),
    case_control_prevalence = read_prevalence(case_control_prevalence),
    joint = check_flag(joint, "joint"), rng = seed, complete = check_flag(complete, "complete"),
    progress = resolve_progress(progress), s_by = options$count_s_by
  )
  set_call(restore_key_types(result, attr(request, "keys")), standardize_call(match.call(), "dilation_test", inputs))
}

# Returns `options` with a `model` if rows have `s_by`, so that they are counted jointly. For named counts,
# `s_by` is a name and not a column, so it moves to `count_s_by`.
resolve_s_by <- function(options, inputs) {
  if (!is_option_set(options, "s_by")) return(options)
  reject_options(options, "thresholds", "a reference that differs by row (s_by)")
  is_counts <- is.null(inputs$data) && is.null(dim(inputs$x)) && "tp" %in% tolower(names(inputs$x))
  if (!is_counts) return(c(options, model = "differential"))
  c(options[names(options) != "s_by"], count_s_by = check_string(get_column_names(options, "s_by", "t"), "s_by"))
}

# Returns the elements of `s` for the selected studies if `s` has one for each row, and otherwise `s`.
subset_references <- function(s, request) {
  is_by_row <- is.list(s) && is.null(names(s)) && identical(length(s), attr(request, "study_count"))
  if (!is_by_row || length(attr(request, "selected_rows")) == length(s)) return(s)
  if (!all(vapply(s, function(x) !is.null(names(x)), NA)) && length(s) == 2L) return(s) # two ranges
  s[attr(request, "selected_rows")]
}

# Converts `x` for Python. Its names identify groups, unless they are the percentages from quantile().
read_prevalence <- function(x) {
  if (is.list(x)) lapply(x, unname) else if (all(endsWith(c(names(x), "%"), "%"))) unname(x) else as.list(x)
}

translate_adjustment <- function(adjust) {
  python_names <- c(BH = "fdr_bh", fdr = "fdr_bh", BY = "fdr_by", hochberg = "simes-hochberg")
  if (isTRUE(adjust %in% names(python_names))) python_names[[adjust]] else adjust
}
