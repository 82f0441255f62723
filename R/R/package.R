#' dilstat: diagnostic accuracy without a gold standard
#'
#' A diagnostic test or classifier is usually evaluated against an imperfect gold standard: a reference test
#' that makes errors, a composite reference, or labels with label noise. Its accuracy can then only be bounded.
#' It may even be a *dilation*: a test whose every result widens the range of probabilities of the condition.
#' dilstat gives the bounds, confidence intervals and a test.
#'
#' @section Where to start:
#' * `vignette("dilstat")` goes through an analysis.
#' * [dilation_test()] takes rows, a table, counts, a survey design or a frame of studies. It needs
#'   the reference's sensitivity and specificity, as values, ranges or other [references].
#' * [Results][results] have `summary()`, `confint()`, `tidy()` and `glance()`, [plots] and
#'   [update()][update.dilation_test]. Several results make a [collection][collections].
#' * [paired_test()] says which of several tests is better, [roc_test()] judges a score, and
#'   [audit_test()] uses true labels for some rows in place of an assumed accuracy. [multiclass_test()] handles
#'   more than two classes, and [difference()] compares groups, as in a fairness audit.
#' * [pool_studies()], [review_table()] and [review_plot()] give the meta-analysis, table and forest plot of a
#'   systematic review.
#' * [breakdown()] and [dilator_set()] show how far the conclusion depends on the assumed accuracy of the reference.
#' * [post_test()], [conf_set()] and [test_minimum()] give post-test probabilities, a joint confidence set and a
#'   test of minimum accuracy.
#' * [compare_tests()] makes a table for a paper, and [describe_methods()] its methods paragraph, for reporting
#'   under STARD.
#' * [save_result()] writes a JSON file that both R and Python open.
#' * [rejection_rates()] and [sample_size()] plan a study.
#'
#' @section Python:
#' Rows are counted in R, and the statistics run in Python. [install_dilstat()] says how that is
#' set up. A result is a plain list, which prints and tidies without Python.
#'
#' @references Obradović, F. and Ziegler, G. (2024). Binary Classifiers as Dilations.
#'   `citation("dilstat")` gives the entries to cite.
#' @concept gold standard
#' @concept imperfect reference standard
#' @concept diagnostic accuracy
#' @keywords package
"_PACKAGE"
