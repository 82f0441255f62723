skip_without_python()
rows <- transform(
  Mei2020, clinic = seq_along(t) %% 40, adult = seq_along(t) %% 4 > 0,
  site = factor(c("south", "north", "east"), c("south", "north", "east", "unused")),
  day = as.Date("2021-03-09") + seq_along(t) %% 2
)
sites <- dilation_test(t ~ r | site + day, rows, s = c(0.8, 0.8), adjust = "BH")

test_that("keys keep their type and order", {
  for (
    frame in list(
      glance(sites), tidy(sites, conf.int = TRUE), confint(sites), breakdown(sites[1:4]), summary(sites)$bounds
    )
  ) {
    expect_identical(levels(frame$site), levels(rows$site))
    expect_identical(as.character(unique(frame$site))[1:2], c("south", "north"))
    expect_identical(unique(frame$day), as.Date(c("2021-03-09", "2021-03-10")))
  }
  lags <- fit_test(t ~ r | lag, transform(rows, lag = as.difftime(rep(c(10, 2, 9), 93), units = "days")))
  expect_identical(glance(lags)$lag, as.difftime(c(2, 9, 10), units = "days"))
  expect_s3_class(glance(fit_test(transform(BinaxNOW, study = factor(study))))$study, "factor")
  expect_identical(attr(sites, "details")$adjust, "BH")
})

test_that("a subset of a collection is a collection, with p-values adjusted over all results", {
  adjusted <- p.adjust(glance(sites)$p.value, "BH")
  part <- rev(head(sites, 5))[c(1, 4)]
  expect_s3_class(part, "dilation_collection")
  expect_equal(glance(part)$p.value.adjusted, adjusted[c(5, 2)])
  printed <- as.data.frame(compare_tests(part, rows = "p.value.adjusted", digits = 6))
  expect_identical(printed, as.data.frame(compare_tests(sites, rows = "p.value.adjusted", digits = 6))[c(1, 6, 3)])
  expect_identical(confint(part, "f1")$upper[2], confint(sites[[2]])["f1", "upper"])
  expect_identical(sites[-(1:4)], tail(sites, 2))
  expect_error(sites[c(1, 1)], "at most once")
  expect_error(sites[9], "none beyond")
})

test_that("results are looked up by the parts of their keys", {
  day <- as.Date("2021-03-10")
  expect_identical(sites[["north", day]], sites[[4]])
  expect_identical(sites[[day = "2021-03-10", site = "north"]], sites[[4]])
  for (part in list(sites["north"], sites[site = "north"], subset(sites, site == "north"))) {
    expect_identical(part, sites[3:4])
  }
  expect_identical(sites[day], sites[c(2, 4, 6)])
  expect_error(sites[site = "west"], "south, north, east")
  expect_error(sites[[site = "north"]], "2 results")
  cuts <- fit_test(I(t / 2 + r / 5) ~ r, rows, thresholds = seq(0.1, 0.4, 0.1))
  expect_identical(cuts[[threshold = 0.3]], cuts[[3]])
})

test_that("columns may be bare, quoted or embraced", {
  skip_if_not_installed("rlang")
  inner <- function(d, test, by, unit, keep) {
    set_call(dilation_test({{ test }} ~ r | {{ by }}, d, s = pcr, cluster = {{ unit }}, subset = {{ keep }}), NULL)
  }
  outer <- function(d, column, minimum) inner(d, t, site, {{ column }}, {{ column }} >= minimum)
  expected <- fit_test(t ~ r | site, rows, cluster = clinic, subset = clinic >= 3)
  expect_identical(outer(rows, clinic, 3), expected)
  expect_identical(inner(rows, "t", "site", "clinic", clinic >= 3), expected)
  name <- "clinic"
  expect_identical(fit_test(t ~ r | site, rows, cluster = .data[[name]], subset = .data$clinic >= 3), expected)
  expect_identical(inner(rows, t, site, NULL, NULL), fit_test(t ~ r | site, rows))
  expect_identical(fit_test(t ~ r, rows, subset = "adult"), fit_test(t ~ r, rows, subset = adult))

  named <- with(rows, data.frame(ct = t, swab = r))
  by_name <- function(d, test) set_call(dilation_test(d, s = pcr, t = {{ test }}, r = swab), NULL)
  expect_identical(by_name(named, ct), fit_test(named, t = "ct", r = "swab"))
  expect_identical(get_counts(by_name(table(named), ct)), get_counts(by_name(named, ct)))
  expect_error(fit_test(named, t = scan2, r = swab), "no column 'scan2'")
})

test_that("studies accept bare column names, and subset also applies to s", {
  frame <- transform(BinaxNOW, year = 2020:2022, pcr_se = c(0.9, 0.8, 0.95))
  expect_identical(fit_test(frame, study = c(study, year)), fit_test(frame, study = c("study", "year")))
  study <- "year" # a variable that names a column takes precedence over a column of its name
  expect_named(fit_test(frame, study = study), c("2020", "2021", "2022"))
  expected <- glance(fit_test(frame[2:3, ], s = list(sensitivity = "pcr_se", specificity = 1)))
  expect_identical(
    glance(dilation_test(frame, s = list(sensitivity = pcr_se, specificity = 1), subset = year > 2020)), expected
  )
  expect_identical(
    glance(fit_test(frame, s = lapply(frame$pcr_se, function(x) c(specificity = 1, sensitivity = x)), subset = -1)),
    expected
  )
  expect_error(fit_test(frame, subset = year > 2030), "leaves no study")
})

test_that("formula = and conf.level = work as in other models", {
  expected <- dilation_test(t ~ r, rows, s = pcr, alpha = 0.1)
  same <- list(
    dilation_test(formula = t ~ r, data = rows, s = pcr, conf.level = 0.9),
    rows |> dilation_test(formula = t ~ r, s = pcr, conf.level = 0.9),
    dilation_test(formula = t ~ r, rows, pcr, conf.level = 0.9)
  )
  for (result in same) {
    expect_identical(set_call(result, NULL), set_call(expected, NULL))
    expect_identical(update(result, alpha = 0.1, data = Ai2020)$nobs, 1014)
  }
  expect_identical(dilator_set(formula = t ~ r, data = rows), dilator_set(t ~ r, rows))
  expect_identical(conf_set(expected, conf.level = 0.8), conf_set(expected, 0.8))
  expect_error(fit_test(Ai2020, alpha = 0.1, conf.level = 0.9), "not both")
})

test_that("update() fits again, and the call holds no rows", {
  result <- dilation_test(t ~ r, rows, pcr, subset = adult)
  expect_identical(
    glance(update(result, . ~ . | site, s = symmetric, subset = NULL)),
    glance(fit_test(t ~ r | site, rows, s = symmetric))
  )
  expect_length(update(sites, . ~ . + adult, s = pcr), 9)
  expect_identical(update(dilation_test(Ai2020, pcr), s = symmetric)$s$specificity, 0.9)
  expect_error(update(sites[[1]], alpha = 0.1), "whole collection")

  inlined <- local({
    secret <- transform(rows, name = "Jane Roe")
    do.call(dilation_test, list(t ~ r, secret, s = pcr, cluster = paste("Jane Roe", secret$clinic)))
  })
  expect_length(grepRaw("Jane Roe", serialize(inlined, NULL)), 0)
  expect_error(update(inlined, alpha = 0.1), "give data, cluster again")
})

test_that("every object has tidy() and print() methods", {
  result <- sites[[1]]
  plan <- paper_designs()[[4]]
  for (x in list(
    conf_set(result), dilator_set(result), post_test(result), breakdown(result), sweep_reference(result, 0.9), plan,
    test_minimum(result, 0.5), screened_prevalence(result, 0.5), summary(result),
    rejection_rates(plan, 100, "lr", replications = 5)
  )) {
    expect_s3_class(tidy(x), "data.frame", exact = TRUE)
  }
  expect_identical(tidy(breakdown(result))$reference, c("sensitivity", "specificity", "both"))
  expect_identical(summary(result)$bounds[, "conf.low"], confint(result)[, "lower"])
  expect_identical(toLatex(result), toLatex(summary(result)))
  expect_false(grepl("TP", format(summary(sites, details = FALSE))))
  outline <- as.data.frame(conf_set(result))
  shoelace <- with(
    outline, sum(sensitivity * c(specificity[-1], specificity[1]) - specificity * c(sensitivity[-1], sensitivity[1]))
  )
  expect_equal(conf_set(result)$area, abs(shoelace) / 2)
  expect_output(print(reference_validation(90, 10, 368, 3)), "90/100\\s+\\(0.9\\)")
  expect_output(print(reference_disk(0.9, 0.95, 0.03)), "within 0.03 of sensitivity 0.9")
  expect_match(toString(citation("dilstat")[[1]]$title), "Binary Classifiers as Dilations")
})

test_that("error messages contain no Python syntax", {
  result <- sites[[1]]
  calls <- alist(
    fit_test(rows, alpha = value), fit_test(t ~ r | site, rows, adjust = value), fit_test(rows, missing = value),
    fit_test(rows, method = value),
    fit_test(list(tp = value, fp = 1, fn = 2, tn = 3)), summary(result, digits = value),
    compare_tests(sites, labels = value),
    compare_tests(sites, rows = value), toLatex(result, label = value), screened_prevalence(result, value)
  )
  for (call in calls) {
    for (value in list(TRUE, Inf, NA, c(3, 4, 5))) {
      message <- conditionMessage(expect_error(eval(call), class = "dilstat_error"))
      expect_false(grepl("True|\\binf\\b|nan\\b|\\[|fdr_|pvalue|'(float|list|bool)'", message), label = message)
    }
  }
  expect_error(save_table(summary(result), file.path(tempfile(), "a.tex")), "^Cannot open .*: No such file")
})
