#' Accuracy of multiclass classifiers under label noise
#'
#' Bounds and intervals for classifiers with any number of classes, judged by labels that may be
#' wrong. It needs a limit on the labels' error rate, true labels for some rows, or both.
#'
#' The measures are `"accuracy"`, and two means over the reference's classes: `"balanced_accuracy"`
#' of recall, and `"macro_f1"`. Their bounds are always valid, and the notes say when they may be wider than
#' necessary. The verdict is `"informative"` if balanced accuracy is shown to exceed 1 / classes.
#'
#' Labels that differ only in case, spaces or type are one class. A row that lacks a prediction or the
#' reference's label is dropped, by default with a warning.
#'
#' @inheritParams dilation_test
#' @param x A formula, `a + b ~ label`, with `| site` for groups. For `by_class()`, a result or a
#'   collection of them.
#' @param data A data frame, a confusion matrix with named dimensions, or a design of the survey package.
#' @param s The greatest share of wrong labels, as in `c(error_rate = 0.05)`. An audit needs none.
#' @param truth The column of true classes, which is `NA` in the rows that were not audited. The audit
#'   must be random given the stratum, `verified_by`, and whether every classifier agrees with the label.
#' @param level The confidence level. By default it is the fit's.
#' @return A list with [these methods][results], or for groups a [collection][collections] of them.
#'   `by_class()` gives a data frame with each class's precision, recall and F1 against the rest.
#' @seealso [difference()], [ranking()], [breakdown()]
#' @concept label noise
#' @concept noisy labels
#' @examplesIf dilstat_available()
#' result <- multiclass_test(predicted ~ label, CIFAR10, s = c(error_rate = 0.01))
#' result
#' head(by_class(result))
#' plot(result, "recall")
#' @export
multiclass_test <- function(x, data = NULL, s = NULL, truth = NULL, subset = NULL, weights = NULL,
                            freq_weights = NULL, cluster = NULL, strata = NULL, verified_by = NULL,
                            missing = "adjust", alpha = 0.05, conf.level = NULL, formula = NULL, complete = FALSE) {
  inputs <- c(match_leading_arguments(environment(), "x")[c("x", "data")], s = "s")
  fit_joint_model("multiclass", environment(), match.call(), parent.frame(), inputs)
}

#' @rdname multiclass_test
#' @export
by_class <- function(x, level = conf.level, conf.level = NULL) {
  map_result_frames(
    x, "multiclass_test", "multiclass_test()", NULL,
    function(result) call_method(result, "by_class", alpha = level_to_alpha(level))
  )
}

#' An image classifier against the labels of the CIFAR-10 test set
#'
#' @format A row for each of 10,000 images, with the `predicted` class and the test set's `label`.
#' @source Counted from <https://github.com/cleanlab/label-errors> (Apache-2.0). The predictions are from
#'   Northcutt, Athalye and Mueller (2021), and the labels from Krizhevsky (2009).
#' @examples
#' table(CIFAR10)
"CIFAR10"
