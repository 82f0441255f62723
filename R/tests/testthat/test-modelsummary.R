skip_without_python()
skip_if_not_installed("modelsummary")

# Returns the cells of one column of the table, named by their terms.
get_cells <- function(model, ..., column = 1L) {
  table <- modelsummary::modelsummary(model, ..., output = "data.frame")
  stats::setNames(table[[3L + column]], table$term)
}

counts <- data.frame(tp = c(26, 30), fp = c(14, 10), fn = c(14, 10), tn = c(26, 30), row.names = c("a", "b"))
studies <- dilation_test(counts, s = c(1, 1))

test_that("one fit shows its bounds, intervals and rounded test", {
  cells <- get_cells(dilation_test(t ~ r, Ai2020, s = pcr), statistic = "conf.int")
  expect_identical(cells[["sensitivity_lower"]], "0.869")
  expect_match(cells[[2L]], "^\\[0\\.8\\d\\d, 0\\.9\\d\\d\\]$")
  expect_identical(unname(cells[c("Num.Obs.", "p-value")]), c("1014", "1.000"))
  expect_match(cells[c("critical.value", "test statistic")], "^-?\\d+\\.\\d{3}$")
  expect_identical(get_cells(dilation_test(t ~ r, Mei2020, s = pcr))[["p-value"]], "<0.001")
})

test_that("a collection has a term and a test for each result", {
  cells <- expect_no_warning(get_cells(studies))
  expect_identical(unname(cells[c("sensitivity_lower (a)", "sensitivity_lower (b)")]), c("0.650", "0.750"))
  expect_identical(cells[["p-value (a)"]], sprintf("%.3f", studies$a$p.value))
  expect_identical(cells[["Num.Obs. (b)"]], "80")
  expect_false("Num.Obs." %in% names(cells))
  expect_identical(get_cells(as.list(studies), column = 2L)[["sensitivity_lower"]], "0.750")
})

test_that("a collection's terms have adjusted p-values", {
  adjusted <- update(studies, adjust = "bonferroni")
  expected <- sprintf("%.3f", 2 * studies$a$p.value)
  cells <- get_cells(adjusted, estimate = "p.value", statistic = NULL)
  expect_identical(unname(cells[c("youden_lower (a)", "adjusted p-value (a)")]), rep(expected, 2L))
})

test_that("pooled subgroups and several paired tests have unique terms", {
  pooled <- pool_studies(Harrison2015, symmetric, by = version)
  expect_identical(
    get_cells(pooled)[["sensitivity_lower (16 items)"]],
    sprintf("%.3f", pooled[["16 items"]]$bounds["sensitivity", "lower"])
  )
  cells <- get_cells(paired_test(B + C + D ~ A, Carcinoma, c(0.95, 0.95)))
  expect_length(unique(grep("^sensitivity_lower", names(cells), value = TRUE)), 3L)
})
