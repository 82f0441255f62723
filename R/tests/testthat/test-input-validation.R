# Inputs that are easy to miscount. Unless a test says otherwise, the rows are `counts`.
skip_without_python()
counts <- c(40, 10, 8, 60)
without_eight <- c(40, 10, 8, 52)
d <- expand_counts(counts)
last <- seq_len(118) > 110
d$word <- ifelse(last, "invalid", ifelse(d$t == 1, c("pos", "POS"), "neg"))
d$score <- ifelse(last, 999, 5 * d$t)
d$ct <- ifelse(d$t == 1, "24.5", "Undetermined")
d$p <- ifelse(d$t == 1, 0.7, 0.1)

test_that("thresholds equal their printed values, and must lie within the scores", {
  expect_identical(get_counts(fit_test(p ~ r, d, thresholds = seq(0, 1, 0.1))[["0.7"]]), counts)
  expect_error(fit_test(p ~ r, d, thresholds = 20), "No threshold lies within.*seq\\(")
  expect_identical(get_counts(fit_test(as.matrix(p) ~ r, d, thresholds = 0.5)[[1]]), counts)
  expect_error(fit_test(I(matrix(p, 118, 2)) ~ r, d, thresholds = 0.5), "[, <its index>]", fixed = TRUE)
})

test_that("indeterminate applies to scores, operators and functions", {
  drop <- c("999" = "drop", invalid = "drop")
  expect_identical(get_counts(fit_test(score ~ r, d, thresholds = 3, indeterminate = drop)[[1]]), without_eight)
  expect_identical(
    get_counts(fit_test(log(score + 1) ~ r, d, thresholds = 1, indeterminate = drop)[[1]]), without_eight
  )
  formulas <- c(
    I(score > 3) ~ r, I(word == "pos") ~ r, word %in% "pos" ~ r, (!word == "neg") ~ r,
    ifelse(word == "pos", 1, 0) ~ r, grepl("pos", tolower(word)) ~ r, tolower(word) ~ r,
    I(score > mean(score, na.rm = TRUE)) ~ r, d$word == "pos" ~ d$r, I(word == "pos" & p > 0.5) ~ r
  )
  for (formula in formulas) {
    result <- fit_test(formula, d, indeterminate = drop)
    expect_identical(get_counts(result), without_eight, label = deparse1(formula))
    expect_identical(get_summary_value(result, "Dropped, indeterminate"), "8")
  }
  expect_identical(get_counts(fit_test(I(word != "neg") ~ r, d, indeterminate = c(invalid = "negative"))), counts)
  expect_error(fit_test(I(word == "pos") ~ r, d), "indeterminate=c('invalid' = 'drop')", fixed = TRUE)
  expect_identical(get_counts(fit_test(I(word == "pos") ~ r, d, subset = word != "Invalid")), without_eight)
  by_column <- list(score = c("999" = "drop"))
  expect_identical(get_counts(fit_test(I(score > 3) ~ r, d, indeterminate = by_column)), without_eight)
})

test_that("text among scores is never compared as text, or dropped", {
  negative <- c(Undetermined = "negative")
  expect_identical(
    get_counts(fit_test(ct ~ r, d, thresholds = 35, direction = "<", indeterminate = negative)[[1]]), counts
  )
  for (formula in c(I(ct < 100) ~ r, I(as.numeric(ct) < 35) ~ r, ifelse(ct >= 35, 0, 1) ~ r)) {
    expect_identical(get_counts(fit_test(formula, d, indeterminate = negative)), counts)
  }
  expect_error(fit_test(I(ct < 35) ~ r, d), "indeterminate=c('Undetermined' = <value>)", fixed = TRUE)
})

test_that("labels in logic, votes, subsets and groups follow the label rule", {
  d$a <- ifelse(d$t == 1, "yes", "no")
  d$code <- d$t + 1
  d$site <- ifelse(last, "south", c("north", "north "))
  d$grade <- factor(ifelse(d$t == 1, c("mid", "high"), "low"), c("low", "mid", "high"), ordered = TRUE)
  for (formula in c(I(a | FALSE) ~ r, I(a + (t == 1) >= 2) ~ r, I(grade >= "mid") ~ r)) {
    expect_identical(get_counts(fit_test(formula, d)), counts)
  }
  expect_error(fit_test(I(code | code) ~ r, d), "positive=")
  expect_error(fit_test(I(code + code >= 2) ~ r, d, positive = 2), "as numbers or as votes")
  for (formula in c(I(t == "pos") ~ r, I((t == 1) %in% "yes") ~ r)) {
    expect_identical(get_counts(fit_test(formula, d)), counts)
  }
  d$note <- ifelse(last, c("", NA), "seen")
  expect_identical(get_counts(fit_test(t ~ r, d, subset = note != "")), without_eight)
  expect_identical(get_counts(fit_test(t ~ r, d, subset = !note %in% c("", NA))), without_eight)
  expect_identical(get_counts(fit_test(t ~ r, d, subset = !site %in% character())), counts)
  expect_identical(get_counts(fit_test(I(code | code) ~ r, d, positive = 2)), counts)
  expect_identical(get_counts(fit_test(t ~ r, d, subset = site == "north")), without_eight)
  expect_identical(nobs(fit_test(t ~ r | I(site == "north"), d)), c("FALSE" = 8, "TRUE" = 110))
  expect_identical(get_counts(fit_test(I(t / !last > 0.5) ~ r, d)), without_eight)
})

test_that("the negative class is explicit, printed, and never includes a misspelt label", {
  d$grade <- 2 * d$t + 0:1
  expect_error(fit_test(grade ~ r, d), "I(grade >= 2), or positive=c(2, 3), negative='rest'", fixed = TRUE)
  result <- fit_test(grade ~ r, d, positive = 2:3, negative = "rest")
  expect_identical(get_counts(result), counts)
  expect_match(format(summary(result)), "Index negative: +0, 1")
  d <- transform(d, a = ifelse(t == 1, "pass", "fail"), b = ifelse(t == 1, "pass", "error"), c = "Passed")
  expect_error(fit_test(a + b + c ~ r, d, positive = "pass"), "'error'.*'Passed'")
})

test_that("patterns, totals and wrongly parsed files are detected", {
  expect_error(fit_test(t ~ r, as.data.frame(table(d[1:2]))), "freq_weights='Freq'")
  expect_error(fit_test(t ~ r, as.data.frame(table(d[1:2])), subset = Freq > 0), "freq_weights='Freq'")
  studies <- data.frame(
    Test = "CT", StudyID = c("a", "b", "Total"), `True Positive (TP)` = c(5, 6, 11), fpos = c(1, 2, 3),
    fneg = c(1, 1, 2), tneg = c(9, 8, 17), `Sensitivity (TP/(TP+FN))` = 0.8
  )
  expect_warning(results <- fit_test(studies), "'Total'")
  expect_identical(names(results), c("a", "b"))
  expect_identical(names(fit_test(studies[1:2, ], study = c("StudyID", "Test"))), c("a, CT", "b, CT"))
  expect_error(fit_test(read.csv(text = "study;tp;fp;fn;tn\na;1;2;3;4")), "sep=';'")
  expect_error(fit_test(t ~ r, read.csv(text = "Table 1,,\nt,r,g\n1,1,a")), "skip=")
})

test_that("a table of any labels, or four counts, is read with a layout", {
  bare <- matrix(counts, 2, byrow = TRUE)
  named <- `dimnames<-`(bare, list(c("Test+", "Test-"), c("Dis+", "Dis-")))
  for (form in list(as.table(bare), named, as.table(named), counts)) {
    expect_error(fit_test(form), "layout=")
    expect_identical(get_counts(fit_test(form, layout = "textbook")), counts)
  }
  expect_identical(get_counts(fit_test(table(d$t, d$r), layout = "paper")), counts)
  expect_error(fit_test(table(d$t, d$r), layout = "textbook"), "does not fit the order")
})

test_that("s may come from quantile(), or be named se and sp", {
  draws <- seq(0.8, 0.9, 0.01)
  ranged <- list(sensitivity = c(0.8, 0.9), specificity = 1)
  expect_equal(fit_test(t ~ r, d, s = list(sensitivity = quantile(draws, 0:1), specificity = 1))$s, ranged)
  expect_equal(fit_test(t ~ r, d, s = c(se = quantile(draws, 0:1), sp = 1))$s, ranged)
  expect_equal(fit_test(t ~ r, d, s = c(sp = 1, se = 0.9))$s, as.list(pcr))
})

test_that("results are invariant to the scale of weights", {
  d$w <- 1:2
  for (scale in c(1e155, 1e-170)) {
    expect_equal(fit_test(t ~ r, d, weights = w * scale)$p.value, fit_test(t ~ r, d, weights = w)$p.value)
  }
})

test_that("an unused or inapplicable argument is an error", {
  result <- fit_test(t ~ r, d)
  expect_identical(confint(result, conf.level = 0.8), confint(result, level = 0.8))
  expect_identical(tidy(result, conf.level = 0.8)$conf.low[1], confint(result, level = 0.8)[1, 1])
  for (method in c(confint, summary, print, tidy, glance, nobs, as.data.frame, plot)) {
    expect_error(method(result, levle = 0.8), "Unused argument: levle", class = "dilstat_error")
  }
  expect_null(grDevices::dev.list())
  expect_error(format(summary(result), "html", label = "a"), "Unused argument: label")
  expect_error(fit_test(t ~ r, d, direction = "<"), "direction does not apply")
  expect_error(fit_test(t ~ r, d, adjust = "BH"), "adjust applies to several")
  expect_error(fit_test(t ~ r, d, indeterminate = c(invalid = "drop")), "applies to nothing")
  expect_error(fit_test(BinaxNOW, positive = 1), "Leave out positive")
  expect_identical(nrow(data.frame(result)), 1L)
})

test_that("a svytable is an error", {
  skip_if_not_installed("survey")
  design <- survey::svydesign(~1, weights = rep(1e6, 118), data = d)
  expect_error(fit_test(survey::svytable(~ t + r, design)), "Pass the design itself")
  expect_identical(nobs(fit_test(t ~ r, design)), 118)
})

test_that("dplyr's groups each get a result", {
  skip_if_not_installed("dplyr")
  d$site <- c("a", "b")
  expect_identical(fit_test(t ~ r, dplyr::group_by(d, site)), fit_test(t ~ r | site, d))
  expect_identical(fit_test(t ~ r | site, dplyr::group_by(d, site)), fit_test(t ~ r | site, d))
  tallied <- dplyr::count(dplyr::group_by(d, t, r))
  expect_identical(get_counts(fit_test(t ~ r, tallied, freq_weights = n)), counts)
})

test_that("a haven column matches by code and by label", {
  skip_if_not_installed("haven")
  d$h <- haven::labelled(d$t, c(Healthy = 0, Sick = 1))
  expect_identical(get_counts(fit_test(h ~ r, d, positive = 1)), counts)
  expect_identical(get_counts(fit_test(I(h == "sick") ~ r, d)), counts)
  d$h <- haven::labelled(d$t + 1, c(No = 1, Yes = 2))
  expect_error(fit_test(h ~ r, d, positive = 1), "unclear")
  expect_error(fit_test(I(h + h >= 2) ~ r, d), "as numbers or as votes")
})
