#' Shares that survey software has estimated
#'
#' For a design of the survey package, pass the design itself to [dilation_test()] instead.
#'
#' @param shares The population's shares, named `tp`, `fp`, `fn` and `tn`.
#' @param cov Their covariance: a matrix with those names, or in the order of `shares`.
#' @param nobs The number of rows.
#' @param df The design's degrees of freedom, as a rule its clusters less its strata.
#' @return An object to pass as the first argument of [dilation_test()] or [dilator_set()].
#' @examplesIf dilstat_available()
#' p <- c(tp = 0.3, fp = 0.1, fn = 0.1, tn = 0.5)
#' estimate <- survey_shares(p, 2 * (diag(p) - p %o% p) / 1000, nobs = 1000, df = 30)
#' dilation_test(estimate, s = c(sensitivity = 0.9, specificity = 0.95))
#' @export
survey_shares <- function(shares, cov, nobs, df) {
  if (is.null(names(shares))) raise_error("shares must be named tp, fp, fn and tn, so that their order is known.")
  cov <- as.matrix(cov)
  request <- list(
    kind = "shares", shares = as.list(shares), cov = as.numeric(cov), dim = dim(cov),
    axes = if (!is.null(colnames(cov))) list(c(rownames(cov), colnames(cov))[seq_len(nrow(cov))], colnames(cov)),
    nobs = unname(nobs), df = unname(df)
  )
  structure(request, class = "survey_shares")
}

#' @export
print.survey_shares <- function(x, digits = 4, ...) {
  check_dots(...)
  cat("Shares estimated from ", x$nobs, " rows, with ", x$df, " degrees of freedom\n", sep = "")
  print(round(unlist(x$shares), digits))
  invisible(x)
}

is_survey_design <- function(x) inherits(x, c("survey.design", "svyrep.design", "multiphase", "multiframe", "xdesign"))

supported_designs <- c("survey.design2", "svyrep.design", "pps", "twophase", "twophase2")

max_pattern_count <- 2000L

# Counts a survey design's rows by pattern. The survey package estimates the covariance of the patterns'
# shares, and Python transforms it to that of the cells.
read_design <- function(formula, design, options, env) {
  reject_options(options, setdiff(get_bridge()$roles, "s_by"), "a survey design, which has its own")
  if (!requireNamespace("survey", quietly = TRUE)) raise_error("Install the survey package to use its designs.")
  check_design(design, options$model)
  data <- stats::model.frame(design)
  if (!is.data.frame(data)) raise_error("The design does not hold its rows in a data frame.")
  weights <- as.numeric(stats::weights(design, "sampling"))
  if (any(weights < 0)) raise_error("The design has negative weights. Calibrate with bounds, or by raking.")

  # subset() either drops a design's rows or sets their weights to 0. Both must equal `subset =`.
  roles <- evaluate_formula(formula, data, options, env)
  truth_count <- attr(roles, "truth_count")
  selected <- attr(roles, "selected_rows") %||% seq_len(nrow(data))
  rows <- selected[weights[selected] > 0]
  if (!length(rows)) raise_error("No row of the design has a positive weight, or subset leaves none.")
  roles <- filter_roles(roles, weights[selected] > 0)

  if (inherits(design, "twophase2")) design <- add_first_phase_variance(design)
  has_replicates <- inherits(design, "svyrep.design")
  units <- if (has_replicates) infer_replicate_units(design, rows) else get_sampling_units(design, rows)
  roles <- structure(
    c(roles, list(weights = list(weights = weights[rows])), units$roles),
    full_design = units$full_design, truth_count = truth_count
  )
  if (!is.null(options$model)) return(count_rows(roles, options))
  count_rows(roles, options, function(patterns, groups) {
    lapply(unname(split(seq_along(patterns), groups)), function(group) {
      # With df = Inf, Python derives the degrees of freedom from the design's sampling units.
      estimate_pattern_covariance(
        design, weights, rows[group], patterns[group], if (has_replicates) units$get_df(group) else Inf
      )
    })
  })
}

# `model` is NULL for dilation_test(). The other models use the design's units, and not its covariance.
check_design <- function(design, model) {
  if (!inherits(design, supported_designs)) {
    raise_error(
      "Designs of class ", class(design)[1L], " are not supported. Estimate the shares of the four cells ",
      "with svymean(), and pass them to dilation_test() with survey_shares()."
    )
  }
  if (!is.null(model) && (!inherits(design, "survey.design2") || !is.null(design$postStrata) || isTRUE(design$pps))) {
    raise_error(
      "This model takes a plain svydesign(), and no replicate weights, calibration or joint probabilities. ",
      "Pass the rows with weights, cluster and strata, which treats the weights as fixed."
    )
  }
}

# Given no first-phase probabilities, twophase() sets them to 1, and so omits the variance between
# first-phase clusters. Without an fpc they are sampled with replacement, as in svydesign().
add_first_phase_variance <- function(design) {
  phase <- design$phase1$sample
  if (!is.null(phase$fpc$popsize) || any(phase$prob != 1) ||
    !(phase$has.strata || anyDuplicated(phase$cluster[[1L]]))) {
    return(design)
  }
  same_cluster <- outer(phase$cluster[[1L]], phase$cluster[[1L]], "==")
  design$dcheck$full <- design$dcheck$phase2 * (1 - same_cluster) + same_cluster
  design
}

filter_roles <- function(roles, mask) {
  if (all(mask)) return(roles)
  for (role in setdiff(names(roles), "computed")) {
    roles[[role]] <- Map(
      function(x, name) subset_column(x, name, length(mask), which(mask)), roles[[role]], names(roles[[role]])
    )
  }
  roles
}

# Returns the `roles` cluster and strata for `rows`, and in `full_design` the number of first-stage units
# in each stratum of the full sample, which subset() preserves in fpc$sampsize.
get_sampling_units <- function(design, rows) {
  # The phase with the fewest degrees of freedom limits the precision of the variance estimate.
  phases <- if (inherits(design, c("twophase", "twophase2"))) {
    list(design$phase1$sample, design$phase2)
  } else {
    list(design)
  }
  sizes <- lapply(phases, function(phase) phase$fpc$sampsize[!duplicated(phase$strata[[1L]]), 1L])
  index <- which.min(vapply(sizes, function(size) sum(size - 1), 0))
  phase <- phases[[index]]
  roles <- list()
  full_design <- list(freq_weights = list(sizes[[index]]))
  if (phase$has.strata) {
    roles$strata <- lapply(phase$strata[1L], `[`, rows)
    full_design$strata <- list(unique(phase$strata[[1L]]))
  }
  if (anyDuplicated(phase$cluster[[1L]][rows])) roles$cluster <- lapply(phase$cluster[1L], `[`, rows)
  list(roles = roles, full_design = full_design)
}

# Returns the distinct `patterns` among `rows` and the design covariance of their shares, as a vector.
estimate_pattern_covariance <- function(design, weights, rows, patterns, df) {
  distinct <- sort(unique(patterns))
  if (length(distinct) > max_pattern_count) {
    raise_error(
      "The survey package would have to estimate ", length(distinct), " shares at once, and the limit is ",
      max_pattern_count, ". Use fewer thresholds, or pass the rows with weights, cluster and strata."
    )
  }
  if (length(distinct) < 2L) return(list(patterns = distinct, covariance = 0 * distinct, df = 0))
  # Rows outside the table are missing, which makes it a domain of the whole design.
  indicators <- matrix(NA_real_, length(weights), length(distinct))
  indicators[rows, ] <- 0
  indicators[cbind(rows, match(patterns, distinct))] <- 1
  estimate <- if (inherits(design, "pps")) {
    # survey cannot subset a clustered pps design, so estimate the total of the linearised ratio.
    total <- sum(weights[rows])
    scores <- sweep(indicators, 2L, colSums(indicators * weights, na.rm = TRUE) / total) / total
    survey::svytotal(replace(scores, is.na(scores), 0), design)
  } else {
    survey::svymean(indicators, design, na.rm = TRUE)
  }
  covariance <- as.matrix(stats::vcov(estimate))
  if (any(diag(covariance) < -.Machine$double.eps, na.rm = TRUE)) {
    raise_error(
      "The survey package estimates a negative variance from this design's joint probabilities. ",
      "Pass the rows with weights, cluster and strata, which assumes sampling with replacement."
    )
  }
  list(patterns = distinct, covariance = as.numeric(covariance), df = as.numeric(df))
}

# Infers the clusters and degrees of freedom of a design from its replicate weights.
#
# A row's deviation is the vector of its replicate weights divided by their mean, minus 1.
# The replicate variance equals the linearised one because deviations are equal within a cluster,
# orthogonal between strata, and sum to zero over a stratum's clusters. Rounding and calibration
# perturb all three properties, so each is tested with a tolerance.

# Midway between 1, within a cluster, and 0.5, between neighbours in successive-difference replication.
min_cluster_cosine <- 0.75
# Relative to the largest norm. Rows below it were sampled with certainty, and have no variance.
min_deviation_norm <- 0.1
# The Gram matrix of the clusters' unit deviations has eigenvalues near 0, or of order 1.
min_eigenvalue <- 0.01
# Limits the quadratic search. With more clusters, only exactly equal deviations are grouped.
max_cluster_count <- 2000L

# Returns `roles` and `full_design` as get_sampling_units() does, and a function `get_df` of indices into `rows`.
infer_replicate_units <- function(design, rows) {
  replicates <- as.matrix(stats::weights(design, "analysis"))[rows, , drop = FALSE]
  weights <- pmax(rowMeans(replicates), .Machine$double.xmin) # a row may be in no replicate
  deviations <- replicates / weights - 1
  norms <- sqrt(rowSums(deviations^2))
  directions <- deviations / ifelse(norms > min_deviation_norm * max(norms), norms, Inf)
  clusters <- cluster_directions(directions, weights)

  max_df <- if (is.null(attr(design$degf, "set-by-user"))) Inf else design$degf
  get_rank <- function(indices) {
    totals <- rowsum(directions[indices, , drop = FALSE] * weights[indices], clusters[indices])
    means <- totals / drop(rowsum(weights[indices], clusters[indices]))
    sum(svd(means, 0L, 0L)$d^2 > min_eigenvalue)
  }
  cluster_count <- length(unique(clusters))
  clustered <- 2L * cluster_count <= length(rows)
  # Deviations of full rank do not sum to zero, so the sample has further clusters outside `rows`.
  is_domain <- clustered && get_rank(seq_along(rows)) == cluster_count
  list(
    roles = if (clustered) list(cluster = list("from replicate weights" = clusters)),
    full_design = if (is_domain) list(freq_weights = list(max(cluster_count + 1, ncol(deviations)))),
    get_df = function(indices) min(get_rank(indices), max_df)
  )
}

# Returns a cluster index for each row of `directions`, which are unit or zero vectors. Zero vectors
# get index 0. Rows with the largest `weights` have the least rounding error, and become the centres.
cluster_directions <- function(directions, weights) {
  hashes <- signif(drop(directions %*% sqrt(seq_len(ncol(directions)) + pi)), 10L)
  distinct <- order(weights, decreasing = TRUE)
  distinct <- distinct[!duplicated(hashes[distinct]) & hashes[distinct] != 0]
  clusters <- integer(length(hashes))
  centres <- directions[0L, , drop = FALSE]
  for (batch in split(distinct, seq_along(distinct) %/% 1000L)) {
    if (nrow(centres)) {
      cosines <- tcrossprod(directions[batch, , drop = FALSE], centres)
      nearest <- max.col(cosines, "first")
      clusters[batch] <- nearest * (cosines[cbind(seq_along(batch), nearest)] > min_cluster_cosine)
    }
    while (length(batch <- batch[clusters[batch] == 0L])) {
      centre <- directions[batch[1L], ]
      centres <- rbind(centres, centre, deparse.level = 0L)
      clusters[batch[directions[batch, , drop = FALSE] %*% centre > min_cluster_cosine]] <- nrow(centres)
    }
    if (nrow(centres) > max_cluster_count) return(match(hashes, unique(hashes)))
  }
  c(0L, clusters[distinct])[match(hashes, c(0, hashes[distinct]))]
}
