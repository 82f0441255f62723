skip_without_python()
skip_if_not_installed("survey")

simulate_clinics <- function(clinic_count, stratum_count = 1, row_count = 600) {
  set.seed(1)
  rows <- data.frame(
    r = rbinom(row_count, 1, 0.4), clinic = sample(clinic_count, row_count, TRUE), w = runif(row_count, 1, 3),
    sex = sample(c("f", "m"), row_count, TRUE), second_phase = runif(row_count) < 0.6
  )
  rows$t <- rbinom(row_count, 1, plogis(3 * rows$r - 1.5 + rnorm(clinic_count, 0, 0.5)[rows$clinic]))
  transform(rows, zone = clinic %% stratum_count, cell = factor(4 - 2 * t - r, 1:4))
}

make_design <- function(rows) survey::svydesign(~clinic, strata = ~zone, weights = ~w, data = rows)

round_replicates <- function(design, scale = 1, ...) {
  survey::svrepdesign(
    data = design$variables, repweights = round(scale * weights(design, "analysis"), 2),
    weights = round(weights(design, "sampling"), 2),
    type = "other", scale = design$scale, rscales = design$rscales, combined.weights = TRUE, ...
  )
}

post_stratify <- function(design) survey::postStratify(design, ~sex, data.frame(sex = c("f", "m"), Freq = c(500, 700)))

fit_design <- function(design, ...) suppressWarnings(dilation_test(t ~ r, design, pcr, ...))

get_stored_design <- function(result) jsonlite::parse_json(result$recipe)$design

get_units <- function(result) list(result$verdict, result$n.clusters, get_stored_design(result)$freedom)

get_covariance <- function(result) matrix(unlist(get_stored_design(result)$covariance), 4L)

test_that("rounded, rescaled and calibrated replicate weights have the clusters and df of their design", {
  for (shape in list(c(5, 1), c(8, 1), c(12, 6), c(14, 7), c(30, 3))) {
    design <- make_design(simulate_clinics(shape[1], shape[2]))
    df <- shape[1] - shape[2]
    expected <- list(if (df < 7) "not estimable" else "informative", shape[1], df)
    expect_equal(get_units(fit_design(design)), expected)
    for (type in c("JKn", "bootstrap", if (df == shape[2]) "Fay")) {
      replicates <- survey::as.svrepdesign(design, type, fay.rho = if (type == "Fay") 0.5 else 0)
      variants <- list(
        replicates, round_replicates(replicates), round_replicates(replicates, scale = 20), post_stratify(replicates)
      )
      for (variant in variants) {
        expect_equal(get_units(fit_design(variant)), expected, info = paste(type, toString(shape)))
      }
    }
  }
})

test_that("replicates of unclustered rows have no clusters, and degf set by the user is an upper limit", {
  rows <- simulate_clinics(30, row_count = 2500)
  replicates <- survey::as.svrepdesign(survey::svydesign(~1, weights = ~w, data = rows), "bootstrap", replicates = 40)
  expect_equal(get_units(fit_design(round_replicates(replicates))), list("informative", NA_real_, 39))
  limited <- round_replicates(survey::as.svrepdesign(make_design(rows), "JKn"), degf = 12)
  expect_equal(get_units(fit_design(limited)), list("informative", 30, 12))
})

test_that("a two-phase design has the clusters of either phase", {
  rows <- simulate_clinics(5)
  for (method in c("full", "approx")) {
    first <- survey::twophase(list(~clinic, ~1), subset = ~second_phase, data = rows, method = method)
    expect_equal(get_units(fit_design(first)), list("not estimable", 5, 4))
    second <- survey::twophase(list(~1, ~clinic), subset = ~ I(clinic < 5), data = rows, method = method)
    expect_equal(get_units(fit_design(second)), list("not estimable", 4, 3))
  }
})

test_that("first-phase clusters without probabilities or an fpc are sampled with replacement", {
  rows <- transform(simulate_clinics(30), probability = 1e-9, total = 30)
  make_two_phase <- function(...) survey::twophase(list(~clinic, ~1), subset = ~second_phase, data = rows, ...)
  expected <- vcov(survey::svymean(~cell, make_two_phase(probs = list(~probability, NULL))))
  expect_equal(get_covariance(fit_design(make_two_phase())), matrix(expected, 4L), tolerance = 1e-6)
  census <- make_two_phase(fpc = list(~total, NULL))
  expect_equal(get_covariance(fit_design(census)), matrix(vcov(survey::svymean(~cell, census)), 4L))
})

test_that("subset() of a design gives the same result as the subset argument", {
  rows <- transform(simulate_clinics(30, 3), probability = w / 20)
  plain <- make_design(rows)
  designs <- list(
    plain, post_stratify(plain), survey::as.svrepdesign(plain), survey::as.svrepdesign(plain, "bootstrap"),
    survey::twophase(list(~clinic, ~1), subset = ~second_phase, data = rows),
    survey::twophase(list(~clinic, ~1), subset = ~second_phase, data = rows, method = "approx"),
    survey::svydesign(~1, fpc = ~probability, data = rows, pps = survey::HR())
  )
  compared <- c("verdict", "p.value", "bounds", "nobs", "n.dropped", "n.clusters")
  for (design in designs) {
    expected <- suppressWarnings(dilation_test(t ~ r, design, pcr, subset = clinic <= 9))
    expect_identical(expected$verdict, "informative")
    expect_equal(fit_design(subset(design, clinic <= 9))[compared], expected[compared])
  }
  from_rows <- dilation_test(t ~ r, rows, pcr, subset = clinic <= 9, weights = w, cluster = clinic, strata = zone)
  expect_equal(fit_design(subset(plain, clinic <= 9))[compared], from_rows[compared])
  expect_named(dilation_test(t ~ r | sex, subset(post_stratify(plain), sex == "f"), pcr), "f")
  expect_equal(
    confint(paired_test(t + I(w > 2) ~ r, subset(plain, clinic <= 9), pcr)),
    confint(
      paired_test(t + I(w > 2) ~ r, rows, pcr, subset = clinic <= 9, weights = w, cluster = clinic, strata = zone)
    )
  )
})

test_that("pps designs have the survey package's covariance", {
  rows <- transform(
    simulate_clinics(30, row_count = 300), probability = w / 20, clinic_probability = 0.05 + clinic / 150
  )
  make_joint <- function(factor) `diag<-`(factor * outer(rows$probability, rows$probability), rows$probability)
  make_pps <- function(...) survey::svydesign(~1, fpc = ~probability, data = rows, ...)
  designs <- list(
    make_pps(pps = survey::HR()), make_pps(pps = "overton"), make_pps(pps = survey::ppsmat(make_joint(0.999)))
  )
  for (design in designs) {
    expect_equal(get_covariance(fit_design(design)), matrix(vcov(survey::svymean(~cell, design)), 4L))
    expected <- vcov(survey::svymean(~cell, subset(design, sex == "m")))
    expect_equal(get_covariance(dilation_test(t ~ r | sex, design, pcr)$m), matrix(expected, 4L))
  }
  clustered <- survey::svydesign(~clinic, fpc = ~clinic_probability, data = rows, pps = survey::HR())
  expect_equal(get_covariance(fit_design(clustered)), matrix(vcov(survey::svymean(~cell, clustered)), 4L))
  expect_equal(
    get_units(suppressWarnings(dilation_test(t ~ r, clustered, pcr, subset = clinic <= 5))), list("not estimable", 5, 5)
  )

  joint <- make_joint(ifelse(outer(rows$cell, rows$cell, "=="), 0.5, 1))
  expect_error(fit_design(make_pps(pps = survey::ppsmat(joint))), "negative variance", class = "dilstat_error")
  expect_identical(dilation_test(t ~ r, rows, pcr, weights = 1 / probability)$verdict, "informative")
})

test_that("an unsupported design class is an error whose remedy works", {
  rows <- transform(simulate_clinics(30), day = rep(1:20, 30))
  design <- survey::xdesign(list(~clinic, ~day), weights = ~w, data = rows, overlap = "unbiased")
  expect_error(fit_design(design), "class xdesign.* are not supported.*survey_shares", class = "dilstat_error")
  estimate <- survey::svymean(~cell, design)
  shares <- survey_shares(
    setNames(coef(estimate), c("tp", "fp", "fn", "tn")), unname(as.matrix(vcov(estimate))), 600, 19
  )
  expect_equal(dilation_test(shares, s = pcr)$bounds, dilation_test(t ~ r, rows, pcr, weights = w)$bounds)
})
