test_that("s_by gives each value of a column its own reference", {
  skip_without_python()
  biopsy <- c(sensitivity = 0.98, specificity = 1)
  follow_up <- c(sensitivity = 0.6, specificity = 1)
  counts <- c(tp = 275, fp = 165, fn = 72, tn = 1488)
  rows <- transform(expand_counts(counts), arm = factor(ifelse(t == 1, "biopsy", "follow-up")))
  by_arm <- list(biopsy = biopsy, "follow-up" = follow_up)
  results <- list(
    dilation_test(counts, s = list(positive = biopsy, negative = follow_up), s_by = "t"),
    dilation_test(t ~ r, rows, s = list("1" = biopsy, "0" = follow_up), s_by = t),
    dilation_test(rows, s = by_arm, s_by = "arm"),
    dilation_test(t ~ r, rows, s = by_arm, s_by = arm)
  )
  for (result in results) {
    expect_s3_class(result, "differential_test")
    expect_equal(result$bounds["sensitivity", "lower"], 0.700458, tolerance = 1e-6)
    expect_equal(unname(confint(result)["sensitivity", ]), c(0.6438, 0.7535), tolerance = 1e-4)
  }
  expect_equal(result$s$biopsy$sensitivity, 0.98)
  expect_equal(breakdown(result, reference = "follow-up")["sensitivity", "estimate"], 0.0724, tolerance = 1e-3)
  expect_equal(unique(sweep_reference(result, c(0.5, 0.7), reference = "follow-up")$reference_sensitivity), c(0.5, 0.7))

  rows$arm <- "biopsy"
  expect_equal(dilation_test(t ~ r, rows, s = by_arm, s_by = arm)$bounds, dilation_test(t ~ r, rows, biopsy)$bounds)
  expect_error(dilation_test(t ~ r, rows, s = biopsy, s_by = arm), "named list")
  expect_error(dilation_test(t ~ r, rows, s = by_arm, s_by = arm, thresholds = 1), "s_by")
})
