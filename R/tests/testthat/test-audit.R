test_that("an audit of counts has the profile-likelihood interval", {
  skip_without_python()
  cells <- c(tp = 3075, fp = 1619, fn = 1619, tn = 43687)
  result <- audit_test(cells, audited = c(20, 15, 15, 250), cases = c(19, 7, 7, 3))
  expect_equal(unname(confint(result)["sensitivity", ]), c(0.6139, 0.8464), tolerance = 1e-4)
})

test_that("an audit with no true label gives the results of dilation_test()", {
  skip_without_python()
  data <- transform(expand_counts(), village = seq_along(t) %% 20)
  audit <- audit_test(t ~ r, data, s = symmetric, cluster = village)
  expected <- dilation_test(t ~ r, data, s = symmetric, cluster = village)
  expect_identical(audit$verdict, expected$verdict)
  expect_equal(log(audit$p.value), log(expected$p.value))
  expect_equal(confint(audit)[1:9, ], confint(expected)[1:9, ], tolerance = 1e-6)
})

test_that("a stratum that the audit skipped leaves bounds", {
  skip_without_python()
  data <- rbind(transform(expand_counts(), site = "A", gold = r), transform(expand_counts(), site = "B", gold = NA))
  result <- audit_test(t ~ r, data, truth = gold, strata = site)
  # Site A has 233 of its 279 rows right, and site B may have none or all.
  expect_equal(tidy(result, measures = "accuracy")$estimate, c(233, 233 + 279) / 558)
})

test_that("a saved audit keeps its stored values, and computes other levels and measures", {
  audit <- readRDS(test_path("format-2-models.rds"))$audits[[1]]
  stored <- confint(audit)["sensitivity", ]
  expect_equal(unname(stored), c(0.8639261, 0.9286076), tolerance = 1e-6)
  expect_equal(audit$statistic[[1]], 7.604278, tolerance = 1e-6)
  skip_without_python()
  narrower <- confint(audit, level = 0.9)["sensitivity", ]
  expect_true(all(diff(c(stored[1], narrower, stored[2])) > 0))
  expect_true(all(diff(append(confint(audit, "kappa"), coef(audit, "kappa"), 1)) > 0))
})
