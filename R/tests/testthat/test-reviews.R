skip_without_python()
diagnosis <- c(sensitivity = 0.95, specificity = 0.9)
review <- transform(Harrison2015, version = factor(version, rev(sort(unique(version)))))
studies <- dilation_test(review, s = diagnosis, by = version)
versions <- pool_studies(studies)

test_that("a pooled subgroup equals the pooled result of its studies alone", {
  alone <- pool_studies(fit_test(review, s = diagnosis, subset = items == 16))
  expect_equal(versions[["16 items"]]$bounds, alone$bounds)
  expect_equal(confint(versions, "youden")$lower[names(versions) == "16 items"], confint(alone)["youden", "lower"])
  expect_identical(versions[["16 items"]]$n.studies, 8)
  expect_identical(levels(tidy(versions, conf.int = TRUE)$version), levels(review$version))
  expect_identical(glance(pool_studies(studies, by = version)), glance(versions))
  expect_equal(pool_studies(studies[version = "16 items"], by = character())$p.value, alone$p.value)
  expect_true(all(prediction_interval(alone)$lower <= confint(alone)[, "lower"] + 1e-9))
  expect_identical(dim(heterogeneity(versions)), c(6L, 8L))
  expect_identical(tidy(test_subgroups(versions))$measure, c("sensitivity", "specificity", "youden"))
  expect_output(print(rev(versions)), "16 items")
  expect_error(test_subgroups(alone), "with subgroups")
  expect_error(pool_studies(studies[1:2], by = character()), class = "dilstat_not_estimable")
})

test_that("studies take dplyr's groups, and columns of counts by name", {
  renamed <- stats::setNames(
    review[c("study", "version", "tp", "fp", "fn", "tn")], c("study", "version", "a", "b", "c", "d")
  )
  expect_identical(
    glance(fit_test(renamed, s = diagnosis, by = "version", tp = a, fp = b, fn = c, tn = "d")), glance(studies)
  )
  skip_if_not_installed("dplyr")
  expect_identical(glance(fit_test(dplyr::group_by(review, version), s = diagnosis)), glance(studies))
})

test_that("edit_table() selects and renames, and only raw_latex() text is unescaped", {
  result <- studies[[1]]
  heading <- paste("Flicker & co.", raw_latex("\\citep{f}", "(1997)"))
  table <- compare_tests(stats::setNames(list(result), heading), rows = c(Patients = "nobs", "verdict"), notes = FALSE)
  expect_match(format(table, "latex", tabular_only = TRUE), "Flicker \\& co. {\\citep{f}}", fixed = TRUE)
  expect_identical(as.data.frame(table)$term, c("Patients", "Verdict"))
  edited <- edit_table(
    summary(result, index_name = "IQCODE"), "Sensitivity", "Bounds", c(Se = "Sensitivity"), notes = "Mine."
  )
  expect_identical(as.data.frame(edited)[[1]], "Se")
  expect_identical(table_notes(edited), "Mine.")
  expect_match(
    readLines(save_table(edited, tempfile(fileext = ".tex"), label = "tab:se")), "label{tab:se}", fixed = TRUE,
    all = FALSE
  )
})

test_that("a sweep has intervals, and a minimum its breakdown", {
  result <- fit_test(Mei2020)
  sweep <- sweep_reference(result, c(0.85, 0.9, 0.95))
  expect_identical(confint(sweep[2, ], "youden")$lower, confint(result)["youden", "lower"])
  expect_identical(tidy(sweep, measures = "f1")$estimate[3:4], unname(result$bounds["f1", 1:2]))
  expect_true("Bounds" %in% capture_plot_text(plot(sweep, "specificity"))$text)
  expect_equal(round(breakdown(test_minimum(result, 0.65))["sensitivity", "estimate"], 3), 0.771)
})

test_that("a review has its table and its forest plot", {
  cells <- as.data.frame(
    review_table(studies, "sensitivity", pooled = versions, columns = "conf.int", labels = c(Short = "16 items"))
  )
  pooled <- cells[cells[[1]] == "Short" & startsWith(cells[[2]], "Pooled"), 3]
  expect_identical(pooled, do.call(sprintf, c("(%.2f, %.2f)", as.list(confint(versions[["16 items"]], "sensitivity")))))
  words <- capture_plot_text(review_plot(studies, pooled = FALSE))
  expect_true(all(Harrison2015$study %in% words$text))
  expect_gte(min(words$x), 0)
})

test_that("a frame of counts pools as its fitted studies do", {
  direct <- pool_studies(review, diagnosis, by = version)
  expect_identical(tidy(direct, conf.int = TRUE), tidy(versions, conf.int = TRUE))
  expect_identical(test_subgroups(direct), test_subgroups(versions)) # from the recipe
  expect_identical(format(review_table(studies, pooled = direct)), format(review_table(studies)))
  some <- pool_studies(review, diagnosis, subset = items == 16, dependence = "independent", conf.level = 0.9)
  fitted <- pool_studies(fit_test(review, s = diagnosis, subset = items == 16, dependence = "independent", alpha = 0.1))
  expect_identical(confint(some, "all"), confint(fitted, "all"))
  expect_identical(update(some, subset = NULL)$n.studies, 13)
  expect_error(pool_studies(review), "Give the reference's accuracy")
  expect_error(pool_studies(Mbita, diagnosis), "These are rows")
  expect_error(pool_studies(studies, alpha = 0.1), "already fitted")
})
