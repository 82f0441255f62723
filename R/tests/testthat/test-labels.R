skip_without_python()
mei <- c(113, 25, 21, 120)

test_that("every column type of the same rows gives the same result", {
  rows <- expand_counts()
  words <- function(x) ifelse(x == 1, "pos", "neg")
  forms <- list(
    as.integer, as.logical, as.character, factor, words, I,
    function(x) factor(words(x), c("pos", "neg")),
    function(x) factor(words(x), c("unused", "neg", "pos"), ordered = TRUE),
    function(x) addNA(factor(x, 1:0))
  )
  expected <- fit_counts(113, 25, 21, 120, s = pcr)
  for (form in forms) {
    result <- fit_test(t ~ r, list(t = form(rows$t), r = form(rows$r)))
    expect_identical(result[c("table", "p.value", "bounds")], expected[c("table", "p.value", "bounds")])
  }
  skip_if_not_installed("tibble")
  expect_identical(get_counts(fit_test(t ~ r, tibble::as_tibble(rows))), mei)
})

test_that("labels match in full and case-insensitively, and blank is missing", {
  rows <- expand_counts(t = c(" Positive", "POS", "neg", "Not detected"), r = c("yes", "-", "+", "no"))
  rows <- rbind(rows, data.frame(t = c("", "  ", "TRUE"), r = c("1", "0", "")))
  result <- fit_test(t ~ r, rows, missing = "drop")
  expect_identical(get_counts(result), mei)
  expect_identical(get_summary_value(result, "Dropped, missing"), "3")
  expect_match(format(summary(result)), "POS, Positive")
})

test_that("NA of every type is missing", {
  rows <- rbind(expand_counts(), data.frame(t = c(NA, 1, NA, NaN), r = c(1, NA, NA, 0)))
  text <- function(x) as.character(as.integer(x))
  for (form in list(identity, as.logical, as.integer, text, function(x) addNA(factor(text(x))))) {
    result <- fit_test(t ~ r, lapply(rows, form), missing = "drop")
    expect_identical(get_counts(result), mei)
    expect_identical(get_summary_value(result, "Dropped, missing"), "4")
  }
  expect_error(fit_test(t ~ r, rows, missing = "raise"), "missing in 2 rows")
  expect_error(fit_test(t ~ r, expand_counts(t = c("1", "1", "0", "NA"))), "'NA' (120 rows)", fixed = TRUE)
})

test_that("other codings are never guessed", {
  rows <- expand_counts(t = c("Poor", "Poor", "Good", "Good"), r = c(2, 1, 2, 1))
  expect_error(fit_test(t ~ r, rows), "1 (145 rows), 2 (134 rows)", fixed = TRUE, class = "dilstat_error")
  expect_error(fit_test(t ~ r, rows, positive = c(r = 2)), "positive=c('t' = <value>)", fixed = TRUE)
  expect_identical(get_counts(fit_test(t ~ r, rows, positive = list(t = "Poor", r = 2))), mei)
})

test_that("a third value is an error whose remedy is R code", {
  rows <- rbind(expand_counts(), data.frame(t = 9, r = c(1, 0)))
  message <- tryCatch(fit_test(t ~ r, rows), error = conditionMessage)
  expect_match(message, "9 (2 rows)", fixed = TRUE)
  remedy <- eval(str2lang(sub(".*indeterminate=(c\\(.*?\\)).*", "\\1", message, perl = TRUE)))
  expect_identical(get_counts(fit_test(t ~ r, rows, indeterminate = remedy)), mei)
  expect_identical(get_counts(fit_test(t ~ r, rows, indeterminate = c("9" = "positive"))), mei + c(1, 1, 0, 0))
  expect_error(fit_test(t ~ r, rows, positive = 1), "indeterminate=")
})

test_that("a score given as a test is an error with a remedy", {
  expect_error(
    fit_test(t ~ r, data.frame(t = 1:5000 / 7, r = 0:1)),
    "I(t >= <threshold>), or use roc_test(), or thresholds= in dilation_test()", fixed = TRUE
  )
})

test_that("haven columns are read by their labels, and their missing codes are missing", {
  skip_if_not_installed("haven")
  rows <- rbind(expand_counts(t = c(2, 2, 1, 1), r = c(0, 1, 0, 1)), data.frame(t = c(9, 2, 98), r = c(0, -1, 0)))
  rows$t <- haven::labelled_spss(rows$t, c(No = 1, Yes = 2, Refused = 9), 9, c(90, 99))
  rows$r <- haven::labelled_spss(rows$r, c(Positive = 0, Negative = 1), na_values = -1)
  expect_identical(get_counts(fit_test(t ~ r, rows)), mei)
  expect_identical(get_counts(fit_test(rows$t ~ rows$r)), mei)
  expect_identical(get_counts(fit_test(I(t > 1) ~ r, rows)), mei)
  expect_identical(get_counts(fit_test(I(t - 1) ~ r, rows)), mei)
  expect_identical(get_counts(fit_test(t ~ r, rows, subset = -1)), mei - c(1, 0, 0, 0))
  tagged <- haven::labelled(c(expand_counts()$t, haven::tagged_na("a")), c(Refused = haven::tagged_na("a")))
  expect_identical(get_counts(fit_test(tagged ~ c(expand_counts()$r, 1))), mei)
})

test_that("labels with markup characters are escaped", {
  sites <- c("A&E_site 5%", "<script>", "=1+1", "[x]", "Z\u00fcrich, \"north\"", "{a: 1}")
  rows <- cbind(expand_counts()[rep(1:279, 6), ], site = factor(rep(sites, each = 279), sites))
  results <- fit_test(t ~ r | site, rows)
  expect_identical(names(results), sites)
  table <- compare_tests(results)
  expect_match(format(table, "latex", tabular_only = TRUE), "A\\&E\\_site 5\\%", fixed = TRUE)
  expect_false(grepl("<script>", format(table, "html"), fixed = TRUE))
  expect_match(format(table, "csv"), "'=1+1", fixed = TRUE)
  latin <- iconv("Z\u00fcrich", "UTF-8", "latin1")
  expect_identical(names(fit_test(t ~ r | site, cbind(expand_counts(), site = latin))), "Z\u00fcrich")
})
