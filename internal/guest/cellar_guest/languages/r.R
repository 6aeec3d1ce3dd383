# Runs R cells. __init__.py has the protocol. Nothing here looks in the global environment, which is the cells'.
local(envir = new.env(parent = baseenv()), {
  # R cannot open a descriptor by its number.
  cells <- pipe("trap '' INT; exec cat <&3", "rb")
  answers <- pipe("trap '' INT; exec cat >&3", "wb")
  plots <- file.path(tempdir(), "plots")
  opened <- 0
  # Without either, R searches for its time zone through every file of them.
  if (!nzchar(Sys.getenv("TZ")) && !file.exists("/etc/localtime")) Sys.setenv(TZ = "UTC")

  # Cells find these before R's own, which would end the kernel.
  leave <- function(save = "default", status = 0, ...) invokeRestart("leave_cell", status)
  close_others <- function() {
    sink(type = "message")
    for (index in seq_len(sink.number())) sink()
    for (number in setdiff(getAllConnections(), c(0:2, cells, answers))) close(getConnection(number))
  }
  attach(list(q = leave, quit = leave, closeAllConnections = close_others), name = "cellar", warn.conflicts = FALSE)

  answer <- function(...) {
    for (field in c(..., "", "", "")[1:4]) writeBin(c(charToRaw(enc2utf8(field)), as.raw(0)), answers)
    flush(answers)
  }

  # readBin would cut a string at 10,000 bytes.
  read_field <- function() {
    bytes <- raw(256)
    size <- 0
    repeat {
      byte <- readBin(cells, "raw")
      if (length(byte) == 0) quit("no")
      if (byte == 0) break
      size <- size + 1
      bytes[size] <- byte
    }
    text <- rawToChar(bytes[seq_len(size)])
    Encoding(text) <- "UTF-8"
    text
  }

  options(warn = 1, device = function(...) {
    dir.create(plots, showWarnings = FALSE, recursive = TRUE)
    opened <<- opened + 1
    grDevices::png(file.path(plots, sprintf("%09d-%%06d.png", opened)), width = 840, height = 600, res = 120)
  })

  show_plots <- function() {
    for (device in grDevices::dev.list()) {
      if (identical(dirname(toString(attr(.Devices[[device]], "filepath"))), plots)) try(grDevices::dev.off(device))
    }
    for (path in list.files(plots, full.names = TRUE)) {
      answer("png", paste(readBin(path, "raw", file.size(path)), collapse = ""))
      unlink(path)
    }
  }

  # Printing from the global environment finds the methods that cells define.
  show <- function(value) eval(quote(base::print(value)), list(value = value), globalenv())

  evaluate <- function(code, number) {
    parts <- parse(text = code, srcfile = sprintf("<cell %s>", number), keep.source = FALSE, encoding = "UTF-8")
    for (index in seq_along(parts)) {
      result <- withVisible(eval(parts[[index]], globalenv()))
      if (result$visible && index < length(parts)) show(result$value)
      if (result$visible && index == length(parts)) return(utils::capture.output(show(result$value)))
    }
    character()
  }

  describe <- function(error) {
    call <- deparse(conditionCall(error), nlines = 1)
    place <- if (call == "NULL" || grepl("^(eval\\(parts|parse\\(text = code)", call)) "" else paste(" in", call)
    message <- paste(conditionMessage(error), collapse = "\n")
    c("error", class(error)[1], message, sprintf("Error%s: %s\n", place, message))
  }

  run <- function() {
    number <- read_field()
    folder <- read_field()
    code <- read_field()
    for (index in seq_len(as.integer(read_field()))) {
      change <- read_field()
      name <- sub("=.*", "", change)
      value <- substring(change, nchar(name) + 2, nchar(change))
      if (name == change) Sys.unsetenv(name) else do.call(Sys.setenv, structure(list(value), names = name))
    }
    # An interrupt that came too late for the last cell is not for this one.
    tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
    text <- character()
    ending <- tryCatch(
      allowInterrupts({
        answer("begun")
        if (nzchar(folder)) setwd(folder)
        withRestarts(leave_cell = function(status) c("exit", status), {
          text <- evaluate(code, number)
          "done"
        })
      }),
      error = describe,
      interrupt = function(condition) "done"
    )
    flush(stdout())
    show_plots()
    if (length(text) > 0) answer("value", paste(text, collapse = "\n"))
    answer(ending)
  }

  suspendInterrupts(repeat run())
})
