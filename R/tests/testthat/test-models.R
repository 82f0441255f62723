skip_without_python()
set.seed(3)
rows <- data.frame(y = rbinom(2500, 1, 0.4), village = sample(40, 2500, TRUE), w = runif(2500, 1, 3))
rows <- transform(
  rows, r = abs(y - rbinom(2500, 1, 0.05)), x = rnorm(2500, 1.5 * y), z = rnorm(2500, y), zone = village %% 2,
  gold = ifelse(runif(2500) < 0.2, c("no", "yes")[y + 1], "")
)
rows <- transform(rows, a = x > 0.7, b = z > 0.5)
good <- c(sensitivity = 0.95, specificity = 0.95)

test_that("a paired difference has the expected bounds and apparent value", {
  result <- paired_test(history + exercise ~ r, CASS, s = c(0.98, 0.98))
  expect_equal(round(result$bounds["sensitivity", 1:2], 6), c(lower = 0.056211, upper = 0.112844))
  expect_equal(result$bounds["sensitivity", "apparent"], with(subset(CASS, r == 1), mean(history - exercise)))
  expect_equal(difference(result, exercise, history)$bounds[, "lower"], -result$bounds[, "upper"])
  expect_identical(paired_test(history + exercise ~ r, xtabs(~., CASS), s = c(0.98, 0.98))$bounds, result$bounds)
  rows <- tidy(result, conf.int = TRUE, measures = "npv")
  expect_identical(rows$p.value[1], subset(differences(result), measure == "npv")$p.value)
  expect_identical(rows$conf.low[1], confint(result)["npv", "lower"])
  expect_identical(breakdown(result, measure = "npv"), breakdown(difference(result), measure = "npv"))
  expect_error(difference(result, history, scan2), "No test is named 'scan2'")
})

test_that("many tests are ranked, in each group", {
  result <- paired_test(a + b + I(x > 3) ~ r | zone, transform(rows, zone = factor(zone, 1:0)), s = good)
  ranks <- ranking(result, "sensitivity")
  expect_identical(ranks$test[ranks$best == 3], c("I(x > 3)", "I(x > 3)"))
  expect_identical(levels(ranks$zone), c("1", "0"))
  alone <- update(result, . ~ r, subset = zone == 0)
  expect_equal(tidy(result["0"], conf.int = TRUE)[-1], tidy(alone, conf.int = TRUE))
  expect_identical(difference(alone, I(x > 3), "a")$names, c("I(x > 3)", "a"))
  expect_error(difference(result, a, b), "within a group, pick it")
})

test_that("the apparent AUC equals the Mann-Whitney statistic, with few or many distinct scores", {
  for (score in list(rows$x, round(rows$x), replace(rows$x, 1:9, NA))) {
    cases <- split(score, rows$r)
    expected <- wilcox.test(cases$`1`, cases$`0`, exact = FALSE)$statistic / prod(
      vapply(cases, function(x) sum(!is.na(x)), 0)
    )
    result <- roc_test(score ~ r, rows, s = good, missing = "drop")
    expect_equal(result$bounds[, "apparent"], unname(expected))
    expect_equal(tidy(result, measures = "auc")$estimate, unname(result$bounds[1, 1:2])) # from the recipe
  }
  both <- roc_test(I(-x) + ordered(round(z)) ~ r, rows, s = good, direction = c("I(-x)" = "<="))
  expect_equal(
    both$bounds$lower, c(roc_test(x ~ r, rows, good)$bounds[, 1], roc_test(round(z) ~ r, rows, good)$bounds[, 1])
  )
  curve <- roc_bounds(both, I(-x), tested_only = TRUE)
  expect_identical(best_threshold(both)$youden_lower[1], max(curve$youden_lower))
})

test_that("a design equals its weights, strata and clusters, and a subset preserves its units", {
  skip_if_not_installed("survey")
  design <- survey::svydesign(~village, strata = ~zone, weights = ~w, data = rows)
  expected <- confint(
    paired_test(a + b ~ r, rows, good, weights = w, cluster = village, strata = zone, subset = village > 9)
  )
  expect_equal(confint(paired_test(a + b ~ r, subset(design, village > 9), good)), expected)
  expect_equal(confint(paired_test(a + b ~ r, design, good, subset = village > 9)), expected)
  expect_equal(
    confint(roc_test(x ~ r, design, good)),
    confint(roc_test(x ~ r, rows, good, weights = w, cluster = village, strata = zone))
  )
  expect_error(roc_test(x ~ r, survey::as.svrepdesign(design), good), "no replicate weights")
})

test_that("an audit of rows equals that of their counts, and a blank label is missing", {
  cell <- factor(paste(rows$a, rows$r), c("TRUE 1", "TRUE 0", "FALSE 1", "FALSE 0"), c("tp", "fp", "fn", "tn"))
  count <- function(keep) c(table(cell[keep]))
  result <- audit_test(a ~ r, rows, truth = gold)
  counted <- audit_test(count(TRUE), audited = count(rows$gold != ""), cases = count(rows$gold == "yes"))
  expect_equal(confint(result), confint(counted))
  cases <- count(TRUE) * count(rows$gold == "yes") / count(rows$gold != "")
  expect_equal(coef(result, "sensitivity"), c(sensitivity = sum(cases[1:2]) / sum(cases)))
  expect_equal(reference_accuracy(result)["sensitivity", "estimate"], sum(cases[c(1, 3)]) / sum(cases))
  expect_identical(audit_test(a ~ r, rows, truth = gold == "yes")$counts, result$counts)
  expect_identical(audit_test(a ~ r, rows, truth = "gold")$counts, result$counts)
  expect_identical(
    glance(audit_test(a ~ r | zone, rows, truth = gold))$n.audited, as.numeric(table(rows$zone[rows$gold != ""]))
  )

  expect_identical(sum(plan_audit(result, budget = 60)$allocation), 60)
  first <- plan_audit(a ~ r, rows, s = good, subset = zone == 1, budget = 60)
  expect_identical(first$allocation, plan_audit(count(rows$zone == 1), s = good, budget = 60)$allocation)
  expect_named(plan_audit(a ~ r | zone, rows, s = good, budget = 60), c("0", "1"))
})

test_that("every kind of result round-trips through saveRDS(), and stored values need no Python", {
  studies <- dilation_test(Harrison2015[1:9, ], s = good)
  fits <- list(
    paired_test(a + b ~ r | zone, rows, good, complete = TRUE),
    difference(roc_test(x + z ~ r, rows, good), complete = TRUE),
    roc_test(x ~ r, rows, good, cluster = village, complete = TRUE),
    audit_test(a ~ r, rows, truth = gold, complete = TRUE), pool_studies(studies, complete = TRUE), studies[3:2],
    paired_test(a + b ~ r | zone, rows, good), roc_test(x ~ r, rows, good, cluster = village),
    audit_test(a ~ r, rows, truth = gold), pool_studies(studies)
  )
  path <- tempfile(fileext = ".rds")
  saveRDS(list(fits = fits, intervals = lapply(fits, confint, level = 0.9)), path)
  with_variables(c(DILSTAT_SAVED = path), {
    without <- run_in_new_process({
      library(dilstat)
      for (x in readRDS(Sys.getenv("DILSTAT_SAVED"))$fits) {
        for (method in c(identity, tidy, glance, nobs, as.data.frame)) print(method(x))
      }
      for (x in readRDS(Sys.getenv("DILSTAT_SAVED"))$fits[1:5]) {
        print(list(summary(x), confint(x), tidy(x, conf.int = TRUE)))
      }
      cat("Opened all")
    })
    again <- run_in_new_process(python = get_interpreter(), {
      library(dilstat)
      saved <- readRDS(Sys.getenv("DILSTAT_SAVED"))
      summaries <- lapply(saved$fits, function(x) summary(x)[c("text", "bounds")])
      cat(
        identical(lapply(saved$fits, confint, level = 0.9), saved$intervals),
        identical(summaries[7:10], summaries[c(1, 3:5)]) # computed now, and stored by complete = TRUE
      )
    })
  })
  expect_match(without, "Paired Comparison.*summary needs Python.*Opened all")
  expect_identical(again, "TRUE TRUE")

  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  for (x in c(fits[2:5], list(fits[[1]][[1]]))) {
    expect_silent(plot(x))
    expect_s3_class(toLatex(x), "Latex")
  }
})

test_that("rows that differ in one of many tests are not counted together", {
  for (count in c(8, 25, 70)) {
    wide <- matrix(1L, 300, count)
    wide[cbind(1:300, sample(count, 300, TRUE))] <- 0L
    codes <- compute_pattern_codes(lapply(as.data.frame(wide), encode_column), 300)
    patterns <- apply(wide, 1, paste, collapse = "")
    expect_identical(codes + 1L, match(patterns, unique(patterns)))
  }
})

test_that("a summary holds its intervals, and only an audit has coefficients", {
  audits <- audit_test(a ~ r | zone, rows, truth = gold)
  for (x in list(paired_test(a + b ~ r, rows, good), roc_test(x + z ~ r, rows, good), audits[[1]], audits)) {
    numbers <- summary(x)$bounds
    computed <- confint(x, unique(tidy(x)$measure))
    expect_identical(unname(numbers[, "conf.high"]), unname(computed[, "upper"]))
    expect_identical(confint(x), computed)
  }
  expect_identical(coef(audits, "ppv")["1", "ppv"], coef(audits[["1"]])[["ppv"]])
  expect_error(coef(roc_test(x ~ r, rows, good)), "only bounded")
  plans <- tidy(plan_audit(audits, budget = 40))
  expect_identical(c(table(plans$group)), c("0" = 4L, "1" = 4L))
  expect_identical(table_notes(audits), table_notes(summary(audits)))

  skip_if_not_installed("tibble")
  expect_setequal(tibble::as_tibble(ranking(paired_test(a + b ~ r, rows, good)))$test, c("a", "b"))
  expect_identical(tibble::as_tibble(audits)$zone, c(0, 1))
})

test_that("parameters::model_parameters() returns the bounds", {
  skip_if_not_installed("parameters")
  for (x in list(fit_test(Mei2020), paired_test(a + b ~ r, rows, good))) {
    expect_identical(glance(x, gof_map = NULL), glance(x))
    actual <- parameters::model_parameters(x, ci = 0.9)
    expect_identical(actual$Coefficient[1:2], unname(x$bounds["sensitivity", 1:2]))
    expect_identical(actual$CI_low[1], confint(x, level = 0.9)["sensitivity", "lower"])
  }
})

test_that("a survey design keeps true labels apart from the tests", {
  skip_if_not_installed("survey")
  set.seed(3)
  y <- rbinom(600, 1, 0.4)
  rows <- data.frame(
    x = round(2 * y + rnorm(600)), b = rbinom(600, 1, 0.3 + 0.4 * y), r = rbinom(600, 1, 0.05 + 0.85 * y),
    gold = ifelse(runif(600) < 0.5, y, NA), w = runif(600, 1, 2), village = rep(1:30, 20)
  )
  design <- survey::svydesign(~village, weights = ~w, data = rows)
  expect_equal(
    confint(paired_test(I(x > 0) + b ~ r, design, truth = gold)),
    confint(paired_test(I(x > 0) + b ~ r, rows, truth = gold, weights = w, cluster = village))
  )
  expect_equal(
    confint(roc_test(x ~ r, design, truth = gold)),
    confint(roc_test(x ~ r, rows, truth = gold, weights = w, cluster = village))
  )
})
