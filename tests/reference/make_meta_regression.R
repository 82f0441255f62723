# Makes meta_regression.json from lme4's fits. Run it from the repository's root, with lme4 and jsonlite.
# With any argument, it instead times `year + setting` on the CSV of studies in its standard input.
# The tuberculosis counts are the data set In.house of the R package HSROC.
library(lme4)

fit <- function(studies, terms) {
  long <- cbind(studies[rep(seq_len(nrow(studies)), 3), ], with(studies, data.frame(
    id = seq_along(tp), part = rep(c("1", "2", "3"), each = length(tp)),
    yes = c(tp + fn, tp, tn), no = c(fp + tn, fn, fp)
  ), stringsAsFactors = TRUE), row.names = NULL)
  formula <- paste("cbind(yes, no) ~ 0 + part +", paste0("part:", terms, collapse = " + "), "+ (0 + part | id)")
  control <- glmerControl(if (is_timed) c("bobyqa", "Nelder_Mead") else "bobyqa", check.nobs.vs.nRE = "ignore")
  glmer(as.formula(formula), long, binomial, control = control)
}

describe <- function(studies, terms) {
  model <- fit(studies, terms)
  list(
    counts = unname(as.matrix(studies[c("tp", "fp", "fn", "tn")])), estimate = unname(fixef(model)),
    se = unname(sqrt(diag(as.matrix(vcov(model)))))
  )
}

is_timed <- length(commandArgs(TRUE)) > 0
if (is_timed) {
  cat(system.time(fit(read.csv(file("stdin")), c("year", "setting")))[["user.self"]])
  quit()
}
tuberculosis <- data.frame(
  tp = c(11, 1, 8, 16, 16, 9, 13, 17, 7, 14, 31), fp = c(1, 1, 0, 6, 0, 0, 0, 2, 0, 1, 7),
  fn = c(14, 3, 1, 0, 1, 6, 4, 4, 3, 19, 11), tn = c(75, 25, 16, 43, 56, 10, 25, 84, 13, 97, 63),
  b = rep(c(0, 1, 0), c(2, 2, 7)), c = rep(c(0, 0, 1), c(2, 2, 7))
)
harrison <- transform(read.csv("dilstat/data/Harrison2015.csv"), long = as.numeric(items > 16), cutoff = cutoff - 3.5)
fits <- list(
  lme4 = as.character(packageVersion("lme4")),
  harrison = describe(harrison, c("cutoff", "long")),
  tuberculosis = describe(tuberculosis, c("b", "c"))
)
lines <- sprintf('"%s": %s', names(fits), sapply(fits, jsonlite::toJSON, auto_unbox = TRUE, digits = 5))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tests/reference/meta_regression.json")
