needs_python()
result <- dilation_test(t ~ r, Ai2020, s = pcr, complete = TRUE)
studies <- dilation_test(BinaxNOW, s = pcr)

test_that("a result is an htest of plain values", {
  expect_s3_class(result, c("dilation_test", "htest"), exact = TRUE)
  expect_identical(eval(str2lang(deparse1(result, control = "exact"))), result)
  expect_output(getS3method("print", "htest")(result), "p-value = 1")
  expect_identical(result$table, matrix(c(105, 308, 21, 580), 2, dimnames = list(t = 0:1, r = 0:1)))
})

test_that("what is stored equals what is computed on request", {
  lean <- fit(t ~ r, Ai2020)
  expect_null(lean$summary)
  expect_identical(format(summary(lean)), format(summary(result)))
  expect_identical(tidy(lean, conf.int = TRUE), tidy(result, conf.int = TRUE))
  strict <- dilation_test(t ~ r, Ai2020, s = pcr, alpha = 0.01)
  expect_equal(confint(result, level = 0.99), confint(strict))
  expect_match(format(summary(result, digits = 5)), "0.96506")
  expect_error(confint(result, level = 95), "between 0.5 and 1")
  expect_error(confint(result, "sens"), "must be one of")
})

test_that("broom's verbs give data frames", {
  skip_if_not_installed("broom")
  rows <- broom::tidy(result, conf.int = TRUE)
  expect_identical(rows$estimate[rows$measure == "ppv"], unname(result$bounds["ppv", 1:2]))
  expect_identical(rows$conf.high[rows$term == "youden_lower"], confint(result)["youden", "upper"])
  expect_identical(broom::glance(result)$nobs, 1014)
  expect_identical(broom::tidy(studies)$study, rep(BinaxNOW$study, each = 18))
  expect_identical(broom::glance(studies)$study, BinaxNOW$study)
  expect_identical(confint(studies, "f1")$lower[2], confint(studies$symptomatic)["f1", "lower"])
  expect_identical(class(as.list(studies)), "list")
})

test_that("sets and further questions give the documented figures", {
  expect_true(identified_set(result)$is.dilation)
  expect_identical(set_contains(conf_set(result), 0.9, c(0.2, 0.5)), c(TRUE, FALSE))
  expect_lt(conf_set(result, 0.99)$sensitivity[1], conf_set(result)$sensitivity[1])
  expect_equal(round(post_test(result, 1 / 3)$lower, 4), c(0.3280, 0.0493))
  expect_equal(round(breakdown(result)["sensitivity", "estimate"], 3), 0.907)
  expect_equal(round(screened_prevalence(result, 0.8)$upper, 2), 0.38)
  expect_identical(sweep_reference(result, c(0.85, 0.95))$reject, c(FALSE, TRUE))
  expect_false(test_minimum(result, specificity = 0.5)$meets)
  dilators <- dilator_set(t ~ r, GermanCredit)
  expect_identical(set_contains(dilators, c(0.8, 0.9), c(0.7, 0.9)), c(TRUE, FALSE))
  expect_true(set_contains(conf_set(dilators), 0.82, 0.82))
  expect_identical(dilator_set(Ai2020)$outline, dilator_set(result)$outline)
  expect_identical(breakdown(dilator_set(result))[1, 1], breakdown(result)[1, 1])
  expect_error(conf_set(studies), "authorisation")
})

test_that("comparisons render, save and knit", {
  table <- compare_tests(list(CT = result, Antigen = studies[[1]]), rows = c("p.value", "nobs"))
  expect_identical(as.data.frame(table)$CT, c("1.000", "1014"))
  expect_match(toLatex(table, tabular_only = TRUE)[1], "tabular")
  path <- save_table(table, tempfile(fileext = ".tex"))
  expect_identical(readLines(path), unclass(toLatex(table)))
  skip_if_not_installed("knitr")
  expect_match(knitr::knit(text = c("```{r}", "table", "```"), quiet = TRUE), "\\| *Observations")
})

test_that("every plot draws, and leaves the settings as they were", {
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  margins <- par("mai")
  empty <- suppressWarnings(fit_counts(8, 3, 3, 21769, s = c(0.99, 0.9)))
  sweep <- fit(I(t + r / 3) ~ r, Mei2020, thresholds = c(0.2, 0.5))
  for (x in list(
    result, empty, studies, sweep, dilator_set(result), post_test(result), post_test(result, 1:9 / 10),
    sweep_reference(result, c(0.9, 0.95)), sweep_reference(result, c(0.9, 0.95), c(0.9, 1))
  )) {
    expect_identical(expect_silent(plot(x, main = "Title")), x)
  }
  expect_silent(plot(studies, "lr_positive"))
  expect_identical(par("mai"), margins)
})

test_that("simulation runs on R's designs", {
  planned <- design_from_accuracy(0.8, 0.9, prevalence = 0.5, s = pcr)
  expect_equal(planned$shares, c(tp = 0.36, fp = 0.09, fn = 0.09, tn = 0.46))
  designs <- paper_designs()
  rates <- rejection_rates(designs[c(1, 5)], n = c(200, 400), method = "bcs", replications = 50)
  expect_identical(rates$truth, rep(c("dilation", "informative"), each = 2))
  expect_equal(rates$rate, c(0, 0, 1, 1), tolerance = 0.05)
  expect_identical(power_curve(designs[c(1, 5)], c(200, 400), "bcs", replications = 50), rates)
  expect_lt(abs(sample_size(designs[[4]], method = "bcs", replications = 300)$n - 230), 50)
  expect_gt(min(coverage(planned, 500, replications = 10)$rate), 0.6)
  expect_error(design(0.5, 0.5, 0.5, 0.5, s = pcr), "sum to 2")
})

test_that("further measures, and a collection's breakdown", {
  needs_python()
  result <- dilation_test(c(tp = 45, fp = 12, fn = 9, tn = 134), s = c(1, 1), complete = TRUE)
  rows <- tidy(result, conf.int = TRUE, measures = c("odds_ratio", "youden"))
  expect_equal(rows$estimate[1:2], rep(45 * 134 / (12 * 9), 2))
  expect_equal(rows$conf.low[c(1, 3)], unname(confint(result, "all")[c("odds_ratio", "youden"), 1]))
  expect_identical(nrow(tidy(result, measures = "kappa")), 2L)
  expect_error(confint(result, "auc"), "must be one of")
  studies <- dilation_test(BinaxNOW, s = pcr)
  expect_equal(breakdown(studies)$limit[4:6], breakdown(studies[[2]])$limit)
})
