skip_without_python()
ai <- c(580, 308, 21, 105)

test_that("the data sets are those of the Python package", {
  directory <- dirname(run_python(get_interpreter(), c("-c", "import dilstat; print(dilstat.__file__)")))
  for (name in c("Ai2020", "Mei2020", "GermanCredit", "BinaxNOW")) {
    counts <- read.csv(file.path(directory, "data", paste0(name, ".csv")))
    expect_equal(get(name), if (nrow(counts) > 1) counts else expand_counts(unlist(counts)))
  }
})

test_that("the paper's statistic is reproduced", {
  expect_equal(round(unname(fit_test(t ~ r, Mei2020, method = "bcs")$statistic), 4), 39.6268)
})

test_that("a table is read by its labels", {
  rows <- setNames(Ai2020, c("ct", "pcr"))
  table <- xtabs(~ ct + pcr, rows)
  for (form in list(table, t(table), table[2:1, 2:1], addmargins(table), ftable(table), unclass(table))) {
    expect_identical(get_counts(fit_test(form, t = "ct", r = "pcr")), ai)
    expect_identical(get_counts(fit_test(ct ~ pcr, form)), ai)
  }
  expect_error(fit_test(table), "which is the index test")
  expect_error(fit_test(table(rows$ct, rows$pcr)), "dimnames")
  rows$half <- c("a", "b")
  expect_identical(get_counts(fit_test(ct ~ pcr, addmargins(table(rows)))), ai)
  expect_identical(nobs(fit_test(ct ~ pcr | half, addmargins(table(rows)))), c(a = 507, b = 507))
  rows$ct[1] <- NA
  expect_identical(get_counts(fit_test(table(t = rows$ct, r = rows$pcr, useNA = "always"))), ai - c(1, 0, 0, 0))
})

test_that("an unlabelled matrix needs a layout, and is read by row", {
  bare <- matrix(ai, 2, byrow = TRUE)
  expect_error(fit_test(bare), "textbook")
  expect_identical(get_counts(fit_test(bare, layout = "textbook")), ai)
  expect_error(fit_test(ai), "counts named")
  expect_identical(get_counts(dilation_test(c(TN = 105, tp = 580, fn = 21, fp = 308), pcr)), ai)
})

test_that("a named s is read in either order", {
  expected <- fit_test(Ai2020)
  expect_identical(expected$verdict, "dilation not rejected")
  expect_identical(fit_test(Ai2020, s = rev(pcr)), expected)
  expect_identical(fit_test(Ai2020, s = c(sensitivity = 1, specificity = 0.9))$verdict, "informative")
  ranged <- fit_test(Mei2020, s = list(sensitivity = c(0.8, 0.9), specificity = 1))
  expect_identical(ranged$s, list(sensitivity = c(0.8, 0.9), specificity = 1))
  expect_identical(fit_test(Mei2020, s = c(sensitivity = c(0.8, 0.9), specificity = 1)), ranged)
  expect_equal(fit_test(Mei2020, s = reference_polygon(c(0.8, 0.9), c(1, 1)))$bounds, ranged$bounds)
  expect_equal(fit_test(Mei2020, s = reference_validation(90, 10, 368, 3))$s$specificity, 368 / 371)
  expect_equal(fit_test(Mei2020, s = reference_disk(0.9, 0.95, 0.02))$s$sensitivity, c(0.88, 0.92))
})

test_that("method and dependence are forwarded to Python", {
  for (method in c("lr", "bcs", "exact", "rsw", "goodman")) {
    expect_identical(glance(fit_test(Mei2020, method = method, seed = 3))$method, method)
  }
  point <- fit_test(Mei2020, dependence = "independent")$bounds
  expect_equal(point[, "lower"], point[, "upper"])
})

test_that("degenerate and very large tables get the expected verdicts", {
  expect_match(fit_counts(5, 5, 5, 85, s = symmetric)$notes, "Sensitivity cannot be estimated", all = FALSE)
  expect_error(fit_counts(0, 0, 0, 3, s = pcr), class = "dilstat_not_estimable")
  expect_equal(round(fit_counts(6, 0, 1, 8, s = pcr)$bounds[1, 1:2], 4), c(lower = 0.7714, upper = 0.7714))
  expect_warning(
    result <- fit_counts(8, 3, 3, 21769, s = c(sensitivity = 0.9, specificity = 0.99)), "0.999495",
    class = "dilstat_warning"
  )
  expect_identical(
    result[c("verdict", "p.value", "reject")], list(verdict = "incompatible", p.value = NA_real_, reject = FALSE)
  )
  expect_output(print(result), "0.999495")
  expect_identical(fit_counts(10, 40, 40, 10, s = symmetric)$verdict, "inverted")
  for (scale in list(5000L, 1e11)) {
    large <- fit_counts(10L * scale, scale, scale, 10L * scale, s = symmetric)
    expect_identical(nobs(large), 22 * scale)
    expect_equal(round(unname(large$bounds[1, 1:2]), 4), c(0.8091, 0.9909))
  }
})

test_that("a frame of studies gives a collection, with a verdict for an invalid row", {
  studies <- data.frame(TP = c(113, 113, NA), FP = c(25, 0, 1), FN = c(21, 4, 1), TN = c(120, 0, 1))
  rownames(studies) <- c("a", "b", "c")
  results <- fit_test(studies)
  expect_identical(glance(results)$verdict, c("informative", "not estimable", "not estimable"))
  expect_identical(results$a$p.value, fit_test(Mei2020)$p.value)
  studies$pcr <- c(0.95, 0.9, 0.9)
  expect_identical(fit_test(studies, s = list(sensitivity = "pcr", specificity = 1))$a$s$sensitivity, 0.95)
})

test_that("invalid numbers are errors that name the argument and the value", {
  expect_error(fit_test(Ai2020, s = c(sensitivity = 95, specificity = 90)), "specificity.*90")
  expect_error(fit_test(Ai2020, s = c(sensitivity = 0.9, specificity = NA)), "specificity.*NA")
  expect_error(fit_test(Ai2020, s = c(0.5, 0.5)), "above 1")
  expect_error(fit_test(Ai2020, s = c(sensitivity = 0.9, 1)), "name")
  expect_error(fit_test(Ai2020, alpha = 0.7), "alpha.*0.7")
  expect_error(fit_test(Ai2020, joint = NA), "joint")
  expect_error(fit_counts(-1, 2, 3, 4, s = pcr), "tp.*-1")
  expect_error(fit_counts(1, 2.5, 3, 4, s = pcr), "fp.*2.5")
  expect_error(fit_counts(1L, 2L, NA_integer_, 4L, s = pcr), "fn.*NA")
})

test_that("apparent values are those of epiR", {
  # epiR's epi.tests(as.table(matrix(c(580, 308, 21, 105), 2, byrow = TRUE)))$detail
  epir <- c(
    sensitivity = 0.965058236272879, specificity = 0.254237288135593, ppv = 0.653153153153153,
    npv = 0.833333333333333
  )
  expect_equal(fit_test(Ai2020)$bounds[names(epir), "apparent"], epir, tolerance = 1e-12)
})
