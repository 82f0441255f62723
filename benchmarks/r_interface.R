# Times the R package, and prints CSV: the best wall time of several runs. A baseline in R is timed here.
# For one in Python, the row has its code and the file of its `data`, and speed/from_r.py times it.
# Usage, with dilstat installed in R: DILSTAT_PYTHON=... Rscript benchmarks/r_interface.R DATA_DIRECTORY
library(dilstat)
pcr <- c(sensitivity = 0.9, specificity = 1)
invisible(dilation_test(Ai2020, s = pcr))

data_path <- ""
write_data <- function(data) {
  data_path <<- tempfile(tmpdir = commandArgs(trailingOnly = TRUE), fileext = ".csv")
  utils::write.csv(data, data_path, row.names = FALSE)
}

time_call <- function(run) {
  start <- Sys.time()
  run()
  as.numeric(Sys.time() - start, units = "secs")
}

# `run_baseline` is an R function, or Python code. Runs alternate, so that machine load affects both equally.
report_timing <- function(case, run_r, baseline, run_baseline, runs, target = NA, extra = NA) {
  is_python <- is.character(run_baseline)
  minima <- apply(replicate(runs, c(time_call(run_r), if (is_python) NA else time_call(run_baseline))), 1, min)
  code <- if (is_python) run_baseline else ""
  row <- data.frame(case, minima[1], baseline, minima[2], target, extra, code, data_path, runs)
  utils::write.table(row, sep = ",", qmethod = "double", row.names = FALSE, col.names = FALSE)
}

cat("case,seconds,baseline,baseline_seconds,target,extra_ms,python_code,data_path,runs\n")
counts <- c(tp = 580, fp = 308, fn = 21, tn = 105)
calls <- list(
  counts = function(...) dilation_test(counts, s = pcr, ...),
  formula = function(...) dilation_test(t ~ r, Ai2020, s = pcr, ...)
)
for (input in names(calls)) {
  case <- paste("warm call from", input)
  fit <- paste0("fit_", input, "()")
  report_timing(case, function() calls[[input]](), "Python fit", fit, 200, extra = 2)
  report_timing(
    paste(case, "with complete = TRUE"), function() calls[[input]](complete = TRUE),
    "Python fit and summary", paste0("summarize(", fit, ")"), 30
  )
}

set.seed(1)
for (size in c(1e3, 1e6)) {
  y <- rbinom(size, 1, 0.3)
  data <- data.frame(
    r = abs(y - rbinom(size, 1, 0.05)), x = round(rnorm(size, 1.5 * y), 6), gold = ifelse(runif(size) < 0.2, y, NA)
  )
  data[c("a", "b")] <- list(as.integer(data$x > 0.7), rbinom(size, 1, 0.2 + 0.5 * y))
  write_data(data)
  s <- c(0.95, 0.95)
  models <- list(
    paired_test = list(
      function() paired_test(a + b ~ r, data, s), "PairedModel.from_formula('a + b ~ r', data, (0.95, 0.95))"
    ),
    roc_test = list(function() roc_test(x ~ r, data, s), "ROCModel.from_formula('x ~ r', data, (0.95, 0.95))"),
    audit_test = list(
      function() audit_test(a ~ r, data, truth = gold), "AuditModel.from_formula('a ~ r', data, truth='gold')"
    )
  )
  for (name in names(models)) {
    report_timing(
      sprintf("%s() of %.0f rows, and its summary", name, size),
      function() summary(models[[name]][[1]]()), "Python fit and summary",
      sprintf("build_report(%s.fit())", models[[name]][[2]]), 3
    )
  }
}

y <- rbinom(1e5, 1, 0.3)
data <- data.frame(lapply(c(r = 0.05, c = 0.05 + 1:33 / 150), function(error) abs(y - rbinom(1e5, 1, error))))
write_data(data)
wide_formula <- paste(paste(names(data)[-1L], collapse = " + "), "~ r")
report_timing(
  "paired_test() of 33 classifiers on 100000 rows, and its summary",
  function() summary(paired_test(stats::as.formula(wide_formula), data, s)), "Python fit and summary",
  sprintf("PairedModel.from_formula('%s', data, (0.95, 0.95)).fit().summary().as_text()", wide_formula), 2
)

studies <- dilation_test(Harrison2015, s = c(sensitivity = 0.95, specificity = 0.9))
report_timing(
  "pool_studies() of 13, and its summary", function() summary(pool_studies(studies)),
  "Python fit and summary", "build_report(studies.pool())", 3
)

if (requireNamespace("lme4", quietly = TRUE)) {
  sizes <- round(rlnorm(300, 6, 0.8))
  cases <- rbinom(300, sizes, plogis(rnorm(300, -1.7, 0.7)))
  tp <- rbinom(300, cases, plogis(rnorm(300, 2.3, 1.2)))
  tn <- rbinom(300, sizes - cases, plogis(rnorm(300, 1.2, 0.6)))
  review <- data.frame(tp = tp, fp = sizes - cases - tn, fn = cases - tp, tn = tn)
  long <- with(review, data.frame(
    study = 1:300, part = rep(c("q", "a", "b"), each = 300), yes = c(tp + fn, tp, tn), no = c(fp + tn, fn, fp)
  ))
  glmer <- function() lme4::glmer(cbind(yes, no) ~ 0 + part + (0 + part | study), long, binomial)
  report_timing(
    "pool_studies() of 300 rows of counts", function() pool_studies(review, c(1, 1)), "glmer()", glmer, 3, target = 0.2
  )
  report_timing(
    "dilation_test() of each of the 300 and then pool_studies()",
    function() pool_studies(dilation_test(review, s = c(1, 1))), "glmer()", glmer, 2
  )
}

for (size in c(1e5, 1e7)) {
  r <- runif(size) < 0.4
  t <- runif(size) < 0.2 + 0.6 * r
  to_labels <- function(x) c("negative", "positive")[x + 1L]
  forms <- list(
    logical = identity, integer = as.integer, character = to_labels,
    factor = function(x) structure(x + 1L, levels = to_labels(0:1), class = "factor")
  )
  for (form in names(forms)) {
    rows <- lapply(list(t = t, r = r), forms[[form]])
    report_timing(
      sprintf("%.0f %s rows", size, form), function() dilation_test(t ~ r, rows, s = pcr),
      "table()", function() table(rows$t, rows$r), 3,
      target = if (size == 1e7) 1 else NA
    )
  }
}
