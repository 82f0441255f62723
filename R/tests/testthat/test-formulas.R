skip_without_python()
mei <- c(113, 25, 21, 120)
set.seed(1)
survey <- data.frame(r = rbinom(1200, 1, 0.4), village = sample(60, 1200, TRUE), w = runif(1200, 1, 3))
survey$score <- rnorm(1200, 1.5 * survey$r)
survey$t <- survey$score > 0.7
survey$year <- c(2013, 2012)

test_that("terms are evaluated by R's rules, and a missing score is missing", {
  rows <- rbind(expand_counts(t = c(0.9, 0.8, 0.5, 0.1)), data.frame(t = NA, r = 1))
  cut <- 0.5
  expect_identical(get_counts(fit_test(I(t > cut) ~ r, rows)), mei)
  expect_identical(get_counts(fit_test(t > cut ~ r, rows)), mei)
  names(rows) <- c("day 1 (%)", "r")
  expect_identical(get_counts(fit_test(`day 1 (%)` > 0.5 ~ (r), rows)), mei)
  expect_identical(get_counts(fit_test(expand_counts(), t ~ r)), mei)
  expect_identical(get_counts(fit_test(expand_counts(), t = "r", r = "t")), mei[c(1, 3, 2, 4)])
})

test_that("an invalid formula is an error", {
  expect_error(fit_test(~r, survey), "each side")
  expect_error(fit_test(t ~ r + year, survey), "more than one reference")
  expect_error(fit_test(t * r ~ r, survey), "inside I()", fixed = TRUE)
  expect_error(fit_test(t ~ pcr_result, survey), "no column 'pcr_result'")
  expect_error(fit_test(t ~ r, survey["r"]), "no column 't'")
  expect_error(fit_test(c(0, 1) ~ r, survey), "has 2 values")
  expect_error(fit_test(t ~ r, survey[0, ]), "no rows")
  expect_error(fit_test(t ~ r, survey, cluster = survey$vilage), "does not exist")
  expect_error(fit_test(t ~ r, survey, clusters = village), "unused argument")
  expect_error(dilation_test(t ~ r, survey), "sensitivity = 0.9")
})

test_that("groups, subsets and classifiers equal separate fits", {
  results <- fit_test(t + I(score > 1) ~ r | year, survey)
  expect_identical(names(results), c("t, 2012", "t, 2013", "I(score > 1), 2012", "I(score > 1), 2013"))
  alone <- fit_test(I(score > 1) ~ r, survey[survey$year == 2013, ])
  expect_equal(results[[4]], alone)
  expect_equal(log(results[[4]]$p.value), log(alone$p.value))
  expect_equal(fit_test(I(score > 1) ~ r, survey, subset = ifelse(year == 2013, TRUE, NA)), alone)
  frame <- as.data.frame(results)
  expect_equal(log(frame$p.value.adjusted), log(p.adjust(frame$p.value, "holm")))
  expect_error(fit_test(t ~ r, survey, subset = r), "TRUE or FALSE")
})

test_that("s may differ by group, under the group's name", {
  results <- fit_test(t ~ r | year, survey, s = list("2013" = pcr, "2012" = symmetric))
  expect_equal(as.data.frame(results)$reference_specificity, c(0.9, 1))
  expect_error(fit_test(t ~ r | year, survey, s = list("2013" = pcr)), "no entry for 2012")
})

test_that("thresholds equal explicit comparisons, including ties", {
  survey$score <- c(NA, round(survey$score[-1], 1))
  for (direction in c(">=", ">", "<=", "<")) {
    results <- fit_test(score ~ r, survey, thresholds = c(1, 0.5), direction = direction)
    expect_identical(get_counts(results[["0.5"]]), get_counts(fit_test(match.fun(direction)(score, 0.5) ~ r, survey)))
  }
})

test_that("frequency weights equal repeated rows, beyond 2^31", {
  lines <- cbind(expand_counts(rep(1, 4)), n = mei)
  expect_identical(get_counts(fit_test(t ~ r, lines, freq_weights = n)), mei)
  expect_identical(get_counts(fit_test(t ~ r, transform(lines, n = factor(n)), freq_weights = n)), mei)
  large <- cbind(expand_counts(c(20, 2, 2, 20)), n = .Machine$integer.max)
  expect_identical(nobs(fit_test(t ~ r, large, freq_weights = n)), 44 * (2^31 - 1))
  expect_error(fit_test(t ~ r, cbind(expand_counts(rep(2, 4)), n = 0.5), freq_weights = n), "holds 0.5")
})

test_that("the design's columns may be named in any way, and share one mask", {
  expected <- fit_test(t ~ r, survey, weights = w, cluster = village)
  expect_identical(expected$n.clusters, 60)
  expect_equal(expected$bounds["sensitivity", "apparent"], with(survey[survey$r == 1, ], weighted.mean(t, w)))
  expect_identical(fit_test(t ~ r, survey, weights = "w", cluster = ~village), expected)
  gaps <- survey[1:5, ]
  gaps$t[1] <- gaps$r[2] <- gaps$village[3] <- gaps$w[4] <- NA
  gaps$w[5] <- 0
  result <- fit_test(t ~ r, rbind(gaps, survey), weights = w, cluster = village, missing = "drop")
  expect_equal(result[c("statistic", "nobs", "bounds")], expected[c("statistic", "nobs", "bounds")])
  expect_identical(get_summary_value(result, "Dropped, missing"), "4")
  expect_output(print(result), "n = 1200 in 60 clusters (5 dropped)", fixed = TRUE)
  survey$w[7] <- -0.25
  expect_error(fit_test(t ~ r, survey, weights = w), "holds -0.25")
})

test_that("options pass through another function's dots", {
  wrapper <- function(..., id = 1) dilation_test(t ~ r, survey, pcr, ...)
  id <- survey$village
  expect_identical(wrapper(cluster = id)$n.clusters, 60)
  expect_identical(wrapper(cluster = village, subset = village > 10)$n.clusters, 50)
})

test_that("R's names for adjustments work, even if a group is named p.value", {
  frame <- as.data.frame(fit_test(t ~ r | p.value, transform(survey, p.value = year), adjust = "BY"))
  expect_identical(frame$p.value_key, c(2012, 2013))
  expect_equal(log(frame$p.value.adjusted), log(p.adjust(frame$p.value, "BY")))
})

test_that("Python's warnings are R conditions", {
  survey$year[1:3] <- NA
  expect_warning(fit_test(t ~ r | year, survey), "missing in 3 rows", class = "dilstat_warning")
})
