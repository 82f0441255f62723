skip_without_python()
cell_names <- c("tp", "fp", "fn", "tn")
six <- data.frame(
  study = c("Ames", "Bose", "Cole", "Dahl", "Egan", "Ford"),
  tp = c(20, 30, 25, 57, 29, 14), fp = c(10, 25, 20, 10, 20, 5), fn = c(0, 0, 0, 43, 21, 11),
  tn = c(10, 75, 60, 90, 80, 45)
)
class_totals <- with(six, data.frame(study, tp, n1 = tp + fn, fp, n2 = fp + tn))
authors <- rep(c("Ames", "Bose", "Cole"), each = 3)
articles <- data.frame(
  tp = c(45, 40, 31, 70, 61, 50, 28, 25, 19), fp = c(30, 18, 9, 44, 25, 12, 21, 13, 4),
  fn = c(5, 10, 19, 10, 19, 30, 2, 5, 11), tn = c(70, 82, 91, 76, 95, 108, 39, 47, 56)
)

expect_counts <- function(pooled, expected = six) {
  expect_equal(unname(as.matrix(pooled$counts[, cell_names])), unname(as.matrix(expected[cell_names])))
}

test_that("repeated articles are an error whichever column names the rows", {
  sheets <- list(
    cbind(articles, author = authors),
    cbind(Author = ifelse(duplicated(authors), NA, authors), articles),
    cbind(cutoff = paste("at", 1:9), author = authors, articles),
    do.call(rbind, split(cbind(author = authors, articles), authors)),
    do.call(rbind, split(articles, authors))
  )
  for (sheet in sheets) {
    expect_error(pool_studies(sheet, perfect), "More than one table comes from Ames; Bose; Cole")
    expect_counts(pool_studies(sheet, perfect, repeats = "sum"), rowsum(articles, authors))
  }
  fitted <- unserialize(serialize(dilation_test(sheets[[3]], perfect), NULL))
  expect_error(pool_studies(fitted), "comes from Ames; Bose; Cole")
  expect_error(pool_studies(fitted[1:4]), "comes from Ames \\(")
  expect_counts(pool_studies(fitted[c(1, 4, 7)]), articles[c(1, 4, 7), ])
})

test_that("one surname in two years is two articles", {
  expect_counts(pool_studies(cbind(author = six$study[c(1, 1, 3:6)], year = 2001:2006, six[-1]), perfect))
})

test_that("floating-point error is rounded, and an invalid count is an error when pooling", {
  computed <- transform(six, tp = tp / (tp + fn) * (tp + fn))
  expect_false(identical(computed, six))
  expect_equal(round(pool_studies(computed, perfect)$bounds["sensitivity", "lower"], 3), 0.946)
  footnoted <- transform(six, tp = replace(tp, 4, "99*"))
  fitted <- dilation_test(footnoted, perfect)
  expect_error(pool_studies(footnoted, perfect), "Dahl: tp.*99\\*.*invalid='drop'")
  expect_error(review_table(fitted), "Dahl: tp")
  pooled <- pool_studies(footnoted, perfect, invalid = "drop")
  expect_counts(pooled, six[-4, ])
  expect_identical(confint(pool_studies(fitted, invalid = "drop")), confint(pooled))
  expect_counts(pool_studies(footnoted, perfect, subset = study != "Dahl"), six[-4, ])
})

test_that("a total needs both its name and its sum", {
  prepend_sum <- function(name) rbind(data.frame(study = name, t(colSums(six[-1]))), six)
  expect_warning(pooled <- pool_studies(prepend_sum("Summary"), perfect), "Set aside")
  expect_counts(pooled)
  expect_error(dilation_test(prepend_sum("Gray"), perfect), "'Gray'.*totals='drop'.*totals='keep'")
  expect_counts(pool_studies(prepend_sum("Gray"), perfect, totals = "drop"))
  expect_length(dilation_test(prepend_sum("Gray"), perfect, totals = "keep"), 7)
  expect_counts(pool_studies(transform(six, study = replace(study, 3, "Sum")), perfect))
  expect_error(dilation_test(t ~ r, expand_counts(), perfect, totals = "drop"), "totals does not apply")
})

test_that("cells come from class totals, rates and expressions", {
  expect_error(pool_studies(class_totals, perfect), "has 0 for fn.*positives=")
  expect_counts(pool_studies(class_totals, perfect, positives = n1, negatives = "n2"))
  expect_counts(pool_studies(class_totals, perfect, fn = n1 - tp, tn = ~ n2 - fp))
  expect_counts(pool_studies(dilation_test(class_totals, perfect, fn = six$fn, tn = n2 - fp)))
  expect_counts(pool_studies(class_totals, perfect, fn = n1 - tp, negatives = n2, subset = n1 > 20), six[-1, ])
  column <- "n1"
  expect_counts(pool_studies(class_totals, perfect, positives = column, negatives = N2))
  rates <- with(class_totals, data.frame(study, n1, n2, se = round(tp / n1, 2), sp = round(100 * (1 - fp / n2))))
  expect_counts(pool_studies(rates, perfect, positives = n1, negatives = n2, sensitivity = se, specificity = sp))
  expect_error(pool_studies(class_totals, perfect, fn = 3), "fn must name a column", class = "dilstat_error")
  expect_error(pool_studies(class_totals, perfect, fn = fn1), "no column 'fn1'", class = "dilstat_error")
})

test_that("list columns are read if they hold single values, and otherwise an error only if used", {
  nested <- six
  nested$doses <- lapply(1:6, seq_len)
  nested$details <- data.frame(a = 1:6, b = 6:1)
  expect_counts(pool_studies(dilation_test(nested, perfect)))
  nested[1:5] <- lapply(six, as.list)
  expect_named(dilation_test(nested, perfect), six$study)
  expect_counts(pool_studies(nested, perfect, fn = fn + 0))
  expect_error(dilation_test(nested, perfect, tp = doses), "'doses' must hold one value", class = "dilstat_error")
  expect_error(dilation_test(nested, perfect, by = doses), "'doses' must hold one value", class = "dilstat_error")
})

test_that("subgroups may have capitals, and sites pool by their first group", {
  fitted <- dilation_test(cbind(six, Setting = c("Ward", "Clinic")), perfect, by = Setting)
  expect_counts(pool_studies(fitted, by = Setting)[["Clinic"]], six[c(2, 4, 6), ])
  expect_match(format(review_table(fitted)), "Pooled, 3 studies", all = FALSE)
  rows <- do.call(
    rbind, lapply(1:6, function(i) cbind(expand_counts(unlist(six[i, -1])), arm = 2 - i %% 2, village = (i + 1) %/% 2))
  )
  expect_counts(pool_studies(dilation_test(t ~ r | arm + village, rows, perfect), by = arm)[["2"]], six[c(2, 4, 6), ])
})

test_that("studies whose references differ are pooled, each with its own", {
  fitted <- dilation_test(cbind(six, pcr_se = c(0.8, 0.9)), list(sensitivity = "pcr_se", specificity = 0.99))
  expect_match(pool_studies(fitted)$notes, "sensitivity 0.8, specificity 0.99 (3 of 6)", fixed = TRUE, all = FALSE)
  s <- list(sensitivity = c(0.8, 0.9), specificity = 0.99)
  expect_identical(pool_studies(fitted, s = s)$bounds, pool_studies(six, s)$bounds)
})
