skip_without_python()
skip_if_not_installed("knitr")
result <- dilation_test(t ~ r, Ai2020, s = pcr)
studies <- dilation_test(BinaxNOW, s = pcr)

knit_lines <- function(lines, extension) {
  input <- tempfile(fileext = extension)
  writeLines(lines, input)
  paste(readLines(knitr::knit(input, tempfile(), quiet = TRUE, envir = parent.frame())), collapse = "\n")
}

test_that("a collection knits as a table, and the text after it is a new paragraph", {
  expect_match(
    knit_lines(c("```{r}", "studies", "```", "Afterwards."), ".Rmd"), "\\| *symptomatic *\\|.*\n\n<!-- -->\n+Afterwards"
  )
})

test_that(".Rnw gets bare LaTeX, and each table of a chunk its own label", {
  text <- knit_lines(c("<<ct, echo=FALSE, tab.cap='Cost: 5%'>>=", "summary(result)", "studies", "@"), ".Rnw")
  expect_false(grepl("```", text, fixed = TRUE))
  expect_match(text, "Cost: 5\\%", fixed = TRUE)
  expect_identical(regmatches(text, gregexpr("label\\{[^}]*", text))[[1]], c("label{tab:ct", "label{tab:ct-2"))
})

test_that("the example report knits, and its references resolve", {
  for (package in c("bookdown", "dplyr", "ggplot2", "survey")) skip_if_not_installed(package)
  skip_if_not(rmarkdown::pandoc_available(), "pandoc is absent")
  directory <- tempfile()
  dir.create(directory)
  file.copy(system.file("examples", "report.Rmd", package = "dilstat"), directory)
  attached <- search()
  on.exit(for (name in setdiff(search(), attached)) detach(name, character.only = TRUE))
  render <- function(format, ...) {
    suppressWarnings(
      rmarkdown::render(
        file.path(directory, "report.Rmd"), format, output_options = list(...), quiet = TRUE, envir = new.env()
      )
    )
  }
  page <- paste(
    readLines(render("bookdown::html_document2", self_contained = FALSE), encoding = "UTF-8"), collapse = " "
  )
  expect_match(page, 'Table <a href="#tab:halves">2</a>', fixed = TRUE)
  expect_match(page, '<span id="tab:halves">Table 2: </span> *Serology in each half')
  expect_match(page, '<span[^>]*id="fig:forest"></span> *<img')
  expect_match(page, "<p>The verdict is")

  skip_if_not(all(nzchar(Sys.which(c("pdflatex", "pdftotext")))), "TeX is absent")
  text <- paste(system2("pdftotext", c(shQuote(render("bookdown::pdf_document2")), "-"), stdout = TRUE), collapse = " ")
  expect_match(text, "Table 1 allows for that.*Table 2 and Figure 1")
  expect_match(text, "Table 2: Serology in each half")
})

# Returns the output of `x` under the knitr options that Quarto sets.
print_in_quarto <- function(x, to, label) {
  previous <- knitr::opts_knit$get()
  on.exit(knitr::opts_knit$restore(previous))
  knitr::opts_knit$set(quarto.version = 1, rmarkdown.pandoc.to = to)
  as.character(knitr::knit_print(x, options = list(label = label, "tbl-cap" = "My caption")))
}

count_matches <- function(pattern, text) sum(gregexpr(pattern, text, fixed = TRUE)[[1L]] > 0L)

test_that("a tbl- chunk leaves its caption and label to Quarto", {
  for (to in c("latex", "html", "docx")) {
    text <- print_in_quarto(studies, to, "tbl-studies")
    expect_match(text, "symptomatic")
    expect_no_match(text, "\\\\caption|<caption|\\\\label[{]|Dilation Test Results|My caption")
  }
  expect_match(print_in_quarto(studies, "html", "studies"), "<caption>My caption</caption>", fixed = TRUE)
})

test_that("the panels of a long table take one number, and Quarto sees only the first", {
  text <- print_in_quarto(dilation_test(data.frame(tp = 30:89, fp = 5, fn = 9, tn = 80), s = pcr), "latex", "tbl-long")
  expect_identical(count_matches("\\begin{longtable}", text), 1L)
  expect_gt(count_matches("\\begin {longtable}", text), 0L)
  expect_identical(count_matches("\\addtocounter{table}{-1}", text), count_matches("\\begin {longtable}", text))
  expect_no_match(text, "\\begin{tabular}", fixed = TRUE)
})
