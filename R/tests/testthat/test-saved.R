# format-1.rds was written by dilstat 0.1.0 and must never be regenerated. It holds Ai2020's
# result and BinaxNOW's collection, with reference sensitivity 0.9 and specificity 1.
saved <- readRDS(test_path("format-1.rds"))

test_that("saved results work in a process that has no Python", {
  output <- run_in_new_process({
    library(dilstat)
    saved <- readRDS("format-1.rds")
    for (x in saved) {
      for (method in c(identity, summary, tidy, glance, confint, nobs, as.data.frame)) print(method(x))
    }
    print(summary(saved$collection$symptomatic))
    cat("Python available:", dilstat_available(), "\n")
    tryCatch(conf_set(saved$result), dilstat_python_error = function(e) cat(conditionMessage(e)))
  })
  expect_match(output, "verdict: dilation not rejected")
  expect_match(output, "Sensitivity +0.965 +\\[0.869, 0.969\\]")
  expect_match(output, "Python available: FALSE")
  expect_match(output, "interpreter /no/such/python.*install_dilstat")
})

test_that("a result saved with the defaults prints and tidies without Python", {
  skip_without_python()
  Sys.setenv(DILSTAT_SAVED = tempfile(fileext = ".rds"))
  fits <- list(dilation_test(t ~ r, Mei2020, s = pcr), dilation_test(BinaxNOW, s = pcr))
  saveRDS(fits, Sys.getenv("DILSTAT_SAVED"))
  output <- run_in_new_process({
    library(dilstat)
    for (x in readRDS(Sys.getenv("DILSTAT_SAVED"))) for (method in c(identity, tidy, glance)) print(method(x))
    cat("Python available:", dilstat_available(), "\n")
  })
  expect_match(output, "the index test is informative.*sensitivity_lower.*Python available: FALSE")
})

test_that("a newer format version is an error", {
  saved$result$format.version <- format_version + 1L
  expect_error(print(saved$result), "Update dilstat")
})

test_that("Python computes from a saved result, and the current format is version 4", {
  skip_without_python()
  expect_equal(round(breakdown(saved$result)[1, 1], 3), 0.907)
  expect_match(format(compare_tests(saved$collection)), "asymptomatic")
  refitted <- dilation_test(t ~ r, Ai2020, s = pcr, complete = TRUE)
  expect_identical(lapply(refitted[names(saved$result)], class), lapply(saved$result, class))
  expect_identical(refitted$format.version, 4L)
})

# Values that were corrected after format 1 was frozen; see the changelog.
corrected_values <- list(
  wrongly_agree_y1 = "breakdown", wrongly_agree_y0 = "breakdown", wrongly_agree_both = "breakdown",
  independent = "dilators", sparse = "sweep"
)
design_examples <- c("weighted", "survey", "comparison")

# Python computes confidence statements by the current method. All other values must be reproduced.
drop_confidence <- function(values, parts) {
  if (is.data.frame(values)) {
    return(values[!grepl("CI$", values[[1L]]), !grepl("conf", names(values)) & !names(values) %in% parts, drop = FALSE])
  }
  if (is.list(values)) lapply(values[setdiff(names(values), parts)], drop_confidence, parts) else values
}

# Iterative or truncated computations are reproduced to these absolute errors: a confidence set's extent, a
# breakdown limit, and an exact p-value, whose sum drops terms of at most that probability.
solver_tolerances <- c(set = 1e-4, limit = 1e-6, sweep = 2e-6)

# Returns the numbers of every element named `part`, at any depth.
collect_part <- function(values, part) {
  if (is.list(values)) unlist(c(values[[part]], lapply(values[setdiff(names(values), part)], collect_part, part)))
}

expect_saved_values <- function(values, expected, name, tolerance, has_design = FALSE) {
  extract <- if (is.logical(values)) identity else extract_numbers # a set's values hold no numbers
  # The largest changes are 0.064, in the confidence set under verified_by, and 0.038. atan() bounds the
  # likelihood ratios.
  expect_lt(
    max(abs(atan(extract(values)) - atan(extract(expected)))), if (name == "verified_by") 0.07 else 0.04, label = name
  )
  parts <- c("intervals", "minimum", if (name == "validation") "set", if (has_design) c("set", "breakdown", "sweep"))
  for (part in setdiff(names(solver_tolerances), c(parts, if (has_design) "limit"))) {
    pair <- lapply(list(values, expected), collect_part, part)
    expect_identical(is.na(pair[[1L]]), is.na(pair[[2L]]), label = name)
    expect_lt(max(0, abs(pair[[1L]] - pair[[2L]]), na.rm = TRUE), solver_tolerances[[part]], label = paste(name, part))
  }
  parts <- c(parts, names(solver_tolerances))
  expect_equal(drop_confidence(values, parts), drop_confidence(expected, parts), tolerance = tolerance, label = name)
}

test_that("objects saved in format 1 reproduce their values", {
  skip_without_python()
  examples <- readRDS(test_path("format-1-examples.rds"))
  for (name in names(examples)) {
    expect_output(print(examples[[name]]$object))
    values <- suppressWarnings(compute_saved_values(examples[[name]]$object))
    expected <- collapse_point_bounds(examples[[name]]$values)
    if (name %in% design_examples) {
      expect_lt(max(abs(atan(extract_numbers(values)) - atan(extract_numbers(expected)))), 0.04, label = name)
      if (name == "comparison") next
      stored <- !endsWith(expected$comparison$term, "CI")
      expect_identical(values$comparison[stored, ], expected$comparison[stored, ])
      expect_equal(values[c("identified", "dilators")], expected[c("identified", "dilators")], tolerance = 1e-9)
      next
    }
    for (part in corrected_values[[name]]) {
      switch(part,
        dilators = expect_true(values$dilators$is.empty),
        sweep = expect_lt(max(values$sweep, expected$sweep), 2e-6),
        expect_equal(values[[part]], expected[[part]], tolerance = 1e-7)
      )
      values[[part]] <- expected[[part]]
    }
    expect_saved_values(values, expected, name, tolerance = 1e-9)
  }
})

test_that("objects saved in format 2 reproduce their values", {
  skip_without_python()
  examples <- readRDS(test_path("format-2-examples.rds"))
  for (name in names(examples)) {
    values <- suppressWarnings(compute_saved_values(examples[[name]]$object))
    has_design <- name %in% c(design_examples, "unverified", "verified_by", "case_control", "shares", "groups")
    expect_saved_values(values, collapse_point_bounds(examples[[name]]$values), name, tolerance = 1e-6, has_design)
  }
})

for (version in 3:format_version) {
  test_that(paste("objects saved in format", version, "reproduce all their values, including confidence limits"), {
    skip_without_python()
    examples <- readRDS(test_path(sprintf("format-%d-examples.rds", version)))
    for (name in names(examples)) {
      values <- suppressWarnings(compute_saved_values(examples[[name]]$object))
      expect_equal(values, parenthesize_intervals(examples[[name]]$values), tolerance = 1e-4, label = name)
    }
    for (x in readRDS(test_path(sprintf("format-%d-models.rds", version)))) {
      stored <- tidy(x)
      expect_equal(tidy(x, measures = unique(stored$measure)), stored, tolerance = 1e-4)
    }
  })
}

test_that("results saved in older formats convert to the JSON file", {
  skip_without_python()
  for (x in c(saved, readRDS(test_path("format-3-models.rds")))) {
    restored <- load_result(save_result(x, tempfile(fileext = ".json")))
    expect_equal(tidy(restored)$estimate, tidy(x)$estimate, tolerance = 1e-4)
  }
})

test_that("a saved result keeps the test that it was fitted with", {
  skip_without_python()
  expect_identical(sweep_reference(saved$result, sensitivity = c(0.9, 0.95))$method, c("bcs", "bcs"))
  expect_match(format(summary(saved$result, digits = 4)), "Bugni-Canay-Shi")
})

test_that("saved pooled results keep their stored values, and Python refits the same model", {
  models <- readRDS(test_path("format-2-models.rds"))
  stored <- tidy(models$pooled)
  expect_equal(stored$estimate[1:2], c(0.7104268, 0.7409427), tolerance = 1e-6)
  expect_equal(models$pooled$p.value, 0.01630615, tolerance = 1e-6)
  expect_equal(tidy(models$subgroups)$estimate[5:6], c(0.42847462, 0.63459693), tolerance = 1e-6)
  skip_without_python()
  # The stored bounds are those of the table of mean logits. A refit gives the median bounds.
  measures <- c("sensitivity", "specificity")
  for (x in models[c("pooled", "subgroups")]) {
    expect_output(print(x))
    stored <- tidy(x)
    expect_equal(tidy(x, measures = measures)$apparent, stored$apparent[stored$measure %in% measures], tolerance = 1e-6)
  }
})

test_that("saved paired, ROC and audit results give their bounds again", {
  skip_without_python()
  models <- readRDS(test_path("format-2-models.rds"))
  for (x in models[setdiff(names(models), c("pooled", "subgroups"))]) {
    stored <- tidy(x)
    expect_equal(tidy(x, measures = unique(stored$measure))$estimate, stored$estimate, tolerance = 1e-6)
  }
})

test_that("saved paired and ROC results keep their intervals, and compute other levels", {
  models <- readRDS(test_path("format-2-models.rds"))[c("paired", "difference", "ranked", "scores", "clustered")]
  expect_equal(unname(confint(models$paired)["sensitivity", ]), c(-0.0197301941, 0.186218598), tolerance = 1e-8)
  skip_without_python()
  for (name in names(models)) {
    compute_limits <- function(level) {
      rows <- as.data.frame(tidy(models[[name]], conf.level = level))
      c(-rows$conf.low, rows$conf.high)
    }
    limits <- sapply(c(0.6, 0.95, 0.999), compute_limits)
    expect_true(all(limits[, 1] <= limits[, 2] & limits[, 2] <= limits[, 3], na.rm = TRUE), label = name)
    expect_gt(min(limits[, 3] - limits[, 1], na.rm = TRUE), 0, label = name)
  }
})
