# Selects and starts the Python interpreter. The user's own selection has priority.

# Runs when the package is installed from the repository. It bundles the Python source, so that
# the two versions match and no package named dilstat is fetched from an index.
local({
  target <- file.path(Sys.getenv("R_PACKAGE_DIR"), "python")
  sources <- file.path("..", c("pyproject.toml", "README.md", "LICENSE", "dilstat"))
  if (Sys.getenv("R_PACKAGE_NAME") == "dilstat" && all(file.exists(sources)) && dir.create(target)) {
    file.copy(sources, target, recursive = TRUE)
    directories <- list.dirs(target)
    unlink(directories[basename(directories) == "__pycache__"], recursive = TRUE)
  }
})

get_bundled_source <- function() system.file("python", package = "dilstat")

#' Check whether dilstat's Python package can be used
#'
#' Starts Python if an interpreter on this computer already has the matching version of dilstat. It
#' never installs anything, so it is `FALSE` until the first fit or [install_dilstat()] has done so.
#'
#' @return `TRUE` or `FALSE`.
#' @examples
#' \donttest{
#' dilstat_available()
#' }
#' @export
dilstat_available <- function() {
  tryCatch(is.list(get_bridge(install = FALSE)), dilstat_error = function(e) FALSE)
}

# Returns a server on the selected interpreter or, if none is selected, on the first that has dilstat.
# If none has it and `install` is TRUE, it is installed in the default environment.
connect_python <- function(install = TRUE) {
  selected <- get_selected_python()
  if (length(selected)) {
    server <- start_server(selected[[1L]])
    if (is.character(server)) raise_selection_error(selected, server)
    return(server)
  }
  for (python in list_candidate_pythons()) {
    server <- start_server(python)
    if (is.list(server)) return(server)
  }
  if (!install || !nzchar(get_bundled_source())) {
    raise_error(
      "Found no Python with dilstat ", format(utils::packageVersion("dilstat")), ". Run ", format_install_call(), ".",
      class = "dilstat_python_error"
    )
  }
  message("Installing dilstat's Python package and its libraries. This happens once, and takes about a minute.")
  install_dilstat(quiet = TRUE)
  server <- start_server(get_environment_python(get_default_environment()))
  if (is.character(server)) raise_error("Cannot start Python: ", server, ".", class = "dilstat_python_error")
  server
}

# Returns the interpreter that the user selected, named by the setting that selects it, or NULL.
get_selected_python <- function() {
  selected <- Sys.getenv(c("DILSTAT_PYTHON", "RETICULATE_PYTHON"))
  selected <- selected[!selected %in% c("", "managed")]
  if (!length(selected) && nzchar(name <- Sys.getenv("RETICULATE_PYTHON_ENV"))) {
    selected <- c(RETICULATE_PYTHON_ENV = name)
    if (!dir.exists(name) && requireNamespace("reticulate", quietly = TRUE)) {
      selected[] <- tryCatch(asNamespace("reticulate")$py_resolve(name), error = function(e) name)
    }
  }
  if (!length(selected)) selected <- c("reticulate::use_python()" = get_reticulate_state()$required_python_version)
  if (length(selected)) vapply(selected[1L], resolve_interpreter, "")
}

# Returns the path of the interpreter for `name`: a path, a command or the directory of an environment.
resolve_interpreter <- function(name) {
  path <- path.expand(name)
  if (dir.exists(path)) return(get_environment_python(path))
  if (!file.exists(path) && nzchar(Sys.which(name))) Sys.which(name)[[1L]] else path
}

# reticulate has no public record of use_python(), use_virtualenv() and use_condaenv().
get_reticulate_state <- function() if (isNamespaceLoaded("reticulate")) get0(".globals", asNamespace("reticulate"))

# Returns the existing interpreters that may have dilstat, in order of preference.
list_candidate_pythons <- function() {
  reticulate_state <- get_reticulate_state()
  environments <- c(get_default_environment(), Filter(nzchar, Sys.getenv("VIRTUAL_ENV")), ".venv", "venv")
  pythons <- c(
    reticulate_state$py_config$python, reticulate_state$use_python_versions,
    get_environment_python(environments), Sys.which(python_commands)
  )
  unique(pythons[file.exists(pythons)])
}

with_variables <- function(values, code) {
  if (!length(values)) return(code)
  previous <- Sys.getenv(names(values), NA, names = TRUE)
  on.exit({
    Sys.unsetenv(names(previous))
    if (!all(is.na(previous))) do.call(Sys.setenv, as.list(previous[!is.na(previous)]))
  })
  do.call(Sys.setenv, as.list(values))
  code
}

# R puts the system's libraries first in LD_LIBRARY_PATH. A Python from pyenv would then load the
# system's libpython in place of its own, and lose modules such as ssl.
without_system_libraries <- function(code) {
  directories <- strsplit(Sys.getenv("LD_LIBRARY_PATH"), ":", fixed = TRUE)[[1L]]
  is_system <- grepl("^(/usr)?/lib(64|/[^/]*-linux-[^/]*)?/?$", directories)
  with_variables(if (any(is_system)) c(LD_LIBRARY_PATH = paste(directories[!is_system], collapse = ":")), code)
}

format_install_call <- function() {
  paste0("dilstat::install_dilstat(", if (!nzchar(get_bundled_source())) "\"<path or git URL of dilstat>\"", ")")
}

# `selected` is the value of get_selected_python(), and `cause` says why it cannot be used.
raise_selection_error <- function(selected, cause) {
  raise_error(
    "Cannot use the interpreter ", selected, ", which ", names(selected), " selects: ", cause, "\n",
    "Install dilstat for it with pip, or give dilstat an environment of its own with\n",
    "  Sys.setenv(DILSTAT_PYTHON = ", format_install_call(), ")",
    class = "dilstat_python_error"
  )
}
