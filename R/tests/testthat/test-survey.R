get_stored_covariance <- function(result) {
  state <- jsonlite::parse_json(result$recipe)
  matrix(unlist(state$design$covariance), 4L)
}

simulate_survey <- function() {
  set.seed(3)
  rows <- data.frame(r = rbinom(900, 1, 0.4), village = sample(45, 900, TRUE), w = runif(900, 1, 3))
  rows$t <- rbinom(900, 1, plogis(2 * rows$r - 1 + rnorm(45)[rows$village]))
  transform(
    rows,
    zone = village %% 3, sex = c("f", "m"), part = village %% 4 == 0 | runif(900) < 0.02, villages = 40,
    cell = factor(4 - 2 * t - r, 1:4)
  )
}

expect_covariance <- function(result, design) {
  expected <- unname(vcov(survey::svymean(~cell, design, na.rm = TRUE)))
  expect_equal(get_stored_covariance(result), matrix(expected, 4L), tolerance = 1e-9)
}

test_that("domains have the survey package's covariance", {
  skip_without_python()
  skip_if_not_installed("survey")
  rows <- simulate_survey()
  clustered <- survey::svydesign(~village, strata = ~zone, weights = ~w, data = rows)
  groups <- dilation_test(t ~ r | part, rows, pcr, weights = w, strata = zone, cluster = village)
  expect_covariance(groups[["TRUE"]], subset(clustered, part))
  result <- dilation_test(t ~ r, rows, pcr, subset = part, weights = w, strata = zone, cluster = village)
  expect_covariance(result, subset(clustered, part))
  result <- dilation_test(t ~ r, rows, pcr, subset = part, weights = w, strata = t)
  expect_covariance(result, subset(survey::svydesign(~1, strata = ~t, weights = ~w, data = rows), part))
})

test_that("a survey design gives its own covariance", {
  skip_without_python()
  skip_if_not_installed("survey")
  rows <- simulate_survey()
  plain <- survey::svydesign(~village, strata = ~zone, weights = ~w, data = rows)
  designs <- list(
    plain, survey::svydesign(~village, strata = ~zone, weights = ~w, fpc = ~villages, data = rows),
    survey::postStratify(plain, ~sex, data.frame(sex = c("f", "m"), Freq = c(900, 1100))),
    survey::as.svrepdesign(plain), survey::svydesign(~1, weights = ~w, data = rows)
  )
  for (design in designs) {
    expect_covariance(dilation_test(t ~ r, design, pcr), design)
    expect_covariance(dilation_test(t ~ r, subset(design, part), pcr), subset(design, part))
    expect_covariance(dilation_test(t ~ r, design, pcr, subset = part), subset(design, part))
    expect_covariance(dilation_test(t + r ~ r | sex, design, pcr)[["t, m"]], subset(design, sex == "m"))
  }
  expect_error(dilation_test(t ~ r, plain, pcr, weights = w), "has its own")
})

test_that("unverified rows are adjusted for equally in a design and in rows", {
  skip_without_python()
  skip_if_not_installed("survey")
  rows <- transform(simulate_survey(), r = ifelse(runif(900) < 0.6 * (1 - t), NA, r))
  design <- survey::svydesign(~village, strata = ~zone, weights = ~w, data = rows)
  own <- dilation_test(t ~ r, rows, pcr, weights = w, strata = zone, cluster = village, verified_by = sex)
  for (by in list("sex", ~sex)) {
    result <- dilation_test(t ~ r, design, pcr, verified_by = by)
    expect_equal(result[c("bounds", "p.value")], own[c("bounds", "p.value")], tolerance = 1e-7)
  }
  two <- lapply(list(c("sex", "part"), ~ sex + part), function(by) dilation_test(t ~ r, rows, pcr, verified_by = by))
  expect_identical(two[[1L]]$bounds, two[[2L]]$bounds)
  expect_identical(dilation_test(t ~ r, rows, pcr, verified_by = c(sex, part))$bounds, two[[1L]]$bounds)
  spect <- dilation_test(t ~ r, Cecil1996, s = c(1, 1))
  expect_equal(unname(round(spect$bounds[1:2, 1], 4)), c(0.8189, 0.5919))
  expect_output(print(spect), "n = 471, and 2217 with one result")
})

test_that("case-control samples, and shares", {
  skip_without_python()
  counts <- c(tp = 90, fp = 10, fn = 90, tn = 170)
  s <- c(sensitivity = 0.9, specificity = 0.95)
  expect_identical(dilation_test(counts, s = s, case_control_prevalence = 1 / 17)$p.value, 1)
  expect_equal(dilation_test(counts, s = s, case_control_prevalence = c(0.2, 0.3))$prevalence, c(0.2, 0.3))
  each <- list(authorisation = 0.2, symptomatic = 0.3, asymptomatic = c(0.04, 0.06))
  expect_identical(dilation_test(BinaxNOW, s = pcr, case_control_prevalence = each)[[2L]]$prevalence, 0.3)
  expect_true(set_contains(dilator_set(counts, case_control_prevalence = 1 / 17), 0.9, 0.95))
  p <- counts / 360
  shares <- dilation_test(survey_shares(p, (diag(p) - p %o% p) / 360, 1000, Inf), s = s)
  expect_equal(shares$statistic, dilation_test(counts, s = s)$statistic, tolerance = 0.01)
})

test_that("clusters are inferred from replicate weights, and a domain counts only its own", {
  skip_without_python()
  skip_if_not_installed("survey")
  design <- survey::svydesign(~village, weights = rep(1, nrow(Mbita)), data = Mbita)
  replicates <- survey::as.svrepdesign(design)
  expect_equal(
    confint(dilation_test(t ~ r, replicates, pcr)), confint(dilation_test(t ~ r, design, pcr)), tolerance = 0.01
  )
  for (last in c(1, 3)) {
    few <- suppressWarnings(dilation_test(t ~ r, replicates, pcr, subset = village <= last))
    expect_identical(few$verdict, "not estimable")
  }
  counts <- c(tp = 195, fp = 232, fn = 5, tn = 39, unverified_positive = 996, unverified_negative = 1221)
  expect_identical(dilation_test(counts, s = pcr)$bounds, dilation_test(t ~ r, Cecil1996, pcr)$bounds)
})

test_that("a cluster design and its replicate weights give one interval", {
  skip_without_python()
  skip_if_not_installed("survey")
  api <- new.env()
  utils::data("api", package = "survey", envir = api)
  design <- survey::svydesign(~dnum, weights = ~pw, data = api$apiclus1)
  get_interval <- function(design) {
    result <- dilation_test(I(api00 > 650) ~ I(api99 > 620), design, s = perfect)
    unname(confint(result)["sensitivity", ])
  }
  cases <- subset(design, api99 > 620)
  expected <- as.vector(confint(survey::svyciprop(~ I(api00 > 650), cases, method = "beta")))
  clustered <- get_interval(design)
  expect_lt(max(abs(get_interval(survey::as.svrepdesign(design)) - clustered)), 0.001)
  expect_lt(abs(clustered[2] - expected[2]), 0.001)
  # The pseudo-observation takes the lower limit below svyciprop's.
  expect_lte(clustered[1], expected[1])
})
