library(testthat)
library(dilstat)

results <- as.data.frame(test_check("dilstat"))
if (nzchar(Sys.getenv("CI")) && any(results$skipped)) stop("A test was skipped, and CI is set.")
