#' Plots
#'
#' `plot()` draws in base graphics, and ggplot2's `autoplot()` gives the same picture as a ggplot.
#' A result shows its identified set within its confidence set; where a set meets the dashed
#' antidiagonal, it holds a test no better than chance. A collection shows a forest plot, and a
#' sweep of thresholds the bounds on the ROC curve. A pooled result shows its
#' studies in the ROC plane; two paired tests their differences, and more their ranks; a score its
#' ROC band; and an audit each measure's estimate. Groups of paired tests, scores or audits show a forest plot.
#'
#' Plots need Python, except for the default plot of a set, or of a collection
#' fitted with `complete = TRUE`.
#'
#' @section Several on the same axes:
#' Give each a `label`, and the later ones `add = TRUE`. The figure is then redrawn, with scales and a legend
#' that cover all the results, so make your own additions last. For `autoplot()`, `add`
#' is the earlier ggplot.
#'
#' @param x,object A result, a collection, a set, or what [post_test()], [sweep_reference()] or
#'   [rejection_rates()] gives.
#' @param conf.int Whether to draw the confidence set or intervals. A forest plot has them for up
#'   to 500 results by default.
#' @param measure The measure to show; for a forest plot, by default Youden's index. A sweep then
#'   shows its bounds and intervals against the reference's accuracy, in place of the p-values.
#'   An audit or a difference takes several.
#' @param frontier `"sensitivity"` or `"specificity"`, to draw the breakdown value of the
#'   [odds ratio][odds_ratio_limits] against that accuracy of the reference.
#' @param sort Whether to put the highest lower bound first.
#' @param kind For thresholds, `"roc"` or `"forest"`. For post-test probabilities, `"point"` or
#'   `"bands"`, which covers every pre-test probability.
#'   For scores, `"roc"` or `"ranks"`. For studies, `"review"` is the plot of [review_plot()].
#' @param score,pointwise One of several scores, and the kind of band, as in [roc_bounds()].
#' @param sroc For pooled studies, whether to draw the summary ROC plot: the studies sized by their rows, the
#'   apparent summary point and curve with confidence and prediction regions, and the bounds on the true point.
#' @param group For thresholds within groups, the group whose ROC curve to draw.
#' @param power Where to draw a guide line, or `NULL` for none.
#' @param col A colour, in place of greys.
#' @param label A name for the legend. Each label gets its own colour.
#' @param add Whether to draw on the axes of dilstat's last plot.
#' @param ... For `plot()`, arguments of [plot.default()], such as `main` or `xlim`. For
#'   `autoplot()`, the other arguments above.
#' @return `plot()` gives `x`, invisibly, and `autoplot()` a ggplot.
#' @examplesIf dilstat_available()
#' pcr <- c(sensitivity = 0.9, specificity = 1)
#' plot(dilation_test(t ~ r, Ai2020, s = pcr), label = "Chest CT")
#' plot(dilation_test(t ~ r, Mei2020, s = pcr), label = "AI model", add = TRUE)
#' studies <- dilation_test(BinaxNOW, s = pcr)
#' plot(studies, measure = "sensitivity", sort = TRUE, main = "An antigen test")
#' if (requireNamespace("ggplot2")) ggplot2::autoplot(studies) + ggplot2::ggtitle("An antigen test")
#' @name plots
NULL

# Returns a plot layer: the `source` and `options` from which Python builds the plot specification,
# and the `stored` specification if the object has one.
create_layer <- function(x, ...) UseMethod("create_layer")

new_recipe_layer <- function(x, ..., stored = NULL) {
  options <- drop_null(list(...))
  list(source = list(recipe = get_recipe(x)), options = options, stored = if (!length(options)) stored)
}

new_frame_layer <- function(x, kind, ...) {
  list(source = list(frame = encode_frame(x), kind = kind), options = drop_null(list(...)))
}

#' @export
create_layer.dilation_test <- function(x, conf.int = TRUE, frontier = NULL, ...) {
  check_dots(...)
  if (!is.null(check_string(frontier, "frontier"))) {
    return(new_recipe_layer(x, frontier = frontier, conf_int = check_flag(conf.int, "conf.int")))
  }
  has_set <- check_flag(conf.int, "conf.int") && is.null(x[["n.unresolved"]])
  create_layer(if (has_set) conf_set(x) else identified_set(x))
}

#' @export
create_layer.accuracy_set <- function(x, ...) {
  check_dots(...)
  stored <- get_members(x)[["picture"]]
  if (!is.null(x[["recipe"]])) return(new_recipe_layer(x, stored = stored))
  estimate <- if (is.null(x$conf.level)) x else x$estimate
  confidence <- if (!is.null(x$conf.level)) x$outline
  outlines <- list(
    estimate = estimate$outline, confidence = confidence, apparent = estimate$apparent, assumed = estimate$assumed
  )
  list(
    source = list(outlines = as_python_value(drop_null(outlines))), options = drop_null(list(level = x$conf.level)),
    stored = stored
  )
}

#' @export
create_layer.dilation_collection <- function(x, measure = NULL, conf.int = NULL, sort = FALSE, kind = NULL,
                                             group = NULL, sroc = FALSE, ...) {
  if (check_flag(sroc, "sroc")) return(create_layer.dilstat_result(x, measure, kind = kind, sroc = TRUE, ...))
  if (identical(kind, "review")) {
    reject_options(
      list(conf.int = conf.int, sort = if (sort) TRUE, group = group), c("conf.int", "sort", "group"), "a review's plot"
    )
    return(if (is.null(measure)) create_review_layer(x, ...) else create_review_layer(x, measure, ...))
  }
  check_dots(...)
  if (!is.null(conf.int)) check_flag(conf.int, "conf.int")
  measure <- select_measures(measure, x)[1L]
  if (!is.null(group)) group <- paste(vapply(as.list(group), format_key, ""), collapse = ", ")
  new_recipe_layer(
    x, measure = measure, conf_int = conf.int, sort = if (check_flag(sort, "sort")) TRUE, kind = kind, group = group,
    stored = if (!dilstat_available()) get_members(x)[["picture"]] # Python's is fitted to the height
  )
}

#' @export
create_layer.post_test <- function(x, kind = NULL, ...) {
  check_dots(...)
  new_frame_layer(x, "post_test", plot_kind = kind)
}

#' @export
create_layer.reference_grid <- function(x, measure = NULL, ...) {
  check_dots(...)
  # A frame with one test in each row can be drawn without repeating the sweep.
  has_tests <- all(c("p.value", "verdict", "alpha") %in% names(x))
  if (is.null(check_string(measure, "measure")) && has_tests) return(new_frame_layer(x, "reference_grid"))
  new_recipe_layer(x, measure = measure)
}

#' @export
create_layer.dilstat_result <- function(x, measure = NULL, score = NULL, kind = NULL, pointwise = FALSE,
                                        sroc = FALSE, ...) {
  check_dots(...)
  new_recipe_layer(
    x, measure = unname(measure), score = check_string(score, "score"), kind = kind,
    pointwise = if (check_flag(pointwise, "pointwise")) TRUE, sroc = if (check_flag(sroc, "sroc")) TRUE
  )
}

#' @export
create_layer.rejection_rates <- function(x, power = 0.8, ...) {
  check_dots(...)
  new_frame_layer(x, "rejection_rates", power = power)
}

set_layer_style <- function(layer, col, label) {
  if (!is.null(col)) {
    channels <- if (length(col) == 1L && !is.na(col)) tryCatch(grDevices::col2rgb(col), error = function(e) NULL)
    if (is.null(channels)) raise_error("col must be one colour; got ", deparse1(col), ".")
    layer$colour <- grDevices::rgb(t(channels), maxColorValue = 255)
  }
  if (length(label) > 1L) raise_error("label must be one name; got ", deparse1(label), ".")
  layer$label <- if (length(label)) as_utf8(as.character(label))
  layer
}

# Returns one plot specification of all `layers`. `height` is the space for a forest plot's rows, in points.
combine_layers <- function(layers, height) {
  first <- layers[[1L]]
  if (length(layers) == 1L && is.null(c(first$colour, first$label)) && !is.null(first$stored)) return(first$stored)
  request <- lapply(layers, function(layer) {
    drop_null(
      list(
        source = layer$source, options = if (length(layer$options)) as_python_value(layer$options),
        colour = layer$colour, label = layer$label
      )
    )
  })
  call_python("plot", data = request, height = height)
}

# Returns the device, panel and coordinates of the current figure, which change when another plot is drawn.
get_figure_state <- function() c(list(grDevices::dev.cur()), graphics::par(c("mfg", "usr", "fin")))

plot_layer <- function(.x, .layer, col, label, add, ...) {
  settings <- list(...)
  check_graphical_parameters(settings)
  layers <- list(set_layer_style(.layer, col, label))
  if (check_flag(add, "add")) {
    if (grDevices::dev.cur() == 1L || !identical(session$figure$state, get_figure_state())) {
      raise_error("add = TRUE draws over dilstat's last plot, and that is not the current figure.")
    }
    layers <- c(session$figure$layers, layers)
    settings <- c(settings, session$figure$settings[setdiff(names(session$figure$settings), names(settings))])
  }
  draw_plot(combine_layers(layers, estimate_rows_height()), settings, redraw = add)
  session$figure <- list(layers = layers, settings = settings, state = get_figure_state())
  invisible(.x)
}

#' @rdname plots
#' @export
plot.dilation_test <- function(x, conf.int = TRUE, ..., frontier = NULL, col = NULL, label = NULL, add = FALSE) {
  plot_layer(x, create_layer(x, conf.int, frontier), col, label, add, ...)
}

#' @rdname plots
#' @export
plot.accuracy_set <- function(x, ..., col = NULL, label = NULL, add = FALSE) {
  plot_layer(x, create_layer(x), col, label, add, ...)
}

#' @rdname plots
#' @export
plot.dilation_collection <- function(x, measure = NULL, conf.int = NULL, ..., sort = FALSE, kind = NULL, group = NULL,
                                     sroc = FALSE, col = NULL, label = NULL, add = FALSE) {
  plot_layer(x, create_layer(x, measure, conf.int, sort, kind, group, sroc), col, label, add, ...)
}

#' @rdname plots
#' @export
plot.post_test <- function(x, ..., kind = NULL, col = NULL, label = NULL, add = FALSE) {
  plot_layer(x, create_layer(x, kind), col, label, add, ...)
}

#' @rdname plots
#' @export
plot.reference_grid <- function(x, measure = NULL, ..., col = NULL, label = NULL, add = FALSE) {
  plot_layer(x, create_layer(x, measure), col, label, add, ...)
}

#' @rdname plots
#' @export
plot.dilstat_result <- function(x, measure = NULL, ..., score = NULL, kind = NULL, pointwise = FALSE,
                                sroc = FALSE, col = NULL, label = NULL, add = FALSE) {
  plot_layer(
    x, create_layer(x, measure, get_test_name(x, "score", environment()), kind, pointwise, sroc), col, label, add, ...
  )
}

#' @rdname plots
#' @export
plot.rejection_rates <- function(x, ..., power = 0.8, col = NULL, label = NULL, add = FALSE) {
  plot_layer(x, create_layer(x, power), col, label, add, ...)
}

#' @rdname plots
#' @exportS3Method ggplot2::autoplot
autoplot.dilation_test <- function(object, ..., col = NULL, label = NULL, add = NULL) {
  earlier_layers <- attr(add, "dilstat.layers")
  if (!is.null(add) && is.null(earlier_layers)) {
    raise_error("add must be a plot that autoplot() made of one of dilstat's results.")
  }
  layers <- c(earlier_layers, list(set_layer_style(create_layer(object, ...), col, label)))
  figure_height <- if (isTRUE(getOption("knitr.in.progress"))) knitr::opts_current$get("fig.height")
  plot <- as_ggplot(combine_layers(layers, 72 * max(c(figure_height, 7)[1L] - 1.3, 1)))
  attr(plot, "dilstat.layers") <- layers
  plot
}

#' @exportS3Method ggplot2::autoplot
autoplot.accuracy_set <- autoplot.dilation_test

#' @exportS3Method ggplot2::autoplot
autoplot.dilation_collection <- autoplot.dilation_test

#' @exportS3Method ggplot2::autoplot
autoplot.post_test <- autoplot.dilation_test

#' @exportS3Method ggplot2::autoplot
autoplot.reference_grid <- autoplot.dilation_test

#' @exportS3Method ggplot2::autoplot
autoplot.rejection_rates <- autoplot.dilation_test

#' @exportS3Method ggplot2::autoplot
autoplot.dilstat_result <- autoplot.dilation_test
