# Renders Python's plot specifications with ggplot2, as one layer for each mark.

utils::globalVariables(".data")

points_per_mm <- 72.27 / 25.4

as_ggplot <- function(spec) {
  marks <- sort_marks(spec$marks)
  remarks <- Filter(function(mark) mark$kind == "remark" && length(mark$texts), marks)
  is_sheet <- isTRUE(spec$sheet)
  keys <- get_legend_keys(spec$marks)
  row_labels <- spec$y$tick_labels
  coordinates <- if (spec$square || is_sheet) ggplot2::coord_fixed else ggplot2::coord_cartesian
  panel_theme <- ggplot2::theme_bw() + ggplot2::theme(panel.grid = ggplot2::element_blank())
  ggplot2::ggplot() +
    lapply(marks, build_mark_layers, spec) +
    build_legend_layers(keys, spec) +
    build_scale("x", spec$x) + build_scale("y", spec$y, remarks) +
    coordinates(xlim = spec$x$limits, ylim = spec$y$limits, expand = FALSE, clip = if (is_sheet) "off" else "on") +
    ggplot2::labs(x = to_ascii(spec$x$title), y = if (!length(row_labels)) to_ascii(spec$y$title)) +
    (if (is_sheet) ggplot2::theme_void() else panel_theme) +
    ggplot2::theme(
      legend.position = if (spec$square) "right" else "bottom",
      legend.text = ggplot2::element_text(size = if (is_sheet) 7 else 8.5),
      legend.key.height = grid::unit(13, "pt"), plot.margin = ggplot2::margin(5.5, 12, 5.5, 5.5),
      # A legend is centred under the panel, which long labels push to the right.
      legend.justification = if (any(nchar(row_labels) > 12L)) "right" else "center",
      aspect.ratio = if (length(row_labels) %in% 1:3) 0.14 * length(row_labels)
    )
}

build_scale <- function(axis, scale, remarks = list()) {
  kind <- if (scale$log) "log10" else if (diff(scale$limits) < 0) "reverse" else "continuous"
  collect_remarks <- function(name) unlist(lapply(remarks, `[[`, name))
  do.call(getExportedValue("ggplot2", paste("scale", axis, kind, sep = "_")), drop_null(list(
    breaks = if (length(scale$ticks)) scale$ticks,
    labels = if (length(scale$tick_labels)) to_ascii(scale$tick_labels),
    sec.axis = if (length(remarks)) ggplot2::dup_axis(
      name = NULL, breaks = collect_remarks("y"), labels = collect_remarks("texts")
    )
  )))
}

build_mark_layers <- function(mark, spec) {
  if (mark$kind %in% c("remark", "note") || !length(c(mark$x, mark$y))) return(NULL)
  colour <- as_colour(mark$colour)
  line_style <- list(colour = colour, linewidth = mark$width / points_per_mm, linetype = get_line_type(mark))
  if (mark$kind == "guide") {
    if (length(mark$x)) return(do.call(ggplot2::geom_vline, c(list(xintercept = mark$x), line_style)))
    return(do.call(ggplot2::geom_hline, c(list(yintercept = mark$y), line_style)))
  }
  rows <- data.frame(x = mark$x, y = mark$y)
  rows$piece <- cumsum(is.na(rows$x + rows$y))
  if (length(mark$texts)) rows$text <- to_ascii(mark$texts)
  rows <- rows[!is.na(rows$x + rows$y), ]
  if (mark$kind == "line" && is.null(mark$marker)) rows <- rows[rows$piece %in% rows$piece[duplicated(rows$piece)], ]
  if (!nrow(rows)) return(NULL)
  build_layer <- function(geom, ..., mapping = ggplot2::aes(.data$x, .data$y, group = .data$piece)) {
    geom(mapping, rows, inherit.aes = FALSE, ...)
  }
  list(
    switch(mark$kind,
      area = build_layer(
        ggplot2::geom_polygon, fill = get_area_fill(mark), colour = if (mark$width) colour else NA,
        linewidth = line_style$linewidth
      ),
      line = if (anyDuplicated(rows$piece)) do.call(build_layer, c(list(ggplot2::geom_path), line_style)),
      text = if (isTRUE(spec$sheet)) {
        build_sheet_text(rows, mark, spec)
      } else {
        build_layer(
          ggplot2::geom_text, mapping = ggplot2::aes(.data$x, .data$y, label = .data$text), colour = colour,
          size = mark$size / points_per_mm, hjust = if (mark$beside) -0.3 else mark$align %||% 0.5,
          vjust = if (mark$beside) 1.2 else 0.5,
          fontface = 1L + isTRUE(mark$bold)
        )
      }
    ),
    if (!is.na(get_marker_symbol(mark))) build_layer(
      ggplot2::geom_point, shape = get_marker_symbol(mark), colour = colour, fill = as_colour(mark$fill),
      size = mark$size / if (isTRUE(spec$sheet)) 4 else 2.6
    )
  )
}

# Returns an area's fill colour. ggplot2 has no hatching, so a translucent fill replaces it.
get_area_fill <- function(mark) {
  if (is.null(mark$hatch)) {
    as_colour(mark$fill)
  } else {
    grDevices::adjustcolor(as_colour(mark$colour), if (mark$hatch == ".") 0.05 else 0.14)
  }
}

# Returns a text layer whose font scales with the panel, whose size is known only at drawing time.
build_sheet_text <- function(rows, mark, spec) {
  to_npc <- function(values, scale) (values - scale$limits[1L]) / diff(scale$limits)
  build_grob <- function() {
    font_scale <- grid::convertWidth(grid::unit(1, "npc"), "pt", TRUE) / abs(diff(spec$x$limits))
    style <- grid::gpar(
      col = as_colour(mark$colour), fontsize = mark$size * font_scale, fontface = 1L + isTRUE(mark$bold)
    )
    grid::textGrob(rows$text, to_npc(rows$x, spec$x), to_npc(rows$y, spec$y), hjust = mark$align, gp = style)
  }
  ggplot2::annotation_custom(grid::delayGrob(build_grob(), list(make = build_grob)))
}

# Returns an invisible layer and its scale, which add a legend entry for each of `keys`.
build_legend_layers <- function(keys, spec) {
  if (!length(keys)) return(NULL)
  rows <- data.frame(x = spec$x$limits[1L], y = spec$y$limits[1L], key = factor(seq_along(keys)))
  labels <- to_ascii(vapply(keys, `[[`, "", "label"))
  draw_key <- function(data, params, size) build_key_grob(keys[[data$shape]])
  count_characters <- function(column_count) {
    sum(tapply(nchar(labels) + 6L, (seq_along(labels) - 1L) %/% ceiling(length(labels) / column_count), max))
  }
  column_count <- if (spec$square) {
    1L
  } else {
    max(1L, Filter(function(column_count) count_characters(column_count) <= 100L, 2:3))
  }
  list(
    ggplot2::geom_point(
      ggplot2::aes(.data$x, .data$y, shape = .data$key), rows, alpha = 0, key_glyph = draw_key, inherit.aes = FALSE
    ),
    ggplot2::scale_shape_manual(
      NULL, values = seq_along(keys), labels = labels, guide = ggplot2::guide_legend(ncol = column_count)
    )
  )
}

build_key_grob <- function(key) {
  style <- grid::gpar(
    col = as_colour(key$colour), fill = get_area_fill(key), lwd = max(key$width, 0.1), lty = get_line_type(key),
    lineend = "butt"
  )
  grid::grobTree(
    if (key$kind == "area") grid::rectGrob(width = 0.85, height = 0.55, gp = style),
    if (key$kind %in% c("line", "guide")) grid::segmentsGrob(0.05, 0.5, 0.95, 0.5, gp = style),
    if (!is.na(get_marker_symbol(key))) {
      grid::pointsGrob(
        0.5, 0.5, pch = get_marker_symbol(key), size = grid::unit(1.4 * key$size, "pt"), default.units = "npc",
        gp = grid::gpar(col = as_colour(key$colour), fill = as_colour(key$fill))
      )
    }
  )
}
