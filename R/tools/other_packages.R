# Checks against epiR.
# With epiR and dilstat installed: Rscript R/tools/other_packages.R
invisible(loadNamespace("epiR")) # first, as its sf needs a newer OpenSSL than Python may load
library(dilstat)
pcr <- c(sensitivity = 0.9, specificity = 1)
data <- list(Ai2020 = Ai2020, Mei2020 = Mei2020, GermanCredit = GermanCredit)
results <- lapply(data, dilation_test, s = pcr)

measures <- c(sensitivity = "se", specificity = "sp", ppv = "pv.pos", npv = "pv.neg")
for (name in names(data)) {
  reference <- epiR::epi.tests(table(data[[name]])[2:1, 2:1])$detail
  expected <- reference$est[match(measures, reference$statistic)]
  cat(name, format(expected, digits = 15), "\n")
  stopifnot(abs(results[[name]]$bounds[names(measures), "apparent"] - expected) < 1e-12)
}
