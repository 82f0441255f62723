rating_counts <- c(40, 8, 7, 9, 3, 4, 3, 3, 12, 30)
ratings <- data.frame(grade = rep(rep(1:5, 2), rating_counts), r = rep(rep(0:1, each = 5), rating_counts))
grade_words <- c("normal", "benign", "uncertain", "suspicious", "malignant")
counts_from_grade_4 <- c(42, 12, 10, 55)
expected_auc <- with(ratings, (mean(sign(outer(grade[r == 1], grade[r == 0], "-"))) + 1) / 2)

fit_auc <- function(data, formula = grade ~ r, ...) {
  as.data.frame(roc_test(formula, data, s = perfect, ...)$bounds)["auc", "apparent"]
}

capture_error_text <- function(code) conditionMessage(expect_error(code, class = "dilstat_error"))

# Runs the first match of `pattern` in `message`, with `replacement` for its <placeholder>.
run_remedy <- function(message, pattern, data = NULL, replacement = NULL) {
  code <- regmatches(message, regexpr(pattern, message, perl = TRUE))
  eval(str2lang(gsub("<[a-z][a-z, ]*>", deparse1(replacement), code)))
}

test_that("a value label that means no result is not ranked", {
  skip_without_python()
  skip_if_not_installed("haven")
  for (labels in list(c(Missing = 9), c(stats::setNames(1:5, grade_words), Missing = 9))) {
    data <- rbind(ratings, data.frame(grade = 9, r = rep(0:1, c(15, 5))))
    data$grade <- haven::labelled(data$grade, labels)
    remedy <- run_remedy(capture_error_text(fit_auc(data)), "c\\('Missing'.*?\\)")
    expect_error(fit_test(I(grade >= 4) ~ r, data), "'Missing' at an end")
    expect_error(fit_test(I(grade == 5) ~ r, data), "Missing")
    expect_error(fit_test(grade ~ r, data, thresholds = 4), "'Missing' at an end")
    expect_error(fit_test(r ~ r, data, subset = grade >= 2), "recode it as missing")
    for (option in list(remedy, c("9" = "drop"))) {
      expect_equal(fit_auc(data, indeterminate = option), expected_auc)
      expect_equal(get_counts(fit_test(I(grade >= 4) ~ r, data, indeterminate = option)), counts_from_grade_4)
      expect_equal(
        get_counts(fit_test(grade ~ r, data, thresholds = 4, indeterminate = option)[[1]]), counts_from_grade_4
      )
    }
  }
})

test_that("an alphabetical order is an error, and the remedy orders it", {
  skip_without_python()
  for (labels in list(grade_words, c("5", "10", "15", "20", "25"), c("<1", "1-5", "6-10", "11-20", ">20"))) {
    data <- transform(ratings, grade = ordered(labels[grade]))
    message <- capture_error_text(fit_auc(data))
    expect_match(message, paste(levels(data$grade), collapse = " < "), fixed = TRUE)
    data$grade <- run_remedy(message, "ordered\\(.*?>\\)", data, labels)
    expect_equal(fit_auc(data), expected_auc)
  }
  data <- transform(ratings, grade = ordered(c("absent", "mild", "moderate", "severe", "very severe")[grade]))
  data$grade <- run_remedy(capture_error_text(fit_auc(data)), "match\\(.*?\\)\\)", data)
  expect_equal(fit_auc(data), expected_auc)
})

test_that("codes that Stata's encode assigned alphabetically are an error", {
  skip_without_python()
  skip_if_not_installed("haven")
  data <- ratings
  data$grade <- haven::labelled(
    match(grade_words[data$grade], sort(grade_words)), stats::setNames(1:5, sort(grade_words))
  )
  data$grade <- run_remedy(capture_error_text(fit_auc(data)), "ordered\\(.*?>\\)", data, grade_words)
  expect_equal(fit_auc(data), expected_auc)
})

test_that("levels serve as thresholds, and summaries print their order", {
  skip_without_python()
  data <- transform(ratings, grade = ordered(grade_words[grade], grade_words))
  results <- fit_test(grade ~ r, data, thresholds = c("suspicious", "benign"))
  expect_named(results, c("benign", "suspicious"))
  expect_equal(get_counts(results[["suspicious"]]), counts_from_grade_4)
  expect_true("suspicious" %in% capture_plot_text(plot(results))$text)
  for (result in list(results, roc_test(grade ~ r, data, s = perfect), fit_test(I(grade >= "suspicious") ~ r, data))) {
    expect_match(format(summary(result)), paste(grade_words, collapse = " < "), fixed = TRUE, all = FALSE)
  }
})

test_that("text grades get a remedy that orders or converts them", {
  skip_without_python()
  bins <- transform(ratings, grade = cut(grade, 0:5))
  titres <- c("1:20", "1:40", "1:80", "1:160", "1:320")
  for (case in list(list(bins, levels(bins$grade)), list(transform(ratings, grade = titres[grade]), titres))) {
    data <- case[[1]]
    data$grade <- run_remedy(capture_error_text(fit_auc(data)), "ordered\\(.*?>\\)", data, case[[2]])
    expect_equal(fit_auc(data), expected_auc)
  }
  error_text <- capture_error_text(fit_auc(ratings, cut(grade, 0:5) ~ r))
  data$grade <- run_remedy(error_text, "ordered\\(.*?>\\)", ratings, levels(bins$grade))
  expect_equal(fit_auc(data), expected_auc)
  data <- transform(ratings, grade = paste0(5 * grade, "%"))
  data$grade <- run_remedy(capture_error_text(fit_auc(data)), "sub\\(.*?\\)", data)
  expect_equal(fit_auc(data), expected_auc)
})

test_that("a frequency table is recognised by its shape", {
  skip_without_python()
  for (name in c("_freq", "_FREQ_", "n_patients")) {
    data <- stats::setNames(data.frame(rep(1:5, 2), rep(0:1, each = 5), rating_counts), c("grade", "r", name))
    expect_error(fit_auc(data), paste0("freq_weights='", name, "'"))
    expect_equal(
      as.data.frame(roc_test(grade ~ r, data, s = perfect, freq_weights = name)$bounds)["auc", "apparent"], expected_auc
    )
  }
})

test_that("an unused column of any type is ignored", {
  skip_without_python()
  data <- cbind(ratings, bytes = as.raw(1), complex = 1i, text = "caf\xe9", day = Sys.Date(), big = Inf, gap = NA)
  data$duration <- as.difftime(1, units = "days")
  expect_equal(fit_auc(data), expected_auc)
})

test_that("an ambiguous truth column is an error", {
  skip_without_python()
  data <- expand_counts(t = c(3, 3, 5, 7), r = c(3, 5, 3, 7))
  is_audited <- seq_len(nrow(data)) %% 2 == 0
  data$gold <- ifelse(is_audited, data$r, -1)
  message <- capture_error_text(audit_test(t ~ r, data, truth = gold, positive = 3, negative = "rest"))
  remedy <- run_remedy(message, "list\\('gold'.*?\\)\\)")
  actual <- audit_test(t ~ r, data, truth = gold, positive = 3, negative = "rest", indeterminate = remedy)
  data <- transform(expand_counts(), gold = ifelse(is_audited, r, NA))
  expect_equal(coef(actual), coef(audit_test(t ~ r, data, truth = gold)))
  expect_error(audit_test(t ~ r, data, truth = ifelse(gold == 1, 1, NA)), "Fill in the negative label")
  data$gold[!is_audited] <- -1
  remedy <- run_remedy(capture_error_text(audit_test(t ~ r, data, truth = gold)), "c\\('-1'.*?\\)")
  expect_equal(coef(audit_test(t ~ r, data, truth = gold, indeterminate = remedy)), coef(actual))
})

test_that("labels that differ only in case are an error", {
  skip_without_python()
  data <- expand_counts(t = c("aa", "aa", "Aa", "AA"))
  expect_error(fit_test(r ~ r, data, subset = t == "aa"), "'AA', 'Aa', 'aa'")
  data$exact <- run_remedy(capture_error_text(fit_test(I(t == "aa") ~ r, data)), "data\\[\\[.*== 'aa'", data)
  expect_equal(get_counts(fit_test(exact ~ r, data)), c(113, 25, 21, 120))
  expect_equal(
    get_counts(
      fit_test(t ~ r, expand_counts(t = c("PASS", "PASS", "FAIL", "FAIL"), r = c("PASS", "FAIL", "PASS", "FAIL")))
    ),
    c(113, 25, 21, 120)
  )
})

test_that("integer64 values behave as doubles, and long identifiers stay distinct", {
  skip_without_python()
  skip_if_not_installed("bit64")
  data <- data.frame(grade = bit64::as.integer64(ratings$grade), r = bit64::as.integer64(ratings$r))
  for (formula in list(I(grade >= 3.5) ~ r, I(0.5 * grade >= 2) ~ r, I(pmin(grade, 4.5) > 3.5) ~ r)) {
    expect_equal(get_counts(fit_test(formula, data)), counts_from_grade_4)
  }
  for (threshold in list(3.5, bit64::as.integer64(4))) {
    expect_equal(get_counts(fit_test(grade ~ r, data, thresholds = threshold)[[1]]), counts_from_grade_4)
  }
  expect_equal(fit_auc(data), expected_auc)
  counts <- bit64::as.integer64(counts_from_grade_4)
  expect_equal(
    get_counts(fit_test(t ~ r, cbind(expand_counts(rep(1, 4)), n = counts), freq_weights = n)), counts_from_grade_4
  )
  study <- data.frame(tp = counts[1], fp = counts[2], fn = counts[3], tn = counts[4])
  expect_equal(get_counts(fit_test(study)[[1]]), counts_from_grade_4)
  expect_equal(get_counts(fit_test(stats::setNames(counts, names(study)))), counts_from_grade_4)
  data$id <- bit64::as.integer64("9007199254740992") + seq_len(nrow(data)) %% 2L
  expect_named(fit_test(I(grade >= 4) ~ r | id, data), c("9007199254740992", "9007199254740993"))
})

test_that("a list column of single values is read, and a nested one is an error", {
  skip_without_python()
  data <- rbind(ratings, data.frame(grade = NA, r = 1))
  data$grade <- c(as.list(ratings$grade), list(NULL))
  data$weight <- as.list(rep(2, nrow(data)))
  data$unused <- rep(list(1:2), nrow(data))
  expect_equal(get_counts(fit_test(I(grade >= 4) ~ r, data, freq_weights = weight)), 2 * counts_from_grade_4)
  expect_equal(fit_auc(data), expected_auc)
  expect_equal(get_counts(fit_test(I(grade >= 4) ~ r, data, subset = lengths(unused) == 2)), counts_from_grade_4)
  expect_error(
    fit_test(I(unused > 1) ~ r, data), "'unused' must hold one plain value a row.*row 1", class = "dilstat_error"
  )
  expect_error(fit_test(I(grade >= 4) ~ r, data, cluster = unused), "one plain value a row", class = "dilstat_error")
})

test_that("a matrix of labels has one test a column, and probabilities get no fixed column", {
  skip_without_python()
  data <- ratings
  data$calls <- cbind(strict = data$grade >= 4, lenient = data$grade >= 2)
  expect_equal(get_counts(fit_test(calls ~ r, data)[["strict"]]), counts_from_grade_4)
  data$p <- cbind(0.9 - data$grade / 10, 0.1, data$grade / 10)
  expect_error(fit_auc(data, p ~ r), "p[, <its index>]", fixed = TRUE)
  expect_equal(fit_auc(data, p[, 3] ~ r), expected_auc)
})

test_that("pROC's order of the sides, and long data, get their remedies", {
  skip_without_python()
  expect_error(fit_auc(ratings, r ~ grade), "swap the sides: grade ~")
  expect_error(fit_auc(data.frame(grade = 1:2000, r = 0:1), r ~ grade), "swap the sides: grade ~")
  skip_if_not_installed("tidyr")
  wide <- transform(ratings, case = seq_along(r), a = grade >= 4, b = grade >= 2)[c("case", "r", "a", "b")]
  data <- tidyr::pivot_longer(wide, c("a", "b"), names_to = "reader", values_to = "call")
  message <- capture_error_text(paired_test(call ~ r | reader, data, s = perfect))
  pivoted <- run_remedy(gsub("<(case|reader)>", "\\1", message), "tidyr::.*\\)", data)
  expect_equal(as.data.frame(pivoted), wide)
})
