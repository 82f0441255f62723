expand_rows <- function(lines) lines[rep(seq_len(nrow(lines)), lines$n), names(lines) != "n"]
get_lower_sensitivity <- function(result) result$bounds["sensitivity", "lower"]

test_that("a threshold's table does not depend on the other thresholds", {
  skip_without_python()
  rows <- expand_rows(data.frame(
    score = c(1:5, 1:5, 1:2), r = rep(c(1, 0, NA), c(5, 5, 2)),
    n = c(3, 7, 150, 350, 400, 120, 120, 360, 180, 60, 1107, 1143)
  ))
  for (thresholds in list(4, c(3, 4))) {
    results <- dilation_test(score ~ r, rows, perfect, thresholds = thresholds)
    expect_equal(get_lower_sensitivity(results[["4"]]), 0.75)
  }
  dropped <- dilation_test(score ~ r, rows, perfect, thresholds = 4, case_control_prevalence = 0.2)
  expect_equal(get_lower_sensitivity(dropped[["4"]]), 750 / 910)
  skip_if_not_installed("survey")
  design <- survey::svydesign(~1, weights = rep(2, nrow(rows)), data = rows)
  expect_equal(get_lower_sensitivity(dilation_test(score ~ r, design, perfect, thresholds = 4)[["4"]]), 0.75)
})

test_that("a classifier is adjusted for the one that decided verification", {
  skip_without_python()
  rows <- expand_rows(data.frame(
    a = rep(1:0, c(4, 6)), b = rep(1:0, 5), r = c(1, 1, 0, 0, 1, 1, 0, 0, NA, NA),
    n = c(300, 100, 50, 150, 2, 8, 10, 130, 108, 1242)
  ))
  expect_equal(get_lower_sensitivity(dilation_test(a + b ~ r, rows, perfect)[["b"]]), 320 / 500)
})

test_that("clusters get the jackknife's inflation once, however the design holds them", {
  skip_without_python()
  skip_if_not_installed("survey")
  api <- new.env()
  utils::data("api", package = "survey", envir = api)
  rows <- api$apiclus1
  design <- survey::svydesign(~dnum, weights = ~pw, data = rows)
  get_covariance <- function(...) {
    recipe <- dilation_test(I(api00 > 650) ~ I(api99 > 620), ..., s = perfect)$recipe
    jsonlite::parse_json(recipe)$design$estimate$design$covariance
  }
  expected <- get_covariance(rows, weights = pw, cluster = dnum)
  expect_length(expected, 4L)
  expect_equal(get_covariance(design), expected)
  expect_equal(get_covariance(survey::as.svrepdesign(design, mse = TRUE)), expected)
})

test_that("a stratum with no verified negatives gives bounds, and a plot", {
  skip_without_python()
  rows <- expand_rows(data.frame(
    t = c(1, 1, 0, 0, 1, 1, 0), r = c(1, 0, 1, 0, 1, 0, NA), site = rep(c("A", "B"), c(4, 3)),
    n = c(45, 5, 5, 945, 300, 5, 695)
  ))
  result <- dilation_test(t ~ r, rows, perfect, strata = ~site)
  expect_equal(unname(result$bounds["sensitivity", ]), c(345 / 1045, 345 / 350, NaN))
  expect_equal(result$n.unresolved, 695)
  expect_lt(confint(result, level = 0.9)["sensitivity", 1], 345 / 1045)
  expect_output(print(result), "informative")
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  expect_no_error(plot(result))
})
