skip_without_python()
result <- dilation_test(t ~ r, Ai2020, s = pcr)
studies <- dilation_test(BinaxNOW, s = pcr)
cuts <- fit_test(I(t + r / 3) ~ r | half, transform(Mei2020, half = seq_along(t) %% 2 == 0), thresholds = c(0.2, 0.5))
plottable_objects <- list(
  result, suppressWarnings(fit_counts(8, 3, 3, 21769, s = c(sensitivity = 0.9, specificity = 0.99))), studies, cuts,
  dilator_set(result), post_test(result),
  post_test(result, 1:9 / 10), sweep_reference(result, c(0.9, 0.95)), sweep_reference(result, c(0.9, 0.95), c(0.9, 1)),
  rejection_rates(paper_designs()[4], c(100, 200), "lr", replications = 5)
)

test_that("every plot draws, and restores the graphical parameters", {
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  margins <- par("mai")
  for (x in plottable_objects) expect_identical(expect_silent(plot(x, main = "Title")), x)
  expect_silent(plot(studies, "lr_positive"))
  expect_silent(plot(post_test(result), kind = "bands"))
  expect_identical(par("mai"), margins)
  expect_error(plot(studies, colour = "red"), "Unused argument: colour")
})

test_that("every plot is a ggplot too", {
  skip_if_not_installed("ggplot2")
  grDevices::pdf(NULL)
  on.exit(grDevices::dev.off())
  for (x in plottable_objects) expect_silent(print(ggplot2::autoplot(x)))
  two <- ggplot2::autoplot(studies, label = "b", add = ggplot2::autoplot(studies, label = "a"))
  expect_identical(two$scales$get_scales("shape")$labels[1:2], c("a", "b"))
})

test_that("labels neither overprint nor leave the page, at knitr's size and under mfrow", {
  many <- data.frame(
    study = sprintf("Longname and Othername et al. 20%02d", 1:14), tp = 40 + 1:14, fp = 9, fn = 11, tn = 80
  )
  for (panels in list(c(1, 1), c(1, 2), c(2, 2))) {
    words <- capture_plot_text(plot(fit_test(many), sort = TRUE), panels)
    names <- words[grepl("20[01][0-9]$", words$text), ]
    expect_identical(substring(names$text, nchar(names$text) - 1)[order(-names$y)], sprintf("%02d", 14:1))
    expect_gte(min(diff(sort(names$y))), max(names$size) - 0.5) # the file rounds sizes
    expect_gte(min(words$x), 0)
  }
})

test_that("sets share axes and one legend, and a group has its own curve", {
  words <- capture_plot_text({
    plot(result, label = "First")
    plot(fit_test(Mei2020), label = "Second", col = "red", add = TRUE)
  })
  expect_identical(tail(words$text[words$text %in% c("First", "Second")], 2), c("First", "Second"))
  expect_true("Sensitivity" %in% capture_plot_text(plot(cuts, group = TRUE))$text)
  expect_error(capture_plot_text({ plot(1); plot(result, add = TRUE) }), "not the current figure")
})

test_that("later annotations align with the axes", {
  words <- capture_plot_text({
    plot(studies)
    text(0.4, 2, "0.4", cex = 0.1)
  })
  expect_lt(abs(diff(words$x[words$text == "0.4"])), 8) # one is the tick's label, and both are centred
})

test_that("a ggplot's legend stays on the page beside long labels", {
  skip_if_not_installed("ggplot2")
  many <- data.frame(
    study = sprintf("Longname and Othername et al. 20%02d", 1:5), tp = 40 + 1:5, fp = 9, fn = 11, tn = 80
  )
  words <- capture_plot_text(print(ggplot2::autoplot(fit_test(many))))
  last <- words[words$text == "No information", ]
  expect_lt(last$x + 0.45 * last$size * nchar(last$text), 7 * 72)
})

test_that("a title of two lines stays under the ticks' labels", {
  words <- capture_plot_text(plot(studies, xlab = "First\nSecond"))
  first <- words[words$text == "First", ]
  expect_lt(first$y + first$size, words$y[words$text == "0.4"])
})
