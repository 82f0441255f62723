skip_without_python()

test_that("an unnamed pair of unequal values is an error, and both suggested forms work", {
  error <- expect_error(dilation_test(Ai2020, s = c(0.9, 1)), "unnamed pair", class = "dilstat_error")
  suggestions <- regmatches(error$message, gregexpr("c\\(s[^)]*\\)", error$message))[[1]]
  results <- lapply(suggestions, function(code) dilation_test(Ai2020, s = eval(str2lang(code))))
  expect_identical(results[[1]]$s, list(sensitivity = 0.9, specificity = 1))
  expect_equal(results[[1]]$p.value, 1)
  expect_identical(results[[2]]$s, list(sensitivity = 1, specificity = 0.9))
  expect_identical(results[[2]]$verdict, "informative")
})

test_that("every function and nested form rejects an unnamed pair", {
  pair <- c(0.9, 1)
  studies <- data.frame(tp = c(30, 40, 50), fp = 5, fn = c(9, 4, 12), tn = 80, row.names = c("a", "b", "c"))
  calls <- alist(
    dilation_test(Ai2020, pair), dilation_test(Ai2020, s = list(0.9, 1)),
    dilation_test(studies, s = list(a = pcr, b = pair, c = pcr)), dilation_test(studies, s = list(pair, pair, pair)),
    dilation_test(studies, s = list(pair, pair, pair), subset = tp > 30),
    pool_studies(studies, pair), pool_studies(dilation_test(studies, s = pcr), s = pair),
    paired_test(history + exercise ~ r, CASS, pair), roc_test(sea ~ r, head(MbitaScores, 50), pair),
    audit_test(t ~ r, Mei2020, truth = r, s = pair), design(1, 2, 3, 4, pair),
    update(dilation_test(Ai2020, s = pcr), s = pair)
  )
  for (call in calls) expect_error(eval(call), "s has the unnamed pair c(0.9, 1)", fixed = TRUE, info = deparse1(call))
  expect_error(design(1, 2, 3, 4, pcr, assumed = pair), "assumed has the unnamed pair")
  expect_error(
    dilation_test(Ai2020, s = list(c(0.8, 0.9), 1)), "list(sensitivity = c(0.8, 0.9), specificity = 1)", fixed = TRUE
  )
})

test_that("equal values and named ranges need no further names", {
  expect_identical(dilation_test(Mei2020, s = c(0.9, 0.9))$s, as.list(symmetric))
  expect_identical(dilation_test(Mei2020, s = list(se = c(0.8, 0.9), sp = 1))$s$sensitivity, c(0.8, 0.9))
  expect_length(paper_designs(), 5)
})

test_that("stored objects with an unnamed pair keep the order (specificity, sensitivity)", {
  studies <- dilation_test(BinaxNOW, s = symmetric)
  stored <- call_method(studies, "pool", s = c(1, 0.9))
  expect_equal(confint(stored, level = 0.9), confint(pool_studies(studies, s = pcr), level = 0.9))

  named <- stored <- design(0.3, 0.2, 0.1, 0.4, pcr)
  stored$given$s <- c(1, 0.9)
  expect_identical(
    rejection_rates(stored, 30, "lr", replications = 20), rejection_rates(named, 30, "lr", replications = 20)
  )

  result <- dilation_test(Ai2020, s = pcr)
  result$call$s <- quote(c(1, 0.9))
  expect_error(update(result, alpha = 0.1), "c(specificity = 1, sensitivity = 0.9)", fixed = TRUE)
  expect_identical(update(result, alpha = 0.1, s = pcr)$alpha, 0.1)
})
