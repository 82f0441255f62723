test_that("a dilator set prints its breakdown values, not its bounding box", {
  skip_without_python()
  dilators <- dilator_set(fit_test(expand_counts()))
  expect_output(print(dilators), sprintf("at specificity 1\\) +%.4f", 1 - (120 - 25 * 21 / 113) / 279))
  expect_no_match(capture.output(print(conf_set(dilators))), "1.0000|upper")
  dilators$breakdown <- NULL
  expect_output(print(dilators), "shows its outline")
})

test_that("printed bounds keep the decimals that distinguish their ends", {
  skip_without_python()
  result <- fit_counts(400, 100, 100, 999400, s = c(sensitivity = 0.85, specificity = 1))
  for (x in list(result, identified_set(result), summary(result), compare_tests(result))) {
    expect_output(print(x), "0.999900,? 0.999988")
  }
  expect_output(print(result), "exclude sampling error")
  expect_output(print_estimates(rbind(a = c(lower = 0.50001, upper = 0.50004)), 3L), "0.50001 0.50004")
  narrow <- fit_counts(79999, 10, 20001, 90, s = c(sensitivity = 1, specificity = 1))
  expect_output(print(test_minimum(narrow, sensitivity = 0.8)), "0.80000 +0.79999")
})

test_that("prevalences and post-test curves include sampling error", {
  skip_without_python()
  known <- screened_prevalence(fit_counts(8e13, 1e13, 2e13, 9e13, s = perfect), 0.3, nobs = 200, level = 0.9)
  expected <- (stats::binom.test(60, 200, conf.level = 0.9)$conf.int[1:2] - 0.1) / 0.7
  expect_equal(c(known$conf.low, known$conf.high), expected, tolerance = 1e-5)
  result <- fit_counts(8, 5, 2, 85, s = perfect)
  below <- screened_prevalence(result, 0.04)
  expect_true(is.na(below$lower) && below$conf.high > 0.02)
  expect_identical(as.data.frame(compare_tests(result, rows = "prevalence"))[[1L]], c("Prevalence", "Prevalence CI"))
  expect_contains(capture_plot_text(plot(post_test(result, 1:9 / 10)))$text, "Confidence band")
})

test_that("stars = TRUE adds the row of adjusted p-values", {
  skip_without_python()
  table <- as.data.frame(compare_tests(dilation_test(BinaxNOW, s = pcr), rows = "p.value", stars = TRUE))
  expect_identical(table[[2L]], c("<0.001", "<0.001***"))
})

test_that("roc_bounds() has every threshold", {
  skip_without_python()
  rows <- data.frame(score = 1:1200, r = rep(c(0, 1, 0), 400))
  result <- roc_test(score ~ r, rows, s = pcr)
  expect_equal(roc_bounds(result)$threshold, 2:1200)
  expect_lte(nrow(roc_bounds(result, tested_only = TRUE)), 500)
})
