#' Install or remove dilstat's Python package
#'
#' dilstat computes its statistics in Python, which it runs as a separate process. The first fit calls
#' `install_dilstat()` if it finds no Python with the matching version of dilstat, so you rarely need to.
#' It creates a virtual environment for dilstat alone, and downloads the required libraries with pip.
#' `uninstall_dilstat()` deletes that environment.
#'
#' To select an interpreter, set the environment variable `DILSTAT_PYTHON` before the first fit.
#' `RETICULATE_PYTHON`, `RETICULATE_PYTHON_ENV` and `reticulate::use_python()` also select one, in that
#' order. It is an error if the selected interpreter lacks dilstat.
#'
#' If none is selected, dilstat uses the first of these that has the matching version:
#' 1. the Python that reticulate is running, or that `use_python(required = FALSE)` suggests;
#' 2. the environment that `install_dilstat()` created in the default `path`;
#' 3. the active virtual environment, or `.venv` or `venv` in the working directory;
#' 4. a Python on the `PATH`.
#'
#' @param source The directory of dilstat's repository, a wheel, or a git URL (with `@tag` for a
#'   release), of the same version as the R package. By default it is the copy that was stored in
#'   the R package when that was installed from the repository's directory.
#' @param python The interpreter to create the environment from: Python 3.15 or later. By default it is
#'   found on the `PATH`.
#' @param path The directory of the environment. To use any but the default, set `DILSTAT_PYTHON` to
#'   the value returned.
#' @param quiet Whether to hide the progress.
#' @return The environment's interpreter; or from `uninstall_dilstat()`, whether there was an
#'   environment to delete. Both are invisible.
#' @examples
#' \dontrun{
#' install_dilstat()
#' uninstall_dilstat()
#' }
#' @export
install_dilstat <- function(source = NULL, python = NULL, path = NULL, quiet = FALSE) {
  check_flag(quiet, "quiet")
  requirement <- build_pip_requirement(
    if (is.null(source) && nzchar(get_bundled_source())) get_bundled_source() else source
  )
  path <- path.expand(path %||% get_default_environment())
  interpreter <- get_environment_python(path)
  is_own <- file.exists(file.path(path, marker_file))
  if (!file.exists(interpreter) || (is_own && (!is.null(python) || !is_supported_python(interpreter)))) {
    if (length(dir(path, all.files = TRUE, no.. = TRUE)) && !file.exists(file.path(path, "pyvenv.cfg"))) {
      raise_error(path, " holds other files. Give an empty or new directory as path.")
    }
    python <- find_python(python)
    if (!quiet) message("Creating an environment in ", path, ".")
    is_created <- FALSE
    on.exit(if (!is_created) unlink(interpreter)) # venv may fail after creating it, but before installing pip
    run_python(python, c("-m", "venv", if (is_own) "--clear", path), "On Debian, it needs python3-venv.")
    is_created <- file.create(file.path(path, marker_file))
  }
  pip <- c("-m", "pip", "install", "--disable-pip-version-check", "--no-compile")
  advice <- "To recreate the environment, run uninstall_dilstat()."
  run_python(interpreter, c(pip, "-U", requirement), advice, show = !quiet)
  # pip skips a wheel or a git URL if its version number is already installed.
  if (!dir.exists(source %||% get_bundled_source())) {
    run_python(interpreter, c(pip, "--force-reinstall", "--no-deps", requirement), advice)
  }
  output <- run_python(interpreter, c("-I", "-c", "import dilstat; print(dilstat.__version__)"))
  expected_version <- format(utils::packageVersion("dilstat"))
  if (output[length(output)] != expected_version) {
    raise_error(
      "source has dilstat ", output[length(output)], ", but the R package is ", expected_version, ".",
      class = "dilstat_python_error"
    )
  }
  message("Installed dilstat for ", interpreter, ".")
  disconnect_python() # the next fit selects an interpreter again
  if (length(selected <- get_selected_python()) && selected != interpreter) {
    message(names(selected), " selects another Python. To use this one, set DILSTAT_PYTHON to it.")
  }
  invisible(interpreter)
}

#' @rdname install_dilstat
#' @export
uninstall_dilstat <- function(path = NULL) {
  directory <- path.expand(path %||% get_default_environment())
  if (!dir.exists(directory)) {
    message("There is no environment in ", directory, ".")
    return(invisible(FALSE))
  }
  if (!is.null(path) && !file.exists(file.path(directory, marker_file))) {
    raise_error(directory, " was not made by install_dilstat(), so it is not deleted.")
  }
  disconnect_python()
  if (unlink(directory, recursive = TRUE, expand = FALSE) != 0L) {
    raise_error("Cannot delete ", directory, ". Restart R, and try again.")
  }
  message("Deleted ", directory, ".")
  invisible(TRUE)
}

marker_file <- "made-by-dilstat"

get_default_environment <- function() file.path(tools::R_user_dir("dilstat", "data"), "python")

get_environment_python <- function(path) {
  file.path(path, if (.Platform$OS.type == "windows") "Scripts/python.exe" else "bin/python")
}

build_pip_requirement <- function(source) {
  if (is.character(source) && length(source) == 1L && !is.na(source)) {
    if (file.exists(source)) return(paste("dilstat[word] @", path_to_url(source)))
    source <- sub("^(git@[^:/]+):", "ssh://\\1/", source)
    if (grepl("^(git\\+|(https?|ssh|git|file)://)", source)) {
      return(paste0("dilstat[word] @ git+", sub("^git\\+", "", source)))
    }
  }
  raise_error("source must be the directory of dilstat's repository or its git URL; got ", deparse1(source), ".")
}

path_to_url <- function(path) {
  parts <- strsplit(enc2utf8(normalizePath(path, "/")), "/", fixed = TRUE)[[1L]]
  escaped <- vapply(parts[nzchar(parts)], utils::URLencode, "", reserved = TRUE, repeated = TRUE)
  paste0("file:///", sub("^([A-Za-z])%3A", "\\1:", paste(escaped, collapse = "/")))
}

min_python_version <- "3.15"

python_commands <- c(paste0("python", c("3", "", min_python_version)), if (.Platform$OS.type == "windows") "py")

is_supported_python <- function(python) {
  code <- sprintf("import sys; sys.exit(sys.version_info < (%s))", chartr(".", ",", min_python_version))
  tryCatch(is.character(run_python(python, c("-c", code))), dilstat_python_error = function(e) FALSE)
}

# Returns `python`, or by default the first interpreter on the PATH, if its version is supported.
find_python <- function(python) {
  commands <- if (is.null(python)) python_commands else path.expand(python)
  Find(is_supported_python, Filter(nzchar, Sys.which(commands))) %||% raise_error(
    "Found no Python ", min_python_version, " or later as ", paste(commands, collapse = " or "),
    ". Install one from python.org, or run dilstat::install_dilstat(python = \"<path of the interpreter>\").",
    class = "dilstat_python_error"
  )
}

# Returns the output lines of `python` with `arguments`. `show` streams them as messages; `advice` follows an error.
run_python <- function(python, arguments, advice = NULL, show = FALSE) {
  command <- paste(c(shQuote(c(python, arguments)), "2>&1"), collapse = " ")
  if (.Platform$OS.type == "windows") command <- paste0('"', command, '"') # cmd.exe strips one pair
  process <- with_variables(c(PYTHONUNBUFFERED = "1"), without_system_libraries(pipe(command, "r")))
  output <- character()
  while (length(line <- readLines(process, 1L, warn = FALSE))) {
    if (show && !startsWith(line, " ")) message(strtrim(line, 100L))
    output <- c(output, line)
  }
  if (!identical(close(process), 0L)) {
    raise_error(
      paste(c(python, arguments), collapse = " "), " failed:\n",
      paste(c(utils::tail(output, 15L), advice), collapse = "\n"),
      class = "dilstat_python_error"
    )
  }
  output
}
