#' Tables for a paper or a STARD report
#'
#' `compare_tests()` sets results side by side. Its notes state the reference's accuracy, the
#' method and the sample size, so the table stands alone. It and [summary()][results] give a table
#' that prints as text, and that knitr typesets in a document. Formats other than text need
#' Python. Text is escaped in every format, unless `raw_latex()` marks it as your own LaTeX.
#' `edit_table()` chooses and renames the rows and columns of any table.
#'
#' @section In a document:
#' LaTeX needs the packages array, booktabs, graphicx, longtable and threeparttable, which R Markdown
#' adds for you and an .Rnw file does not. A table gets the label `tab:<chunk>`, and the chunk's
#' further tables `tab:<chunk>-2` and so on, for LaTeX's or bookdown's cross-references. The chunk
#' option `tab.cap` gives the caption. In Quarto, use its own `label: tbl-<name>` and `tbl-cap`, with one table
#' in the chunk.
#'
#' @param results A result or a collection, or a list of them from any models, whose names become the column
#'   headings. Each score, pair of tests and member of a collection gets a column.
#' @param labels Other headings, one for each column.
#' @param rows The rows to show, in order: any measure, and `"reference_sensitivity"`,
#'   `"reference_specificity"`, `"reference_error_rate"`, `"dependence"`, `"prevalence"`, `"statistic"`,
#'   `"critical.value"`,
#'   `"p.value"`, `"p.value.adjusted"`, `"verdict"`, `"method"`, `"nobs"`, `"n.clusters"` and
#'   `"design.effect"`. Names give them other titles, as in `c(Patients = "nobs")`. For
#'   `edit_table()`, the rows to keep, by their printed names.
#' @param columns The columns to keep, in order, by their printed names.
#' @param rename New text for any heading or label, as in `c("Chest CT" = "Index test")`: the new
#'   name first, as in dplyr.
#' @param index_name,reference_name What a note calls the two tests.
#' @param source,text LaTeX, and what the other formats show in its place. Join the result to other
#'   text with [paste()], and use it in any label, caption or note.
#' @param digits Decimals to show.
#' @param conf.int Whether to show the confidence interval under each pair of bounds.
#' @param stars Whether to mark p-values of at most 0.1, 0.05 and 0.01. For a collection the stars go
#'   on the adjusted p-values, whose row is added if `rows` has only `"p.value"`.
#' @param transpose Whether to give each result a row.
#' @param caption,notes The title and further notes. `notes = FALSE` turns all notes off. In
#'   `edit_table()`, text replaces the notes, which `table_notes()` gives.
#' @param x,object A table. All but `format()` also take a result or a collection, for its summary.
#' @param to The format.
#' @param ... For LaTeX: `label`, a key for cross-references; `tabular_only = TRUE` for the
#'   bare tabular; and `longtable`, whether the table may continue across pages, in place of being a float.
#' @param path A file ending in .txt, .tex, .html, .csv, .md or .docx. The last needs the Python
#'   package python-docx.
#' @return A `dilation_table`. `format()` gives one string, `toLatex()` its lines, and
#'   `as.data.frame()` the printed cells of its main part.
#' @concept STARD
#' @examplesIf dilstat_available()
#' fits <- lapply(c("PCR 90%" = 0.9, "PCR 99%" = 0.99), function(x) {
#'   dilation_test(t ~ r, Ai2020, s = c(sensitivity = x, specificity = 1))
#' })
#' table <- compare_tests(fits, caption = "Chest CT")
#' table
#' toLatex(table, label = "tab:ct")
#' @export
compare_tests <- function(results, labels = NULL, rows = NULL, digits = 3, conf.int = TRUE,
                          stars = FALSE, transpose = FALSE, caption = NULL, notes = NULL,
                          index_name = NULL, reference_name = NULL) {
  check_flag(conf.int, "conf.int")
  check_flag(stars, "stars")
  check_flag(transpose, "transpose")
  if (inherits(labels, result_classes)) raise_error("Put the results in a list: list(a = , b = ).")
  if (inherits(results, result_classes)) results <- list(results)
  is_list <- !inherits(results, c("dilation_collection", "reference_grid"))
  call_python(
    "compare",
    results = if (is_list) unname(lapply(results, function(x) get_recipe(check_result(x)))) else get_recipe(results),
    names = if (is_list && is.null(labels) && !is.null(names(results))) as.list(names(results)),
    labels = if (!is.null(labels)) as.list(as.character(labels)),
    rows = if (!is.null(rows)) translate_row_names(rows),
    digits = digits, conf_int = conf.int, stars = stars, transpose = transpose,
    caption = check_string(caption, "caption"), notes = unname(notes),
    index_name = check_string(index_name, "index_name"), reference_name = check_string(reference_name, "reference_name")
  )
}

# Returns Python's names for `rows`. For named `rows`, returns a list of titles by those names; "" is the default title.
translate_row_names <- function(rows) {
  python_names <- chartr(".", "_", sub("^p\\.value", "pvalue", paste(rows)))
  if (is.null(names(rows))) python_names else stats::setNames(as.list(names(rows)), python_names)
}

#' @rdname compare_tests
#' @export
edit_table <- function(x, rows = NULL, columns = NULL, rename = NULL, caption = NULL, notes = TRUE) {
  x <- as_dilation_table(x)
  edited <- call_method(
    x, "edit",
    rows = unname(rows), columns = unname(columns), caption = check_string(caption, "caption"), notes = unname(notes),
    rename = invert_renaming(rename, "rename")
  )
  utils::modifyList(edited, unclass(x)[intersect(c("bounds", "tests"), names(x))])
}

#' @rdname compare_tests
#' @export
table_notes <- function(x) call_python("render", recipe = get_recipe(as_dilation_table(x)), to = "notes")

#' @rdname compare_tests
#' @export
raw_latex <- function(source, text = source) {
  if (!is.character(source) || !is.character(text) || anyNA(c(source, text))) raise_error("raw_latex() takes text.")
  paste0("\ufdd0", source, "\ufdd1", text, "\ufdd2")
}

# Converts R's c(new = "old") to Python's {"old": "new"}.
invert_renaming <- function(renaming, option) {
  if (!length(renaming)) return(NULL)
  if (is.null(names(renaming)) || !all(nzchar(names(renaming)))) {
    raise_error(option, ' takes each new name and its old one, as in c("New name" = "old name").')
  }
  stats::setNames(as.list(names(renaming)), unlist(renaming))
}

as_dilation_table <- function(x) {
  if (inherits(x, c(result_classes, "dilation_collection", "reference_grid", "post_test"))) return(summary(x))
  if (!inherits(x, "dilation_table")) {
    raise_error("x must be a table, as from summary() or compare_tests(), or a result.")
  }
  x
}

latex_options <- c("label", "tabular_only", "longtable")

#' @export
print.dilation_table <- function(x, ...) {
  check_dots(...)
  writeLines(get_members(x)$text)
  invisible(x)
}

#' @rdname compare_tests
#' @export
format.dilation_table <- function(x, to = c("text", "latex", "html", "markdown", "csv"), ...) {
  to <- match.arg(to)
  check_dots(..., .passed = if (to == "latex") latex_options)
  stored <- get_members(x)[[to]]
  if (!is.null(stored) && !...length()) return(stored)
  check_string(list(...)[["label"]], "label")
  call_python("render", recipe = get_recipe(x), to = to, ...)
}

#' @rdname compare_tests
#' @importFrom utils toLatex
#' @export
toLatex.dilation_table <- function(object, ...) {
  structure(strsplit(format(object, "latex", ...), "\n", fixed = TRUE)[[1L]], class = "Latex")
}

#' @rdname compare_tests
#' @export
toLatex.dilstat_result <- function(object, ...) toLatex(get_summary(object), ...)

#' @export
toLatex.dilation_test <- toLatex.dilstat_result

#' @export
toLatex.dilation_collection <- toLatex.dilstat_result

#' @export
as.data.frame.dilation_table <- function(x, row.names = NULL, optional = FALSE, ...) {
  check_dots(..., .passed = "stringsAsFactors")
  set_row_names(call_python("render", recipe = get_recipe(x), to = "frame"), row.names)
}

#' @rdname compare_tests
#' @export
save_table <- function(x, path, ...) {
  check_dots(..., .passed = latex_options)
  check_string(list(...)[["label"]], "label")
  call_python("save", recipe = get_recipe(as_dilation_table(x)), path = expand_path(path), ...)
  invisible(path)
}

#' @exportS3Method knitr::knit_print
knit_print.dilation_table <- function(x, options = knitr::opts_current$get(), ...) {
  to <- get_knit_format()
  if (is.null(x[[to]]) && (is.null(x[["recipe"]]) || !dilstat_available())) return(knitr::normal_print(x))
  label <- create_table_label(options$label)
  rendered <- if (is.null(x[["recipe"]])) {
    list(text = x[[to]], packages = c("array", "booktabs", "graphicx", "longtable", "threeparttable"))
  } else {
    call_python(
      "knit", recipe = get_recipe(x), to = to, label = label,
      # Quarto captions Markdown itself.
      caption = c(options[["tab.cap"]], if (to != "markdown") options[["tbl-cap"]])[1L],
      numbered = isTRUE(knitr::opts_knit$get("bookdown.internal.label")),
      quarto = !is.null(knitr::opts_knit$get("quarto.version"))
    )
  }
  text <- rendered$text
  # knitr drops a chunk's trailing blank lines, so end the paragraph explicitly.
  text <- paste0(text, c(markdown = "\n<!-- -->", latex = "\\par", html = "")[[to]])
  uses_pandoc <- !is.null(knitr::pandoc_to())
  if (to != "markdown" && uses_pandoc) text <- paste0("````{=", to, "}\n", text, "\n````")
  dependencies <- if (to == "latex" && uses_pandoc) lapply(rendered$packages, rmarkdown::latex_dependency)
  knitr::asis_output(paste0("\n\n", text, "\n\n"), meta = dependencies)
}

#' @exportS3Method knitr::knit_print
knit_print.dilation_collection <- function(x, ...) {
  if (!has_summary(x)) return(knitr::normal_print(x))
  knit_print.dilation_table(get_summary(x), ...)
}

#' @exportS3Method knitr::knit_print
knit_print.dilstat_result <- knit_print.dilation_collection

get_knit_format <- function() {
  if (knitr::is_latex_output()) return("latex")
  is_html <- identical(knitr::opts_knit$get("out.format"), "html")
  if (is_html || (!is.null(knitr::pandoc_to()) && knitr::is_html_output(excludes = c("markdown", "gfm")))) {
    "html"
  } else {
    "markdown"
  }
}

# Returns "tab:<chunk>", as kable() does, with the suffix -2, -3, ... for a chunk's later tables.
create_table_label <- function(chunk) {
  if (is.null(chunk)) return(NULL)
  chunk_frames <- sys.frames()[vapply(sys.calls(), get_call_name, "") == "block_exec"]
  is_same_chunk <- length(chunk_frames) && identical(chunk_frames, session$chunk_frames)
  session$chunk_frames <- chunk_frames
  count <- session$table_count <- if (is_same_chunk) session$table_count + 1L else 1L
  paste0("tab:", gsub("[^A-Za-z0-9._/+-]", "-", chunk), if (count > 1) paste0("-", count))
}
