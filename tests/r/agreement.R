# Usage: Rscript agreement.R LIBRARY OUTPUT. Saves the R package's results beside their data.
paths <- commandArgs(trailingOnly = TRUE)
library(dilstat, lib.loc = paths[1])
set.seed(1)
survey <- data.frame(r = rbinom(1500, 1, 0.4), village = sample(60, 1500, TRUE), w = runif(1500, 1, 3))
survey$t <- ifelse(runif(1500) < 0.3 + 0.17 * survey$r, "pos", "neg")
survey$zone <- survey$village %% 3
survey$site <- factor(c("Z\u00fcrich", "Bern"), c("Z\u00fcrich", "Bern"))
survey$t[1:3] <- NA
s <- c(sensitivity = 0.9, specificity = 1)
# Python has no call to store, and knows a key's labels but not its R type.
drop_r_only_members <- function(x) {
  if (inherits(x, "dilation_collection")) attr(x, "details")$frame$site <- as.character(glance(x)$site)
  dilstat:::set_call(x, NULL)
}
fit_complete <- function(...) eval.parent(substitute(dilation_test(..., complete = TRUE)))
data <- list(Ai2020 = Ai2020, Mei2020 = Mei2020, GermanCredit = GermanCredit)
results <- c(lapply(data, dilation_test, s = s, complete = TRUE), list(
  grouped = fit_complete(t ~ r | site, survey, s),
  clustered = fit_complete(t ~ r, survey, s, cluster = village),
  surveyed = fit_complete(t ~ r, survey, s, cluster = village, strata = zone, weights = w),
  weighted = fit_complete(t ~ r, survey, s, weights = w),
  paired = paired_test(t + I(w > 2) ~ r, survey, s, cluster = village),
  roc = roc_test(w ~ r, survey, s, strata = zone),
  audit = audit_test(I(w > 2) ~ r, survey, truth = t)
))
results <- lapply(results, drop_r_only_members)
saveRDS(list(data = c(data, list(survey = survey)), results = results), file.path(paths[2], "r.rds"))
survey$w <- sprintf("%.17g", survey$w)
write.csv(survey, file.path(paths[2], "survey.csv"), row.names = FALSE, fileEncoding = "UTF-8")
