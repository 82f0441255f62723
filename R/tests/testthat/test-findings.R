test_that("summary_of_findings() scales the bounds", {
  result <- dilation_test(c(tp = 45, fp = 5, fn = 5, tn = 45), s = c(sensitivity = 0.9, specificity = 0.9))
  table <- summary_of_findings(result, 0.2, per = 500)
  expect_match(format(table), "True positives +\\[80, 100\\]", all = FALSE)
  expect_match(format(table, "latex"), "False positives", all = FALSE)
})

test_that("summary() of post_test() tabulates the predictive values of the remaining rows", {
  skip_without_python()
  probabilities <- post_test(dilation_test(t ~ r, Mei2020, s = pcr), c(0.05, 0.1))
  cells <- as.data.frame(summary(probabilities))
  expect_identical(cells$Prevalence, c("5%", "10%"))
  negative <- probabilities[probabilities$result == "negative", ]
  expect_identical(cells[["NPV, Bounds"]], sprintf("[%.3f, %.3f]", 1 - negative$upper, 1 - negative$lower))
  expect_identical(as.data.frame(summary(probabilities[probabilities$pretest == 0.1, ]))$Prevalence, "10%")
  expect_match(table_notes(summary(probabilities, index_name = "CT")), "Index test: CT", all = FALSE)
  expect_error(summary(structure(probabilities, details = NULL)), "Run post_test\\(\\) again")
})
