# Calls to Python. It runs as a separate process (dilstat/r/server.py) that starts on first use, so
# saved results never need it.

protocol_version <- 7L # as in dilstat/r/bridge.py

session <- new.env(parent = emptyenv())

raise_error <- function(..., class = NULL) {
  stop(errorCondition(paste0(...), class = c(class, "dilstat_error")))
}

describe_class <- function(x) paste(if (grepl("^[aeiou]", class(x)[1L])) "an" else "a", class(x)[1L])

# Returns the session's server, with Python's declarations such as the column roles. It starts one if needed.
get_bridge <- function(install = TRUE) {
  if (!is_connected(session$bridge)) session$bridge <- connect_python(install)
  session$bridge
}

# FALSE after closeAllConnections(), and in a forked process, which must not share its parent's server.
is_connected <- function(server) {
  !is.null(server) && server$owner_pid == Sys.getpid() && is_open_connection(server$connection)
}

# R reuses the number of a closed connection, so the identifiers are compared too.
is_open_connection <- function(connection) {
  connection %in% getAllConnections() &&
    identical(attr(getConnection(connection), "conn_id"), attr(connection, "conn_id"))
}

# Returns a connected server that runs on the interpreter `python`, or the reason for failure as a string.
start_server <- function(python) {
  if (!file.exists(python)) return("the file does not exist")
  script <- system.file("start_server.py", package = "dilstat")
  output <- tryCatch(run_python(python, script), dilstat_python_error = function(e) conditionMessage(e))
  address <- utils::strcapture(
    "^listening (\\d+) (\\w+) (\\d+)", utils::tail(c("", output), 1L), list(port = 0L, token = "", pid = 0L)
  )
  if (is.na(address$port)) return(if (length(output)) paste(output, collapse = "\n") else "it stopped while starting")
  connection <- socketConnection(
    "127.0.0.1", address$port, blocking = TRUE, open = "a+b", timeout = 30 * 86400, options = "no-delay"
  )
  writeBin(charToRaw(address$token), connection)
  server <- list(python = python, connection = connection, pid = address$pid, owner_pid = Sys.getpid())
  server <- c(server, send_request(server, "declarations", list())$value)
  expected_version <- as.character(utils::packageVersion("dilstat"))
  if (identical(server$version, expected_version) && identical(server$protocol, protocol_version)) return(server)
  close(connection)
  if (identical(server$version, expected_version)) return("its dilstat comes from another commit than the R package")
  paste0("it has dilstat ", server$version, ", but the R package is ", expected_version)
}

# Closes the connection to the session's server, which then exits.
disconnect_python <- function() {
  if (is_connected(session$bridge)) close(session$bridge$connection)
  session$bridge <- NULL
}

.onUnload <- function(libpath) disconnect_python()

# Returns the response of `server`, and prints any text that precedes it. After an interrupt, the
# connection is closed, which stops the server, so that the next request cannot receive this response.
send_request <- function(server, operation, arguments) {
  if (!length(arguments)) names(arguments) <- character() # an empty dict, not an empty list
  request <- serialize(list(operation, arguments, getwd()), NULL, xdr = FALSE, version = 2L)
  connection <- server$connection
  on.exit(close(connection))
  writeBin(as.double(length(request)), connection)
  writeBin(request, connection)
  repeat {
    byte_count <- readBin(connection, "double")
    if (!length(byte_count)) {
      raise_error("Python stopped unexpectedly. The next call restarts it.", class = "dilstat_python_error")
    }
    response <- unserialize(readBin(connection, "raw", byte_count))
    if (is.list(response)) break
    cat(response, file = stderr())
  }
  on.exit()
  response
}

# Runs an operation of dilstat.r.bridge, and returns its value. NULL arguments take Python's defaults.
call_python <- function(operation, ..., data = NULL) {
  arguments <- as_python_value(drop_null(list(...)))
  arguments$data <- data
  response <- send_request(get_bridge(), operation, arguments)
  for (text in response$warnings) warning(warningCondition(text, class = "dilstat_warning"))
  if (!is.null(response$error)) {
    raise_error(response$error, class = if (response$kind == "NotEstimableError") "dilstat_not_estimable")
  }
  response$value
}

# Calls a method of the Python object that `.x` represents.
call_method <- function(.x, .method, ...) {
  call_python("call_method", recipe = get_recipe(.x), name = .method, ...)
}

drop_null <- function(x) x[!vapply(x, is.null, NA)]

# Converts `x` to scalars and lists, because only a list keeps its names in Python. Every NA becomes NaN.
as_python_value <- function(x) {
  if (is.null(x)) return(NULL)
  if (inherits(x, "integer64")) x <- convert_integer64(x)
  if (is.factor(x)) x <- stats::setNames(as.character(x), names(x))
  element_names <- names(x)
  if (is.list(x) || length(x) != 1L || !is.null(element_names)) {
    if (!is.null(element_names) &&
      (anyNA(element_names) || !all(nzchar(element_names)) || anyDuplicated(element_names))) {
      raise_error("Element names must be unique and non-empty, or all absent; got ", deparse1(x), ".")
    }
    return(lapply(x, as_python_value))
  }
  if (!is.atomic(x)) raise_error("Expected numbers or text; got an object of class ", class(x)[1L], ".")
  if (is.na(x)) NaN else if (is.character(x)) as_utf8(as.vector(x)) else as.vector(x)
}

as_utf8 <- function(x) {
  # In the C locale, text from a UTF-8 file has no declared encoding, and enc2utf8() would escape it.
  if (!l10n_info()[["MBCS"]] && !l10n_info()[["Latin-1"]] && length(x)) {
    unmarked <- Encoding(x) == "unknown" & validUTF8(x)
    if (any(unmarked)) Encoding(x)[unmarked] <- "UTF-8"
  }
  enc2utf8(x)
}
