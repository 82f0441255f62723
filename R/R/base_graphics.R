# Renders Python's plot specifications in base graphics. Lengths are in inches, and font sizes in points.
# A "sheet" is a specification without axes, in point coordinates, such as a review's forest plot.

marker_symbols <- c(o = 21, s = 22, D = 23, "^" = 24, v = 25, x = 4, "+" = 3, "<" = 8, ">" = 10, P = 12, "|" = 124)
line_types <- c("solid", "42", "12", "5212", "521212") # shorter dashes than R's, for short lines
default_margins <- c(5.1, 4.1, 4.1, 2.1)
min_font_size <- 5.5

# Returns the height of a line of text, in inches.
get_line_height <- function() graphics::par("cin")[2L] * graphics::par("cex")
# Returns the factor by which font sizes follow the device's pointsize and the figure's size.
get_font_scale <- function() {
  min(graphics::par("ps") * graphics::par("cex") / 11, max(min(graphics::par("fin")) / 3.4, 0.75))
}
points_to_cex <- function(font_size) font_size / (graphics::par("ps") * graphics::par("cex"))
# Returns the width of each of `texts`, in inches.
measure_text <- function(texts, font_size) graphics::strwidth(to_ascii(texts), "inches", cex = points_to_cex(font_size))

# Returns the approximate height, in points at font scale 1, that is available to the rows of a forest plot.
estimate_rows_height <- function() {
  72 * max(graphics::par("fin")[2L] - 7.5 * get_line_height(), 0.5) / min(get_font_scale(), 1) / 0.9
}

check_graphical_parameters <- function(arguments) {
  if (!length(arguments)) return()
  if (grDevices::dev.cur() == 1L) { # par() would open a device, which an error would leave empty
    grDevices::pdf(NULL)
    on.exit(grDevices::dev.off())
  }
  unused <- setdiff(names(arguments), c(names(formals(graphics::plot.default)), names(graphics::par())))
  if (length(unused)) raise_error("Unused argument: ", toString(unused), ". See ?plots and ?plot.default.")
}

# Draws plot specification `spec`; with `redraw`, over the current figure. `settings` are arguments of plot.default().
draw_plot <- function(spec, settings = list(), redraw = FALSE) {
  grDevices::dev.hold()
  on.exit(grDevices::dev.flush())
  user_margins <- graphics::par("mar")
  on.exit(restore_margins(user_margins), add = TRUE, after = FALSE)
  graphics::par(mar = rep(0, 4L))
  if (redraw) clear_figure() else graphics::plot.new()
  layout <- compute_layout(spec, user_margins, settings)
  draw_legend(layout$legend)
  graphics::par(mai = layout$margins, new = TRUE)
  draw_axes(spec, layout, settings)
  for (mark in sort_marks(spec$marks)) {
    draw_mark(mark, if (mark$kind == "remark") layout$remark_scale else layout$font_scale)
  }
  if (!isTRUE(spec$sheet) && !isFALSE(settings$axes) && !isFALSE(settings$frame.plot)) graphics::box()
}

sort_marks <- function(marks) marks[order(vapply(marks, `[[`, 0, "layer"))]

set_inch_coordinates <- function() {
  size <- graphics::par("fin")
  graphics::plot.window(c(0, size[1L]), c(0, size[2L]), xaxs = "i", yaxs = "i")
}

clear_figure <- function() {
  set_inch_coordinates()
  background <- graphics::par("bg")
  graphics::rect(
    -1, -1, 1e3, 1e3, col = if (background == "transparent") "white" else background, border = NA, xpd = TRUE
  )
}

# Resets par("mar") to `margins`, and rescales the coordinates so that points() and abline() still align with the plot.
restore_margins <- function(margins) {
  region <- graphics::par("plt")
  limits <- graphics::par("usr")
  graphics::par(mar = margins)
  restored <- graphics::par("plt")
  rescale_limits <- function(i) limits[i[1L]] + (restored[i] - region[i[1L]]) * diff(limits[i]) / diff(region[i])
  if (any(diff(restored)[-2L] <= 0)) return()
  graphics::par(usr = c(rescale_limits(1:2), rescale_limits(3:4)))
  is_log <- rep(unlist(graphics::par(c("xlog", "ylog"))), each = 2L)
  do.call(graphics::clip, as.list(unname(ifelse(is_log, 10^limits, limits))))
}

# Returns the `margins`, font scales, row labels and `legend` position of `spec` in the current figure.
compute_layout <- function(spec, user_margins, settings) {
  size <- graphics::par("fin")
  font_scale <- get_font_scale()
  is_sheet <- isTRUE(spec$sheet)
  layout <- list(font_scale = font_scale, remark_scale = font_scale, line_height = 13.5 * font_scale / 72)
  # A title is positioned by its last line, so its other lines are added to those of the tick labels.
  layout$tick_lines <- count_lines(spec$x$tick_labels) + count_lines(settings$xlab %||% spec$x$title) - 1L
  layout$margins <- compute_axis_margins(spec, layout, user_margins, settings)

  keys <- get_legend_keys(spec$marks)
  key_size <- 8.5 * font_scale
  legend <- arrange_legend_below(keys, size[1L], if (is_sheet) 7 * font_scale else key_size, size[2L] / 3.5)
  legend_width <- if (length(keys)) max(measure_keys(keys, key_size)) else Inf
  is_legend_beside <- spec$square && -diff(get_panel_size(layout$margins)) > legend_width
  layout$margins <- layout$margins + if (is_legend_beside) c(0, 0, 0, legend_width) else c(legend$height, 0, 0, 0)
  if (length(spec$y$tick_labels)) layout <- add_row_labels(layout, spec)

  available_size <- get_panel_size(layout$margins)
  if (any(available_size < 0.2)) {
    raise_error("The figure is too small for this plot. Make it larger, or draw fewer to a page.")
  }
  ranges <- abs(c(diff(spec$x$limits), diff(spec$y$limits)))
  panel_size <- if (spec$square) rep(min(available_size), 2L) else available_size
  if (length(spec$y$tick_labels)) panel_size[2L] <- min(available_size[2L], 0.7 * ranges[2L]) # 0.7 inches a row
  if (is_sheet) {
    layout$font_scale <- min(available_size / (ranges / 72), 1.25)
    panel_size <- ranges / 72 * layout$font_scale
  }
  padding <- (available_size - panel_size) / 2
  layout$margins <- layout$margins + padding[c(2L, 1L, 2L, 1L)]
  legend$y <- legend$y + padding[2L]
  if (is_legend_beside) {
    left <- size[1L] - layout$margins[4L] + layout$line_height / 2
    legend <- arrange_legend_beside(keys, left, size[2L] - layout$margins[3L], key_size)
  }
  c(layout, list(legend = legend))
}

# Returns the width and height of the current figure within `margins` (bottom, left, top, right).
get_panel_size <- function(margins) graphics::par("fin") - c(sum(margins[c(2L, 4L)]), sum(margins[c(1L, 3L)]))

# Returns the margins that the axes and titles need, or `user_margins` (in lines) if the user set larger ones.
compute_axis_margins <- function(spec, layout, user_margins, settings) {
  line_height <- layout$line_height
  is_sheet <- isTRUE(spec$sheet)
  is_tall <- graphics::par("fin")[2L] > 4.4 && !length(spec$y$tick_labels) && !is_sheet
  top <- if (!is.null(settings$main) || is_tall) 2.8 * get_line_height() else 0.7 * line_height
  title_count <- (nzchar(spec$x$title) || !is.null(settings$xlab)) + !is.null(settings$sub)
  bottom <- (layout$tick_lines + 0.9 + 1.2 * title_count) * line_height
  margins <- if (is_sheet) c(0.05, 0.05, top, 0.05) else c(bottom, 3.9 * line_height, top, line_height)
  if (isTRUE(all.equal(user_margins, default_margins))) return(margins)
  pmax(margins, user_margins * get_line_height() * c(0, 1, 1, 1))
}

# Returns `layout` with a forest plot's `row_labels`, and with margins that fit them and the remarks.
add_row_labels <- function(layout, spec) {
  y <- spec$y
  row_points <- 72 * get_panel_size(layout$margins)[2L] / abs(diff(y$limits))
  font_size <- min(y$type_size * max(layout$font_scale, 1), 9.5 * layout$font_scale, 0.95 * row_points)
  labels <- fit_labels(y$tick_labels, font_size, 0.45 * graphics::par("fin")[1L])
  # The labels replace the default left margin, but not a wider one that the user set.
  min_left <- if (identical(layout$margins[2L], 3.9 * layout$line_height)) 0 else layout$margins[2L]
  layout$margins[2L] <- max(min_left, max(measure_text(labels$texts, labels$font_size)) + layout$line_height)
  remarks <- unlist(lapply(spec$marks, function(mark) if (mark$kind == "remark") mark$texts))
  if (length(remarks)) layout$margins[4L] <- max(layout$margins[4L], measure_text(remarks, labels$font_size) + 0.1)
  layout$remark_scale <- labels$font_size / y$type_size
  c(layout, list(row_labels = labels))
}

# Returns `font_size`, reduced if necessary so that the widest of `texts` fits `max_width`.
shrink_font <- function(texts, font_size, max_width) {
  min(font_size, font_size * max_width / max(measure_text(texts, font_size), 0.01))
}

count_lines <- function(texts) max(1L, if (is.character(texts)) lengths(strsplit(texts, "\n", fixed = TRUE)))

# Returns `texts` and a `font_size` that fit `max_width`. The font shrinks first; then labels lose their middle.
fit_labels <- function(texts, font_size, max_width) {
  font_size <- max(shrink_font(texts, font_size, max_width), min(font_size, min_font_size))
  for (i in which(measure_text(texts, font_size) > max_width)) {
    original <- texts[i]
    for (half_length in rev(seq_len(nchar(original) %/% 2L))) {
      texts[i] <- paste0(
        substr(original, 1L, half_length), "...", substring(original, nchar(original) - half_length + 1L)
      )
      if (measure_text(texts[i], font_size) <= max_width) break
    }
  }
  list(texts = texts, font_size = font_size)
}

draw_axes <- function(spec, layout, settings) {
  x <- spec$x
  y <- spec$y
  arguments <- list(
    x = NA, type = "n", las = 1, xlim = x$limits, ylim = y$limits, xaxs = "i", yaxs = "i",
    xaxt = "n", yaxt = "n", frame.plot = FALSE, log = paste(c("x", "y")[c(x$log, y$log)], collapse = ""),
    cex.main = points_to_cex(12 * get_font_scale())
  )
  arguments[names(settings)] <- settings
  arguments[c("xlab", "ylab", "sub", "xaxt", "yaxt")] <- list("", "", "", "n", "n")
  do.call(graphics::plot.default, arguments, quote = TRUE)
  if (isTRUE(spec$sheet)) return()
  line_ratio <- layout$line_height / get_line_height() / graphics::par("mex")
  size <- graphics::par("pin")
  draw_title <- function(side, user_text, default, line, max_width) {
    text <- user_text %||% to_ascii(default)
    font_size <- 10 * layout$font_scale * c(settings$cex.lab, 1)[1L]
    if (is.character(text)) font_size <- max(shrink_font(text, font_size, max_width), min_font_size)
    graphics::mtext(
      text, side, line * line_ratio, las = 0, cex = font_size / graphics::par("ps"),
      col = (settings$col.lab %||% graphics::par("col.lab"))[1L]
    )
  }
  if (!isFALSE(settings$ann)) {
    draw_title(1L, settings$xlab, x$title, layout$tick_lines + 0.6, size[1L] + 2 * min(layout$margins[c(2L, 4L)]))
    draw_title(1L, settings$sub, "", layout$tick_lines + 1.8, size[1L])
    if (is.null(layout$row_labels)) draw_title(2L, settings$ylab, y$title, 2.7, size[2L] + 2 * layout$margins[3L])
  }
  if (isFALSE(settings$axes)) return()
  draw_ticks <- function(side, scale, texts, font_size) {
    has_labels <- length(scale$tick_labels) > 0L
    at <- if (length(scale$ticks)) scale$ticks else graphics::axTicks(side)
    texts <- if (has_labels) {
      to_ascii(texts)
    } else {
      format(at, trim = TRUE, drop0trailing = scale$log, scientific = side == 2L && scale$log && min(at) < 1e-4)
    }
    # With padj = 1, labels below the axis start about 0.8 lines lower than mgp says.
    graphics::axis(
      side, at, texts, las = 1, tick = !has_labels, tcl = -0.3,
      mgp = c(0, if (side == 1L) 0.55 * line_ratio - 0.8 else 0.5 * line_ratio, 0),
      cex.axis = points_to_cex(font_size) * c(settings$cex.axis, 1)[1L], gap.axis = if (has_labels) -1 else NA,
      padj = if (side == 1L) 1 else NA
    )
  }
  x_font_size <- 9 * layout$font_scale
  if (length(x$tick_labels)) {
    tick_spacing <- size[1L] * min(diff(x$ticks), Inf) / diff(x$limits)
    x_font_size <- shrink_font(x$tick_labels, x_font_size, 0.9 * tick_spacing)
  }
  if (!identical(settings$xaxt, "n")) draw_ticks(1L, x, x$tick_labels, x_font_size)
  if (!identical(settings$yaxt, "n")) {
    draw_ticks(2L, y, layout$row_labels$texts, layout$row_labels$font_size %||% (9 * layout$font_scale))
  }
}

# Draws one mark, with its sizes multiplied by `font_scale`.
draw_mark <- function(mark, font_scale) {
  if (!length(mark$x) && !length(mark$y)) return()
  colour <- as_colour(mark$colour)
  cex <- points_to_cex(mark$size * font_scale)
  if (mark$kind == "guide") {
    graphics::abline(v = mark$x, h = mark$y, col = colour, lty = get_line_type(mark))
  } else if (mark$kind == "area") {
    border <- if (mark$width) colour else NA
    graphics::polygon(mark$x, mark$y, col = as_colour(mark$fill), border = border, lwd = max(mark$width, 0.1))
    if (!is.null(mark$hatch)) graphics::polygon(mark$x, mark$y, 18, get_hatch_angle(mark), NA, colour)
  } else if (mark$kind == "line") {
    graphics::lines(mark$x, mark$y, col = colour, lwd = mark$width * 1.2, lty = get_line_type(mark), lend = "butt")
  } else if (length(mark$texts) && mark$kind == "remark") {
    graphics::text(
      graphics::grconvertX(1.01, "npc"), mark$y, to_ascii(mark$texts), adj = 0, font = 3, cex = cex, xpd = NA
    )
  } else if (length(mark$texts)) {
    justification <- if (mark$beside) c(-0.3, 1.2) else c(mark$align %||% 0.5, 0.4)
    graphics::text(
      mark$x, mark$y, to_ascii(mark$texts), adj = justification, col = colour, cex = cex, font = 1L + isTRUE(mark$bold),
      xpd = TRUE
    )
  }
  if (!is.na(get_marker_symbol(mark))) {
    graphics::points(
      mark$x, mark$y, pch = get_marker_symbol(mark), col = colour, bg = as_colour(mark$fill), cex = 2.3 * cex
    )
  }
}

# Converts a grey level or colour name to an R colour; NULL becomes NA.
as_colour <- function(colour) {
  if (is.null(colour)) NA_character_ else if (is.character(colour)) colour else grDevices::grey(colour)
}

get_marker_symbol <- function(mark) {
  if (is.null(mark$marker) || mark$kind == "area") NA else marker_symbols[[mark$marker]]
}

get_line_type <- function(mark) line_types[[mark$dashes + 1]]

get_hatch_angle <- function(mark) c("/" = 45, "\\" = -45, "." = 0)[[mark$hatch]]

# Replaces the symbols for which R's pdf() device has no glyph.
to_ascii <- function(text) {
  replacements <- c("-", "<=", ">=", "alpha", "...", "-", "Inf")
  symbols <- c("\u2212", "\u2264", "\u2265", "\u03b1", "\u2026", "\u2013", "\u221e")
  for (i in seq_along(symbols)) text <- gsub(symbols[i], replacements[i], text, fixed = TRUE)
  text
}

# Returns the labelled marks, without duplicates. The legend is outside the axes, so that it hides no data.
get_legend_keys <- function(marks) {
  keys <- Filter(function(mark) !is.null(mark$label), marks)
  keys[!duplicated(lapply(keys, `[`, c("label", "colour", "fill")))]
}

get_symbol_width <- function(font_size) 2 * font_size / 72

measure_keys <- function(keys, font_size) {
  measure_text(vapply(keys, `[[`, "", "label"), font_size) + 1.8 * get_symbol_width(font_size)
}

# Returns the positions of `keys` in centred rows. The font shrinks until they fit `width` and `max_height`.
arrange_legend_below <- function(keys, width, font_size, max_height) {
  if (!length(keys)) return(list(height = 0))
  widths <- measure_keys(keys, font_size)
  row <- integer(length(keys))
  for (i in seq_along(keys)) row[i] <- max(row, 1L) + (i > 1L && sum(widths[row == max(row)], widths[i]) > width)
  row_height <- 1.45 * font_size / 72
  if ((max(widths) > width || max(row) * row_height > max_height) && font_size > min_font_size) {
    return(arrange_legend_below(keys, width, 0.92 * font_size, max_height))
  }
  left <- stats::ave(
    widths, row, FUN = function(row_widths) (width - sum(row_widths)) / 2 + cumsum(row_widths) - row_widths
  )
  list(
    keys = keys, font_size = font_size, x = left + row_height / 4, y = (max(row) - row + 0.8) * row_height,
    height = (max(row) + 0.4) * row_height
  )
}

arrange_legend_beside <- function(keys, left, top, font_size) {
  list(
    keys = keys, font_size = font_size, x = rep(left, length(keys)),
    y = top - (seq_along(keys) - 0.5) * 1.7 * font_size / 72
  )
}

draw_legend <- function(legend) {
  set_inch_coordinates()
  width <- get_symbol_width(legend$font_size)
  for (i in seq_along(legend$keys)) {
    key <- legend$keys[[i]]
    left <- legend$x[i]
    y <- legend$y[i]
    draw_symbol <- function(..., font_scale = 1) draw_mark(utils::modifyList(key, list(...)), font_scale)
    if (key$kind == "area") {
      draw_symbol(x = left + width * c(0, 1, 1, 0), y = y + width * c(-1, -1, 1, 1) / 5.5)
    } else if (key$kind %in% c("line", "guide")) {
      draw_symbol(kind = "line", x = left + c(0, width), y = c(y, y), marker = NULL)
    }
    if (!is.na(get_marker_symbol(key))) {
      draw_symbol(kind = "points", x = left + width / 2, y = y, font_scale = legend$font_size / 8.5)
    }
    graphics::text(left + 1.25 * width, y, to_ascii(key$label), adj = c(0, 0.4), cex = points_to_cex(legend$font_size))
  }
}
