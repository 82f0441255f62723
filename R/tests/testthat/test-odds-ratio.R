test_that("limits on the odds ratio reach the bounds, breakdown, sweep and plots", {
  skip_without_python()
  counts <- c(tp = 3075, fp = 1619, fn = 1619, tn = 43687)
  s <- c(sensitivity = 0.743, specificity = 0.978)
  result <- dilation_test(counts, s = s, dependence = odds_ratio_limits(1, 30))
  expect_equal(round(as.data.frame(result)$sensitivity_lower, 3), 0.532)

  pcr <- c(sensitivity = 0.9, specificity = 1)
  result <- dilation_test(t ~ r, Ai2020, s = pcr, dependence = odds_ratio_limits(1, Inf))
  limit <- breakdown(result)["odds_ratio", "limit"]
  sweep <- sweep_reference(result, odds_ratio = limit * c(0.95, 1.05))
  expect_identical(sweep$verdict, c("informative", "dilation not rejected"))
  expect_equal(nrow(confint(sweep, "youden")), 2L)
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  expect_no_error(plot(sweep))
  expect_no_error(plot(result, frontier = "sensitivity"))
  expect_error(odds_ratio_limits(2, 10), "low <= 1")
})
