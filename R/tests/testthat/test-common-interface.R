# Every common method, on every kind of result and collection.
skip_without_python()
set.seed(22)
truth <- rbinom(600, 1, 0.4)
rows <- data.frame(
  x = round(rnorm(600, 2 * truth)), z = round(rnorm(600, truth)), r = abs(truth - rbinom(600, 1, 0.05)),
  gold = ifelse(runif(600) < 0.3, truth, NA), site = c("north", "south")
)
rows <- transform(rows, a = x >= 1, b = z >= 1, c = x >= 2)
accuracy <- c(sensitivity = 0.95, specificity = 0.95)

# Each function fits one kind of result under the reference accuracy `s`.
single_test_models <- list(
  table = function(s) dilation_test(a ~ r, rows, s),
  pooled = function(s) pool_studies(Harrison2015, s),
  audit = function(s) audit_test(a ~ r, rows, s, truth = gold)
)
one_subject_models <- c(single_test_models, list(
  paired = function(s) paired_test(a + b ~ r, rows, s),
  difference = function(s) difference(paired_test(a + b + c ~ r, rows, s), c, a),
  roc = function(s) roc_test(x ~ r, rows, s),
  auc_difference = function(s) difference(roc_test(x + z ~ r, rows, s))
))
models <- c(one_subject_models, list(
  ranks = function(s) paired_test(a + b + c ~ r, rows, s),
  scores = function(s) roc_test(x + z ~ r, rows, s),
  tables = function(s) dilation_test(a + b ~ r | site, rows, s),
  selection = function(s) dilation_test(BinaxNOW, s = s)[3:2],
  thresholds = function(s) dilation_test(x ~ r, rows, s, thresholds = 0:2),
  audit_groups = function(s) audit_test(a ~ r | site, rows, s, truth = gold),
  paired_groups = function(s) paired_test(a + b ~ r | site, rows, s),
  roc_groups = function(s) rev(roc_test(x ~ r | site, rows, s)),
  subgroups = function(s) pool_studies(Harrison2015, s, by = version)
))
results <- suppressWarnings(lapply(models, function(fit_model) fit_model(accuracy)))

get_lower_limits <- function(intervals) unname(intervals[, "lower"])

for (name in names(models)) {
  result <- results[[name]]

  test_that(paste(name, "has bounds, intervals, frames, a summary, a plot and a methods paragraph"), {
    estimates <- tidy(result, conf.int = TRUE)
    is_lower <- endsWith(estimates$term, "_lower")
    expect_identical(estimates$conf.low[is_lower], get_lower_limits(confint(result)))
    expect_true(all(get_lower_limits(confint(result, level = 0.99)) <= estimates$conf.low[is_lower], na.rm = TRUE))
    expect_equal(tidy(result, measures = unique(estimates$measure))$estimate, estimates$estimate)
    for (frame in list(as.data.frame(result), glance(result))) expect_gt(nrow(frame), 0)
    expect_gt(min(nobs(result)), 0)
    expect_output(print(result))
    expect_s3_class(summary(result, digits = 4), "dilation_table")
    expect_s3_class(toLatex(result), "Latex")
    expect_gt(nrow(capture_plot_text(plot(result))), 3)
    expect_match(describe_methods(result), "95%")
  })

  test_that(paste(name, "has apparent intervals, which are those under a perfect reference"), {
    # An audit's apparent values ignore its true labels.
    counterpart <- switch(name, audit = models$table, audit_groups = function(s) dilation_test(a ~ r | site, rows, s))
    expected <- confint((counterpart %||% models[[name]])(perfect), 1)
    expect_equal(confint(result, 1, apparent = TRUE), expected, tolerance = 1e-6)
  })

  test_that(paste(name, "round-trips through save_result() and load_result()"), {
    restored <- load_result(save_result(result, tempfile(fileext = ".json")))
    expect_identical(class(restored), class(result))
    expect_equal(tidy(restored, conf.level = 0.9), tidy(result, conf.level = 0.9), tolerance = 1e-9)
    expect_equal(glance(restored), glance(result), tolerance = 1e-9)
  })

  if (!name %in% c("ranks", "scores")) {
    test_that(paste(name, "has breakdown values"), {
      values <- tidy(breakdown(result))
      expect_identical(values$reference, rep(c("sensitivity", "specificity", "both"), nrow(glance(result))))
      expect_identical(tail(names(values), 2), c("estimate", "limit"))
    })
  }

  if (!is_collection(result)) {
    test_that(paste(name, "has a sweep, whose rows at the assumed accuracy equal the fit"), {
      sweep <- sweep_reference(result, sensitivity = c(0.9, 0.95))
      assumed <- sweep[sweep$reference_sensitivity == 0.95, ]
      expect_equal(tidy(assumed, measures = 1)$estimate, tidy(result, measures = 1)$estimate)
      expect_equal(confint(assumed, 1)$lower, get_lower_limits(confint(result, 1)))
      expect_equal(tidy(load_result(save_result(sweep, tempfile()))), tidy(sweep), tolerance = 1e-9)
      expect_s3_class(summary(sweep), "dilation_table")
      if (name %in% names(one_subject_models)) {
        expect_gt(nrow(capture_plot_text(plot(sweep))), 3)
        expect_contains(capture_plot_text(plot(sweep, tidy(result)$measure[1]))$text, "Bounds")
      }
    })
  }

  test_that(paste(name, "has post_test() and test_minimum() if it is about one test"), {
    if (name %in% names(single_test_models)) {
      ratio <- result$bounds["lr_positive", "lower"]
      expect_equal(post_test(result, 0.5)$lower[1], ratio / (1 + ratio))
      minimum <- test_minimum(result, sensitivity = 0.5)
      expect_true(minimum$meets && minimum$reject)
      expect_identical(nrow(breakdown(minimum)), 3L)
    } else {
      expect_error(post_test(result), "does not apply|Pick it from the collection", class = "dilstat_error")
      expect_error(test_minimum(result, 0.5), "does not apply|Pick it from the collection", class = "dilstat_error")
    }
  })

  test_that(paste(name, "can be compared alone, or beside another model"), {
    column_count <- ncol(as.data.frame(compare_tests(result)))
    expect_identical(ncol(as.data.frame(compare_tests(list(a = results$pooled, b = result)))), column_count + 1L)
  })
}

test_that("compare_tests() shows an AUC beside a sensitivity", {
  cells <- as.data.frame(compare_tests(results[c("table", "roc")], rows = c("sensitivity", "auc"), conf.int = FALSE))
  expect_match(cells$table[1], sprintf("%.3f", results$table$bounds["sensitivity", "lower"]), fixed = TRUE)
  expect_match(cells$roc[2], sprintf("%.3f", results$roc$bounds["auc", "lower"]), fixed = TRUE)
})

test_that("a file that save_result() did not write is an error", {
  path <- tempfile()
  expect_error(load_result(path), "Cannot open", class = "dilstat_error")
  writeLines("{}", path)
  expect_error(load_result(path), "no dilstat result.*save_result\\(x, path\\)", class = "dilstat_error")
  expect_error(save_result(summary(results$table), path), "Expected a result", class = "dilstat_error")
})
