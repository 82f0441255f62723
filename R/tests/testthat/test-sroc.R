test_that("a pool has a summary ROC plot, and refits without each study", {
  s <- c(sensitivity = 0.95, specificity = 0.95)
  pooled <- pool_studies(Harrison2015[1:4, ], s)
  marks <- combine_layers(list(create_layer(pooled, sroc = TRUE)), 300)$marks
  expect_contains(unlist(lapply(marks, `[[`, "label")), "Summary curve, apparent")
  expect_equal(leave_one_out(pooled)[["Garcia 2002"]]$bounds, pool_studies(Harrison2015[2:4, ], s)$bounds)
})
