# tests/packaging/r_setup.sh tests the installation that the first fit makes.

# Returns the interpreter of a new virtual environment that has no packages.
create_bare_environment <- function(path = tempfile()) {
  run_python(get_interpreter(), c("-m", "venv", "--without-pip", path))
  get_environment_python(path)
}

no_selection <- c(DILSTAT_PYTHON = "", RETICULATE_PYTHON = "", RETICULATE_PYTHON_ENV = "")

test_that("the source to install is a path or a git URL, and never a bare name", {
  directory <- file.path(tempfile(), "my 100% source")
  dir.create(directory, recursive = TRUE)
  expect_match(build_pip_requirement(directory), "^dilstat\\[word\\] @ file:///[^ ]*/my%20100%25%20source$")
  expect_identical(
    build_pip_requirement("https://example.invalid/d.git@v1"), "dilstat[word] @ git+https://example.invalid/d.git@v1"
  )
  expect_identical(
    build_pip_requirement("git@example.invalid:a/d.git"), "dilstat[word] @ git+ssh://git@example.invalid/a/d.git"
  )
  expect_error(install_dilstat("no-such-directory"), "directory of dilstat's repository")
  expect_error(install_dilstat(tempdir(), python = "/no/such/python", path = tempfile()), "no Python 3.15")
  expect_error(install_dilstat(tempdir(), path = test_path()), "holds other files")
})

test_that("only an environment that dilstat made is deleted", {
  directory <- tempfile()
  dir.create(directory)
  file.create(file.path(directory, "pyvenv.cfg"))
  expect_error(uninstall_dilstat(directory), "not deleted")
  file.create(file.path(directory, marker_file))
  expect_message(uninstall_dilstat(directory), "Deleted")
  expect_false(dir.exists(directory))
})

test_that("DILSTAT_PYTHON has priority over RETICULATE_PYTHON, whose value 'managed' selects nothing", {
  get_selection <- function(...) with_variables(no_selection, with_variables(c(...), get_selected_python()))
  expect_identical(get_selection(DILSTAT_PYTHON = "/a/py", RETICULATE_PYTHON = "/b/py"), c(DILSTAT_PYTHON = "/a/py"))
  expect_identical(get_selection(RETICULATE_PYTHON = "/b/py"), c(RETICULATE_PYTHON = "/b/py"))
  expect_identical(get_selection(RETICULATE_PYTHON_ENV = tempdir())[[1L]], get_environment_python(tempdir()))
  expect_null(get_selection(RETICULATE_PYTHON = "managed"))
})

skip_without_python()

test_that("a selected interpreter without the package is an error that names it and the remedy", {
  python <- create_bare_environment()
  expect_error(
    with_variables(c(DILSTAT_PYTHON = python, PYTHONPATH = ""), connect_python()),
    paste0(python, ", which DILSTAT_PYTHON selects.*No module named.*install_dilstat"), class = "dilstat_python_error"
  )
})

test_that("another version of the Python package is an error that names both", {
  local_mocked_bindings(packageVersion = function(...) package_version("9.9"), .package = "utils")
  expect_match(start_server(get_interpreter()), "it has dilstat \\d.*the R package is 9.9")
})

test_that("reticulate::use_python() selects the interpreter", {
  skip_if_not_installed("reticulate")
  output <- with_variables(c(no_selection, SELECTED_PYTHON = create_bare_environment(), PYTHONPATH = ""), {
    run_in_new_process(python = "", {
      # reticulate refuses a Python that has no shared library, which dilstat does not need.
      utils::assignInNamespace("python_config", function(...) list(libpython = "unused"), "reticulate")
      reticulate::use_python(Sys.getenv("SELECTED_PYTHON"))
      tryCatch(dilstat::paper_designs(), dilstat_python_error = function(e) cat(conditionMessage(e)))
    })
  })
  expect_match(output, "^Cannot use the interpreter .*use_python\\(\\) selects")
})

test_that("an environment without dilstat is skipped, and nothing is installed unless it is requested", {
  bare_python <- create_bare_environment()
  candidates <- c(bare_python, get_interpreter())
  local_mocked_bindings(list_candidate_pythons = function() candidates, install_dilstat = stop)
  server <- with_variables(no_selection, connect_python())
  close(server$connection)
  expect_identical(server$python, get_interpreter())
  candidates <- bare_python
  expect_error(with_variables(no_selection, connect_python(install = FALSE)), "Run dilstat::install_dilstat")
})

test_that("a closed connection is replaced, even if another connection has its number", {
  close(get_bridge()$connection)
  other_connection <- rawConnection(raw(), "wb")
  on.exit(close(other_connection))
  expect_identical(get_counts(fit_counts(5, 4, 3, 20, s = pcr)), c(5, 4, 3, 20))
  expect_length(rawConnectionValue(other_connection), 0L)
})

test_that("a Python process that stops is an error, and the next call starts another", {
  tools::pskill(get_bridge()$pid, tools::SIGKILL)
  expect_error(paper_designs(), "stopped unexpectedly", class = "dilstat_python_error")
  expect_identical(get_counts(fit_counts(5, 4, 3, 20, s = pcr)), c(5, 4, 3, 20))
})

test_that("after an interrupt, the next call receives its own response", {
  skip_on_os("windows")
  designs <- paper_designs()[1L]
  system2("sh", c("-c", shQuote(paste("sleep 0.5; kill -INT", Sys.getpid()))), wait = FALSE)
  outcome <- tryCatch(
    rejection_rates(designs, n = 500, method = "bcs", replications = 1e6, progress = FALSE),
    interrupt = function(condition) "interrupted"
  )
  expect_identical(outcome, "interrupted")
  expect_identical(get_counts(fit_counts(5, 4, 3, 20, s = pcr)), c(5, 4, 3, 20))
})

test_that("Python's progress bar appears on R's console", {
  output <- capture.output(
    invisible(rejection_rates(paper_designs()[1L], n = 50, replications = 10, progress = TRUE)), type = "message"
  )
  expect_match(output, "100%", all = FALSE)
})

test_that("forked processes do not share the parent's Python process", {
  skip_on_os("windows")
  python_pid <- get_bridge()$pid
  job <- parallel::mcparallel(c(get_bridge()$pid, nobs(fit_counts(5, 4, 3, 20, s = pcr))))
  values <- parallel::mccollect(job)[[1L]]
  expect_true(values[1L] != python_pid && values[2L] == 32)
  expect_identical(get_bridge()$pid, python_pid)
})

test_that("a relative path follows R's working directory", {
  result <- fit_counts(5, 4, 3, 20, s = pcr)
  dir.create(directory <- tempfile())
  previous_directory <- setwd(directory)
  on.exit(setwd(previous_directory))
  save_result(result, "fit.json")
  expect_true(file.exists(file.path(directory, "fit.json")))
})
