test_that("a meta-regression has lme4's slope, tests and predictions", {
  studies <- dilation_test(Harrison2015, s = c(sensitivity = 1, specificity = 1))
  pooled <- pool_studies(studies, covariates = ~ cutoff + version)
  coefficients <- coef(pooled)
  expect_equal(coefficients[["apparent_sensitivity:cutoff"]], -2.3085, tolerance = 1e-3)
  expect_identical(unique(test_terms(pooled)$term), c("cutoff", "version"))
  expect_equal(
    predict(pooled, cutoff = 3.5, version = "16 items")$bounds["sensitivity", "lower"], plogis(2.38525),
    tolerance = 1e-3
  )
  expect_named(pool_studies(studies, by = version), c("16 items", "26 or 32 items"))
  expect_match(format(review_table(studies, pooled = FALSE, study_columns = "cutoff")), " 4.1 ", all = FALSE)
})
