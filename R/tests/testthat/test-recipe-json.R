skip_without_python()
skip_if_not_installed("jsonlite")

not_estimable <- suppressWarnings(dilation_test(t ~ r, Mbita, pcr, cluster = village, subset = village < 5))

test_that("recipes with NaN or infinite values are valid JSON, and are read back", {
  unverified <- dilation_test(t ~ r, Cecil1996, pcr) # infinite degrees of freedom
  studies <- dilation_test(data.frame(tp = c(33, 0), fp = 5, fn = c(15, 0), tn = 824), s = pcr)
  for (
    x in list(
      not_estimable, unverified, studies, studies[2], summary(not_estimable),
      compare_tests(list(not_estimable, unverified))
    )
  ) {
    expect_true(jsonlite::validate(get_recipe(x)))
    expect_match(get_recipe(x), '{"$float": ', fixed = TRUE)
  }
  expect_identical(call_method(not_estimable, "to_frame")$p.value, NA_real_)
  expect_equal(call_method(unverified, "bounds"), unverified$bounds)
})

test_that("a recipe with bare NaN still opens", {
  old <- not_estimable
  old$recipe <- gsub('{"$float": "NaN"}', "NaN", old$recipe, fixed = TRUE)
  expect_false(jsonlite::validate(old$recipe))
  expect_identical(summary(old)$text, summary(not_estimable)$text)
  expect_true(jsonlite::validate(summary(old)$recipe))
})
