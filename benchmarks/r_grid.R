# Times every model through R, by kind of reference, design and output, and prints CSV.
# Usage, with dilstat installed in R: DILSTAT_PYTHON=... Rscript benchmarks/r_grid.R
# Each case differs from the first (a point, a simple sample, few rows) in one factor. The outputs follow
# the fit in the order listed, as in a user's session. The seconds are wall time, because Python runs in
# another process.
library(dilstat)
set.seed(1)
grDevices::pdf(NULL)

references <- list(
  point = c(sensitivity = 0.92, specificity = 0.97),
  ranges = list(sensitivity = c(0.85, 0.95), specificity = c(0.95, 1)),
  validation = reference_validation(tp = 92, fn = 8, tn = 194, fp = 6),
  disk = reference_disk(0.92, 0.96, 0.03),
  error_rate = c(error_rate = 0.05)
)
designs <- list(
  simple = list(),
  survey = list(weights = "weight", cluster = "village", strata = "zone"),
  verification = list(),
  case_control = list(case_control_prevalence = 0.1)
)
row_counts <- c(small = 400, large = 1e5)

simulate_rows <- function(row_count, design) {
  truth <- rbinom(row_count, 1, 0.35)
  class <- sample(4, row_count, TRUE)
  corrupt_class <- function(rate) ifelse(runif(row_count) < rate, sample(4, row_count, TRUE), class)
  rows <- data.frame(
    r = abs(truth - rbinom(row_count, 1, 0.05)), score = round(rnorm(row_count, 1.5 * truth), 3),
    b = rbinom(row_count, 1, 0.2 + 0.5 * truth), gold = ifelse(runif(row_count) < 0.25, truth, NA),
    label = corrupt_class(0.05), prediction = corrupt_class(0.3), site = sample(4, row_count, TRUE),
    village = sample(40, row_count, TRUE), weight = runif(row_count, 1, 3)
  )
  rows$a <- as.integer(rows$score > 0.7)
  rows$zone <- rows$village %% 2
  if (design == "verification") rows[rows$a == 0 & runif(row_count) < 0.4, c("r", "label")] <- NA
  rows
}

# Returns the counts of one study for each 40 `rows`, and at most 300 studies.
simulate_studies <- function(rows) {
  study_count <- min(nrow(rows) / 40, 300)
  draw_correct <- function(size, logit) rbinom(study_count, size, plogis(rnorm(study_count, logit, 0.5)))
  tp <- draw_correct(60, 1.5)
  tn <- draw_correct(120, 2)
  data.frame(tp = tp, fp = 120 - tn, fn = 60 - tp, tn = tn)
}

models <- list(
  dilation = function(rows, ...) dilation_test(a ~ r, rows, ...),
  groups = function(rows, ...) dilation_test(a ~ r | site, rows, ...),
  paired = function(rows, ...) paired_test(a + b ~ r, rows, ...),
  roc = function(rows, ...) roc_test(score ~ r, rows, ...),
  audit = function(rows, ...) audit_test(a ~ r, rows, truth = "gold", ...),
  multiclass = function(rows, ...) multiclass_test(prediction ~ label, rows, ...),
  pool = function(rows, ...) pool_studies(simulate_studies(rows), ...)
)
outputs <- list(
  summary = summary, conf_int = confint, breakdown = breakdown, plot = plot,
  sweep = function(result) {
    if (is.null(result$s$error_rate)) sweep_reference(result, c(0.9, 0.95), 0.97)
    else sweep_reference(result, error_rate = c(0.02, 0.08))
  },
  save = function(result) save_result(result, tempfile(fileext = ".json"))
)

cases <- unique(rbind(
  data.frame(reference = names(references), design = "simple", size = "small"),
  data.frame(reference = "point", design = names(designs), size = "small"),
  data.frame(reference = "point", design = "simple", size = names(row_counts))
))

# Returns the rows of `cases` that `model` supports.
get_cases <- function(model) {
  switch(model,
    audit = cases[cases$design != "case_control" & cases$reference != "disk", ],
    multiclass = transform(subset(cases, reference == "point" & design != "case_control"), reference = "error_rate"),
    pool = cases[cases$design == "simple", ],
    cases
  )
}

# Returns the names of the outputs that `model` has under `reference`.
get_output_names <- function(model, reference) {
  if (model == "dilation" && reference == "error_rate") return(setdiff(names(outputs), "plot"))
  setdiff(names(outputs), if (model == "groups") "sweep")
}

time_seconds <- function(code) {
  start <- Sys.time()
  suppressWarnings(code)
  as.numeric(Sys.time() - start, units = "secs")
}

# Start Python, and have it import what a summary and a plot need.
result <- dilation_test(t ~ r, Ai2020, s = references$point)
invisible(list(summary(result), plot(result)))

cat("model,reference,design,size,output,seconds\n")
for (model in names(models)) {
  for (case in split(get_cases(model), seq_len(nrow(get_cases(model))))) {
    print_row <- function(output, seconds) cat(model, unlist(case), output, sprintf("%.5f\n", seconds), sep = ",")
    rows <- simulate_rows(row_counts[[case$size]], case$design)
    arguments <- c(list(quote(rows), s = references[[case$reference]]), designs[[case$design]])
    print_row("fit", time_seconds(result <- do.call(models[[model]], arguments)))
    for (output in get_output_names(model, case$reference)) print_row(output, time_seconds(outputs[[output]](result)))
  }
}
