# Usage, with dilstat installed: Rscript R/tools/save_examples.R, from the repository's root.
# Writes the frozen examples of the current format to R/tests/testthat. Run it once, when a format is new.
library(dilstat)
source("R/tests/testthat/helper-saved.R")

save_frozen <- function(objects, name) {
  path <- sprintf("R/tests/testthat/format-%d-%s.rds", dilstat:::format_version, name)
  saveRDS(objects, path, compress = "xz")
}

set.seed(1)
rows <- data.frame(r = rbinom(900, 1, 0.4), village = sample(45, 900, TRUE), w = runif(900, 1, 3))
rows <- transform(rows, score = rnorm(900, 0.9 * r), zone = village %% 3, year = c(2012, 2013))
rows$t <- ifelse(rows$score > 0.4, "pos", "neg")
rows$t[1:6] <- c(NA, "invalid")
drop_invalid <- c(invalid = "drop")
pcr <- c(sensitivity = 0.9, specificity = 1)
symmetric <- c(sensitivity = 0.9, specificity = 0.9)
ranges <- list(sensitivity = c(0.88, 0.95), specificity = c(0.9, 1))
dense <- c(tp = 72, fp = 28, fn = 30, tn = 70)
sparse <- c(tp = 15, fp = 2, fn = 11, tn = 145)

objects <- suppressWarnings(c(
  lapply(c(auto = "auto", lr = "lr", bcs = "bcs", exact = "exact", rsw = "rsw", goodman = "goodman"), function(method) {
    dilation_test(dense, s = symmetric, method = method)
  }),
  sapply(c("wrongly_agree_y1", "wrongly_agree_y0", "wrongly_agree_both", "independent"), function(name) {
    dilation_test(dense, s = symmetric, dependence = name)
  }, simplify = FALSE),
  list(
    sparse = dilation_test(sparse, s = pcr, complete = TRUE),
    sparse_bcs = dilation_test(sparse, s = pcr, method = "bcs"),
    seeded = dilation_test(dense, s = symmetric, seed = 7, alpha = 0.2),
    inverted = dilation_test(c(tp = 10, fp = 40, fn = 40, tn = 10), s = symmetric),
    incompatible = dilation_test(c(tp = 8, fp = 3, fn = 3, tn = 21769), s = symmetric),
    ranges = dilation_test(dense, s = ranges),
    joint = dilation_test(dense, s = ranges, joint = TRUE),
    segment = dilation_test(dense, s = reference_polygon(c(0.85, 0.95), c(1, 0.9))),
    polygon = dilation_test(dense, s = reference_polygon(c(0.9, 0.95, 0.85), c(0.9, 1, 1))),
    disk = dilation_test(dense, s = reference_disk(0.93, 0.95, 0.03)),
    validation = dilation_test(t ~ r, Mei2020, s = reference_validation(90, 10, 368, 3)),
    weighted = dilation_test(t ~ r, rows, pcr, weights = w, indeterminate = drop_invalid),
    survey = dilation_test(
      t ~ r, rows, pcr, weights = w, cluster = village, strata = zone, indeterminate = drop_invalid
    ),
    unverified = dilation_test(t ~ r, Cecil1996, ranges),
    verified_by = dilation_test(
      t ~ r, transform(Mbita, half = village > 15), pcr, cluster = village, verified_by = half
    ),
    few_clusters = dilation_test(t ~ r, Mbita, pcr, cluster = village, subset = village < 5),
    case_control = dilation_test(dense, s = pcr, case_control_prevalence = c(0.1, 0.3)),
    shares = dilation_test(survey_shares(dense / 200, (diag(dense) - dense %o% dense / 200) / 2e4, 200, 20), s = pcr),
    groups = dilation_test(t + I(score > 1) ~ r | year, rows, pcr, indeterminate = drop_invalid, adjust = "BH"),
    thresholds = dilation_test(score ~ r, rows, pcr, thresholds = seq(0.1, 0.3, 0.1)),
    studies = dilation_test(data.frame(tp = c(33, NA), fp = 5, fn = 15, tn = 824), s = pcr)
  )
))
objects <- c(objects, list(
  identified_set = identified_set(objects$ranges), conf_set = conf_set(objects$bcs, 0.9, "rsw"),
  dilator_set = dilator_set(t ~ r, GermanCredit), dilator_conf_set = conf_set(dilator_set(objects$survey)),
  summary = summary(objects$ranges, digits = 4), comparison = compare_tests(objects[c("bcs", "survey")], stars = TRUE)
))
examples <- lapply(objects, function(x) list(object = x, values = compute_saved_values(x)))
save_frozen(examples, "examples")

s <- c(sensitivity = 0.95, specificity = 0.95)
children <- transform(Mbita, half = village > 15, gold = ifelse(seq_along(r) %% 7 == 0, r, NA))
scores <- transform(head(MbitaScores, 900), rough = signif(sea, 1))
paired <- paired_test(history + exercise ~ r, CASS, s)
models <- list(
  paired = paired, difference = difference(paired, exercise, history),
  ranked = paired_test(B + C + D ~ A, Carcinoma, list(sensitivity = c(0.9, 0.95), specificity = 0.95)),
  scores = roc_test(sea + rough ~ r, scores, s),
  clustered = roc_test(signif(sea, 1) ~ r, MbitaScores, s, cluster = village),
  audits = audit_test(t ~ r | half, children, truth = gold),
  pooled = pool_studies(dilation_test(BinaxNOW, s = c(sensitivity = 0.9, specificity = 1))),
  subgroups = pool_studies(Harrison2015, s, by = version)
)
save_frozen(models, "models")
