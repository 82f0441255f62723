pcr <- c(sensitivity = 0.9, specificity = 1)
perfect <- c(sensitivity = 1, specificity = 1)
symmetric <- c(sensitivity = 0.9, specificity = 0.9)

skip_without_python <- function() skip_if_not(dilstat_available(), "dilstat's Python side is not set up")

get_interpreter <- function() get_bridge()$python

# Each argument is in the order tp, fp, fn, tn.
expand_counts <- function(counts = c(113, 25, 21, 120), t = c(1, 1, 0, 0), r = c(1, 0, 1, 0)) {
  data.frame(t = rep(t, counts), r = rep(r, counts))
}

# Calls dilation_test() and removes the stored call, so that results compare by content.
fit_test <- function(..., s = pcr) {
  call <- match.call()
  call[[1]] <- quote(dilation_test)
  call$s <- s
  set_call(eval.parent(call), NULL)
}

fit_counts <- function(tp, fp, fn, tn, ...) dilation_test(c(tp = tp, fp = fp, fn = fn, tn = tn), ...)

get_counts <- function(result) unname(unlist(result$record[c("tp", "fp", "fn", "tn")]))

# Returns the value that the summary of `result` prints after the label `name`.
get_summary_value <- function(result, name) {
  text <- format(summary(result))
  regmatches(text, regexec(paste0(name, ": +(\\S+)"), text))[[1]][2]
}

# Returns the output of `code` in a new R process, whose only available interpreter is `python`.
run_in_new_process <- function(code, python = "/no/such/python") {
  script <- tempfile(fileext = ".R")
  writeLines(c(sprintf(".libPaths(%s)", deparse1(.libPaths())), deparse(substitute(code))), script)
  output <- system2(
    file.path(R.home("bin"), "Rscript"), shQuote(script),
    stdout = TRUE, stderr = TRUE, env = c(paste0("DILSTAT_PYTHON=", shQuote(python)), "R_TESTS=")
  )
  # A progress bar appears only on a slow machine, and erases itself.
  gsub("\r[^\n]*\r", "", paste(output, collapse = "\n"))
}

# Returns the size, position (in points) and content of each string that `code` draws on a page of 7 by 5 inches.
capture_plot_text <- function(code, panels = c(1, 1)) {
  path <- tempfile(fileext = ".pdf")
  grDevices::pdf(path, 7, 5, compress = FALSE, useKerning = FALSE)
  graphics::par(mfrow = panels)
  tryCatch(code, finally = grDevices::dev.off())
  lines <- grep(" Tj$", readLines(path, warn = FALSE), value = TRUE, useBytes = TRUE)
  pattern <- "Tf (\\S+) \\S+ \\S+ \\S+ (\\S+) (\\S+) Tm \\((.*)\\) Tj"
  utils::strcapture(pattern, lines, data.frame(size = 0, x = 0, y = 0, text = ""))
}
