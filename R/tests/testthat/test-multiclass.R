test_that("multiclass_test gives the reference bounds, from rows and from a table", {
  skip_if_not(dilstat_available())
  result <- multiclass_test(predicted ~ label, CIFAR10, s = c(error_rate = 0.01))
  expect_equal(unname(result$bounds["accuracy", 1:2]), c(0.9194, 0.9394))
  tested <- subset(tidy(result), !is.na(p.value))
  expect_equal(unique(tested$measure), "balanced_accuracy")
  rows <- by_class(result)
  expect_equal(rows$lower[rows$class == "cat"], c(0.747495, 0.769091, 0.786091), tolerance = 1e-5)
  expect_equal(multiclass_test(predicted ~ label, table(CIFAR10), s = c(error_rate = 0.01))$bounds, result$bounds)
  expect_error(multiclass_test(predicted ~ label, CIFAR10, s = c(sensitivity = 0.9, specificity = 1)), "binary")
})

test_that("multiclass_test compares audited classifiers with over 1,000 classes or a few", {
  skip_if_not(dilstat_available())
  index <- seq_len(600)
  gold <- index %% 4
  rows <- data.frame(a = gold, b = factor(ifelse(index %% 5, gold, 0)), label = ifelse(index %% 21, gold, 1), gold)
  result <- multiclass_test(a + b ~ label, rows, truth = gold)
  expect_equal(unname(difference(result, a, b)$bounds["accuracy", "lower"]), mean(rows$b != gold))
  expect_equal(ranking(result, "macro_f1")$best, c(1, 2))
  many <- multiclass_test(a ~ label, data.frame(a = c(2, 2:1100), label = 1:1100), s = c(error_rate = 0))
  expect_equal(unname(many$bounds["accuracy", "lower"]), 1099 / 1100)
})
