"""The paragraph for a paper's methods section, and the sources that it cites.

Each fit yields sentences by topic. They start in lower case and have no period, so that a
sentence that holds for only some members of a collection can follow a qualifier.
"""

import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import batched
from typing import NamedTuple, cast

import numpy as np

from dilstat.assumptions.partition import ReferenceMap
from dilstat.assumptions.reference import Reference
from dilstat.inference.audit.fit import AuditFit
from dilstat.inference.audit.joint import AuditedJointFit
from dilstat.inference.comparisons.correlation import can_estimate_joint_errors
from dilstat.inference.comparisons.fit import JointFit
from dilstat.inference.comparisons.groups import GroupPair
from dilstat.inference.comparisons.thresholds import MAX_THRESHOLDS
from dilstat.inference.constants import AUDIT_CONFLICT_ALPHA_SHARE
from dilstat.inference.differential import DifferentialFit
from dilstat.inference.dilation.fit import Fit
from dilstat.inference.multiclass.fit import MulticlassFit
from dilstat.inference.multiplicity import ADJUSTMENTS, SEARCH
from dilstat.inference.outcome import Verdict
from dilstat.inference.pooling.pool import Pool
from dilstat.numerics.arrays import Array
from dilstat.report import explanations, wording
from dilstat.report.description import FitDescription, ModelFit, describe_fit, get_tested_fit
from dilstat.report.numbers import format_percent

# Full references by citation. A source is listed if the paragraph contains its citation.
_SOURCES = {
    "Begg and Greenes 1983": "Begg, C. B. and Greenes, R. A. (1983). Assessment of diagnostic "
    "tests when disease verification is subject to selection bias. Biometrics 39.",
    "Berger and Boos 1994": "Berger, R. L. and Boos, D. D. (1994). P values maximized over a "
    "confidence set for the nuisance parameter. JASA 89.",
    "Bugni, Canay and Shi 2017": "Bugni, F. A., Canay, I. A. and Shi, X. (2017). Inference for "
    "subvectors and other functions of partially identified parameters in moment inequality "
    "models. Quantitative Economics 8.",
    "Chen, Christensen and Tamer 2018": "Chen, X., Christensen, T. M. and Tamer, E. (2018). Monte "
    "Carlo confidence sets for identified sets. Econometrica 86.",
    "Chu et al. 2009": "Chu, H., Nie, L., Cole, S. R. and Poole, C. (2009). Meta-analysis of "
    "diagnostic accuracy studies accounting for disease prevalence. Statistics in Medicine 28.",
    "Gart and Buck 1966": "Gart, J. J. and Buck, A. A. (1966). Comparison of a screening test and "
    "a reference test in epidemiologic studies. American Journal of Epidemiology 83.",
    "Goodman 1965": "Goodman, L. A. (1965). On simultaneous confidence intervals for multinomial "
    "proportions. Technometrics 7.",
    "Miller and Siegmund 1982": "Miller, R. and Siegmund, D. (1982). Maximally selected chi square "
    "statistics. Biometrics 38.",
    "Mogstad et al. 2024": "Mogstad, M., Romano, J. P., Shaikh, A. M. and Wilhelm, D. (2024). "
    "Inference for ranks with applications to mobility across neighbourhoods and academic "
    "achievement across countries. Review of Economic Studies 91.",
    "Romano and Wolf 2005": "Romano, J. P. and Wolf, M. (2005). Stepwise multiple testing as "
    "formalized data snooping. Econometrica 73.",
    "Obradović 2024": "Obradović, F. (2024). Measuring diagnostic test performance using imperfect "
    "reference tests: a partial identification approach. Journal of Econometrics 244.",
    "Obradović and Ziegler 2024": "Obradović, F. and Ziegler, G. (2024). Binary Classifiers as "
    "Dilations. Working paper.",
    "Rao and Scott 1984": "Rao, J. N. K. and Scott, A. J. (1984). On chi-squared tests for "
    "multiway contingency tables with proportions estimated from survey data. Annals of "
    "Statistics 12.",
    "Romano, Shaikh and Wolf 2014": "Romano, J. P., Shaikh, A. M. and Wolf, M. (2014). A practical "
    "two-step method for testing moment inequalities. Econometrica 82.",
    "The dilstat developers 2027": "The dilstat developers (2027). dilstat: bounds and dilation "
    "tests for classifiers judged against an imperfect reference.",
}
# By `Procedure.name`. Any other procedure is described by its title.
_TEST_PHRASES = {
    "lr": "a likelihood-ratio test with a closed-form approximation to its null distribution",
    "exact": "an exact likelihood-ratio test, maximised over a confidence set for the nuisance "
    "parameters (Berger and Boos 1994)",
    "bcs": "the minimum resampling test of moment inequalities (Bugni, Canay and Shi 2017)",
    "rsw": "the two-step test of moment inequalities (Romano, Shaikh and Wolf 2014)",
    "goodman": "simultaneous confidence intervals for the cell probabilities (Goodman 1965)",
}
_TEST_PHRASES_UNDER_DESIGN = _TEST_PHRASES | {
    "exact": "a likelihood-ratio test, calibrated against the exact test (Berger and Boos 1994) "
    "of the complete observations"
}
_TESTS_OF_UNRESTRICTED_NULL = ("exact", "goodman")
_EXCLUSION_TEMPLATES = {
    "missing": "observations with a missing value{} were excluded",
    "indeterminate": "observations with an indeterminate result{} were excluded",
    "zero_weight": "observations with a sampling weight of zero{} were excluded",
    "recoded": "indeterminate results{} were recoded as positive or negative",
}
_MAX_LISTED_VARIANTS = 3  # of an assumed value; more are summarized by their range


class _Analysis(NamedTuple):
    """One fit, and what its sentences need to know of the result or collection that holds it."""

    fit: ModelFit
    description: FitDescription
    kind: str
    is_single: bool  # whether it is the only fit, so that sentences can state its counts
    s_range: str | None  # the range of the collection's accuracies, if too many to list
    prevalence_range: str | None  # likewise for its case-control prevalences


class Subgroups(NamedTuple):
    """How the pools of a review's subgroups were formed and compared."""

    key_names: Sequence[str]
    has_overall: bool  # whether all studies were also pooled together
    compared_count: int  # of the subgroups in the test between them; 0 if there is no test


def describe_methods(
    fits: Sequence[ModelFit],
    kind: str,
    adjustment: str | None = None,
    tests: Sequence[int] = (),
    pair: GroupPair | None = None,
    subgroups: Subgroups | None = None,
) -> str:
    """Return one paragraph on the methods of `fits`, a blank line, and a line for each reference.

    `kind` is the results' kind, which tells the models on a `JointFit` apart. `adjustment` is the
    title of a collection's adjustment for multiple testing, such as "Holm". `tests` has the
    indices of a difference's two tests in its `JointFit`. `pair` is given if `fits` are the two
    groups of a difference, or those of each point of its sweep. `subgroups` is given if `fits` are
    the pools of a review's subgroups.
    """
    descriptions = [describe_fit(fit, tests) for fit in fits]
    references = {fit.s for fit in fits if fit.s}
    prevalences = list({each.known_prevalence for each in descriptions if each.known_prevalence})
    s_range = prevalence_range = None
    if len(references) > _MAX_LISTED_VARIANTS:
        outlines = [s.estimate_outline for s in references if not s.error_set]
        parts = [_format_accuracy(np.vstack(outlines))] if outlines else []
        if error_rates := [s.error_rate for s in references if s.error_set]:
            parts.append(f"a maximum error rate of {_format_range(np.array(error_rates))}")
        s_range = " or ".join(parts)
    if len(prevalences) > _MAX_LISTED_VARIANTS:
        prevalence_range = f"{_format_range(np.array(prevalences))}, depending on the analysis"
    analyses = [
        _Analysis(fit, description, kind, len(fits) == 1, s_range, prevalence_range)
        for fit, description in zip(fits, descriptions, strict=True)
    ]
    estimated = [each for each in analyses if _has_estimate(each.fit)]
    tested = [each for each in estimated if _has_inference(each.fit)]
    if pair:  # the difference's own sentences replace those on each group's estimates and test
        estimated = tested = []
    classified = [each for each in estimated if isinstance(each.fit, MulticlassFit)]
    if classified:
        estimated = tested = []
    sentences: list[str] = []
    for describe_topic, members in (
        (_describe_reference, analyses),
        (_describe_dependence, analyses),
        (_describe_design, analyses),
        (_describe_incomplete_rows, analyses),
        (_describe_model, analyses),
        (_describe_classes, classified),
        (_describe_estimates, estimated),
        (_describe_intervals, tested),
        (_describe_hypotheses, tested),
        (_describe_dilation_test, tested),
        (_describe_failure, analyses),
    ):
        by_fit = [list(describe_topic(each)) for each in members]
        if pair:  # its two groups make one analysis
            points = batched(by_fit, 2, strict=True)
            by_fit = [list(_merge_sentences(groups, 2, pair.names)) for groups in points]
        sentences += _merge_sentences(by_fit, len(by_fit) if pair else len(fits), ())
    if pair:
        sentences += _describe_group_difference(pair)
    if subgroups:
        sentences += _describe_subgroups(subgroups, len(fits))
    if (tested or classified) and (adjustment or len(fits) > 1):
        sentences.append(_describe_adjustment(adjustment))
    version = import_module("dilstat").__version__  # the package imports this module
    sentences.append(f"computations used dilstat {version} (The dilstat developers 2027)")
    paragraph = " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)
    sources = (source for citation, source in _SOURCES.items() if citation in paragraph)
    return "\n".join([paragraph, "", "References", *sources])


def _merge_sentences(
    sentences_by_fit: Sequence[Sequence[str]], fit_count: int, names: Sequence[str]
) -> Iterator[str]:
    """Yield each distinct sentence once. One that some fits lack says how many of all have it.

    If the fits have `names`, it names them instead.
    """
    members = wording.group_labels(
        (index, sentence) for index, own in enumerate(sentences_by_fit) for sentence in own
    )
    previous: list[int] = []
    for sentence, indices in members.items():
        if len(indices) == len(sentences_by_fit):
            yield sentence
        elif names:
            yield f"in the group {_join_terms([names[index] for index in indices])}, {sentence}"
        elif indices == previous:
            yield f"in {'that analysis' if len(indices) == 1 else 'those analyses'}, {sentence}"
        else:
            yield f"in {len(indices)} of the {fit_count} analyses, {sentence}"
        previous = indices


def _format_range(values: Sequence[float] | Array) -> str:
    """Format probabilities as their one value, or as "between a and b"."""
    lower, upper = map(wording.format_assumed_value, (np.min(values), np.max(values)))
    return lower if lower == upper else f"between {lower} and {upper}"


def _format_accuracy(points: Array) -> str:
    """Format the extent of (specificity, sensitivity) `points`, in shape (points, 2)."""
    specificity, sensitivity = map(_format_range, points.T)
    return f"sensitivity {sensitivity} and specificity {specificity}"


def _join_terms(terms: Sequence[str]) -> str:
    """Join `terms` as in "a, b and c"."""
    *others, last = terms
    return f"{', '.join(others)} and {last}" if others else last


def _format_conditions(description: FitDescription, *results: str) -> str:
    """Join `results` with the strata and other columns within which selection is at random."""
    strata = ["the stratum"] if "stratified" in description.design_terms else []
    terms = [*results, *strata, *description.metadata.verified_by]
    if not description.metadata.has_reference:
        terms = [term for term in terms if term != "the reference result"]
    return _join_terms(terms or ["no other variable"])


def _has_perfect_reference(fit: ModelFit) -> bool:
    """Return whether the assumed accuracy is the point sensitivity = specificity = 1."""
    return fit.s is not None and fit.s.is_perfect


def _has_ranges_with_error_rate(s: Reference) -> bool:
    """Return whether `s` limits the sensitivity or specificity in addition to the error rate."""
    return s.error_rate is not None and not s.sensitivity == s.specificity == (0, 1)


def _has_prevalence_range(description: FitDescription) -> bool:
    """Return whether a case-control sample's prevalence is given as a range."""
    return len(set(description.known_prevalence or ())) > 1


def _has_estimate(fit: ModelFit) -> bool:
    """Return whether the fit has data enough for estimates, and did not reject its assumptions."""
    if isinstance(fit, Pool):
        return bool(fit.estimates) and fit.outcome.verdict != Verdict.INCOMPATIBLE
    if not isinstance(fit, JointFit):
        return fit.has_estimate
    if isinstance(fit, MulticlassFit):
        return fit.has_bounds
    if fit.failure:
        return fit.has_bounds and fit.failure.verdict != Verdict.INCOMPATIBLE
    return len(explanations.explain_inestimable_tests(fit.joint)) < len(fit.joint.names)


def _has_inference(fit: ModelFit) -> bool:
    """Return whether a fit that has estimates also has intervals and p-values."""
    return not (fit.failure if isinstance(fit, JointFit) else math.isnan(fit.outcome.pvalue))


def _describe_reference(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on the accuracy that is assumed for the reference."""
    s, subject = analysis.fit.s, "the accuracy of the reference standard"
    if not analysis.description.metadata.has_reference:
        yield "no imperfect reference standard was used"
    elif s is None:
        yield "no sensitivity or specificity was assumed for the reference standard"
    elif isinstance(s, ReferenceMap):
        yield f"the reference standard differed between observations, and was assumed to have {s}"
    elif analysis.s_range:
        yield f"{subject} was set separately for each analysis, with {analysis.s_range}"
        if not (s.is_point or s.error_set):
            yield "it came from a validation study" if s.validation else "it was a set of values"
        elif _has_ranges_with_error_rate(s):
            yield f"it was also assumed to have {_format_accuracy(np.asarray(s.vertices))}"
    elif s.kind == "mixture":
        yield f"{subject} was set separately for each study, with {_format_accuracy(s.outline)}"
    elif s.validation:
        tp, fp, fn, tn = s.validation
        yield (
            f"{subject} was estimated in a separate validation study (sensitivity {tp}/{tp + fn}, "
            f"specificity {tn}/{tn + fp})"
        )
    elif _has_perfect_reference(analysis.fit):
        yield "the reference standard was assumed to be free of error"
    elif s.error_set:
        yield f"the reference standard was assumed to have an {s}".replace("rate at", "rate of at")
    elif s.is_plain:
        yield f"the reference standard was assumed to have {_format_accuracy(s.outline)}"
    else:
        yield f"{subject} was assumed to lie in a {s.kind}, with {_format_accuracy(s.outline)}"


def _describe_dependence(analysis: _Analysis) -> Iterator[str]:
    """Yield a sentence on the dependence between the tests' errors, unless there can be none."""
    restriction = analysis.description.restriction
    if not analysis.description.metadata.has_reference:
        return
    if analysis.is_single and _has_perfect_reference(analysis.fit) and not restriction:
        return
    if not restriction:
        yield "no assumption was made on the dependence between the tests' errors"
    elif restriction.identifies_point:
        yield (
            "the index test and the reference were assumed to be independent given the true "
            "condition (Gart and Buck 1966)"
        )
    elif limits := restriction.odds_ratio:
        upper = "or more" if limits.high == np.inf else f"to {limits.high:g}"
        yield (
            "the odds ratio between the results of the index test and the reference was assumed "
            f"to be {limits.low:g} {upper}, among cases and among non-cases"
        )
    else:
        shares = restriction.min_repeated_fn_share, restriction.min_repeated_fp_share
        errors = " and ".join(
            f"at least {format_percent(share)} of the reference's false {name}"
            for name, share in zip(("negatives", "positives"), shares, strict=True)
            if share
        )
        yield f"the index test was assumed to repeat {errors} (Obradović 2024)"


def _describe_design(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on how the rows, or each study's rows, were sampled."""
    fit, description = analysis.fit, analysis.description
    if prevalence := description.known_prevalence:
        yield (
            "reference positives and negatives were sampled separately (a case-control design), "
            "and the prevalence of the condition was assumed to be "
            f"{analysis.prevalence_range or _format_range(prevalence)}"
        )
    if description.has_external_variance:
        yield "the cell probabilities and their covariance were design-based survey estimates"
    elif description.design_terms:
        counts = {"strata": description.stratum_count, "clusters": description.cluster_count}
        sizes = ", ".join(f"{n:,} {name}" for name, n in counts.items() if n and n > 1)
        suffix = f" ({sizes})" if sizes and analysis.is_single else ""
        terms = _join_terms(description.design_terms)
        yield f"the observations were analysed as a {terms} sample{suffix}"
    elif not prevalence and isinstance(fit, Pool):
        yield "the studies were treated as independent random samples"
        if any(sample.prevalence for sample in fit.studies.values()):
            yield "case-control studies did not inform the prevalence"
    elif not prevalence:
        yield "the observations were treated as a simple random sample"


def _describe_incomplete_rows(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on the rows that lack a result, or were excluded or recoded."""
    fit, description = analysis.fit, analysis.description

    def format_count(*counts: int) -> str:
        return f" (n = {counts[0]:,})" if analysis.is_single and len(counts) == 1 else ""

    if description.unverified_count:
        yield (
            f"observations without a reference result{format_count(description.unverified_count)} "
            "were retained, assuming verification at random given "
            f"{_format_conditions(description, 'the index results')} (Begg and Greenes 1983)"
        )
    if isinstance(fit, Fit) and fit.sample.completions:
        yield (
            "that assumption was dropped for those that no verified observation could represent"
            f"{format_count(fit.sample.unresolved_count)}, which were allowed any reference result"
        )
    if any(description.unindexed_counts):
        yield (
            f"observations without an index result{format_count(*description.unindexed_counts)} "
            "were retained, assuming that it was missing at random given "
            f"{_format_conditions(description, 'the reference result')}"
        )
    if description.metadata.borrowed_count:
        yield (
            "incomplete observations with no complete counterpart in their stratum were assumed "
            "to resemble those of the other strata"
        )
    for reason, counts in description.excluded_counts.items():
        if max(counts) > 0:
            scope = " for the tests concerned" if len(counts) > 2 else ""
            yield _EXCLUSION_TEMPLATES[reason].format(format_count(*counts)) + scope


def _describe_model(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on the pooling model or on the audit; none for any other fit."""
    fit, description = analysis.fit, analysis.description
    if isinstance(fit, Pool) and fit.estimates:
        studies = f"the {len(fit.studies)}" if analysis.is_single else "the"
        yield (
            f"{studies} studies were pooled by a random-effects model with binomial likelihoods "
            "and jointly normal logits of the reference's rate of positives and the apparent "
            "sensitivity and specificity (Chu et al. 2009), fitted with Laplace's approximation"
        )
        if fit.design and fit.design.terms:
            yield (
                f"the mean logits were linear in {_join_terms(list(fit.design.terms))}, with one "
                "between-study covariance"
            )
            yield (
                "each term was tested given the others, on each logit and on apparent sensitivity "
                "and specificity jointly, by a likelihood ratio transformed to an F statistic"
            )
        residual = "residual " if fit.design and fit.design.terms else ""
        yield (
            f"{residual}heterogeneity was summarised by each logit's between-study standard "
            "deviation and by I², the proportion of its observed variance that is between studies"
        )
    if description.audited_count is None:
        return
    if not description.audited_count:
        yield "no observation had a true label"
        return
    counts = (
        fit.joint.sums["count"] if isinstance(fit, JointFit) else cast(AuditFit, fit).sample.rows
    )
    subsample = f"{description.audited_count:,} of the {counts.sum():,.0f} observations"
    conditions: Sequence[str] = (
        f"the index result{'s' * description.is_joint}",
        "the reference result",
    )
    if isinstance(fit, MulticlassFit):
        conditions = ("whether all predictions agreed with the reference",)
    yield (
        f"the true condition was established for {subsample if analysis.is_single else 'a subset'}"
        ", assumed to be correctly labelled and selected at random given "
        f"{_format_conditions(description, *conditions)}"
    )
    if isinstance(fit, JointFit) and not isinstance(fit, MulticlassFit):
        yield (
            "the true labels were weighted up within combinations of results, which a "
            "classification tree for being audited pooled where they were sparse"
        )
    elif isinstance(fit, AuditFit) and fit.sample.design and fit.sample.design.borrowed_count:
        yield "a stratum with no true label in a cell was assumed to resemble the other strata"
    if not math.isnan(fit.outcome.compatibility_pvalue) if isinstance(fit, AuditFit) else fit.s:
        yield (
            "the assumed accuracy of the reference was checked against the true labels by a "
            "likelihood-ratio test at the "
            f"{format_percent(AUDIT_CONFLICT_ALPHA_SHARE * fit.alpha)} level"
        )


def _describe_classes(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on the estimates, intervals and tests of a multiclass fit."""
    fit = cast(MulticlassFit, analysis.fit)
    classes = f"{len(fit.classes):,} classes" if analysis.is_single else "classes"
    yield (
        f"accuracy, and the means of recall and of F1 over the reference's {classes}, were "
        "estimated by bounds that contain every value that the data and the assumptions allow"
    )
    if fit.failure:
        return
    is_audited = fit.true_labels is not None
    yield (
        f"confidence intervals ({format_percent(1 - fit.alpha)}) were computed by profile "
        "likelihood (Chen, Christensen and Tamer 2018) with a correction for small counts"
        f"{' and design effects (Rao and Scott 1984)' if fit.joint.unit_summary else ''}, and for "
        "the means came from "
        + ("a conservative sum of the classes' limits" if is_audited else "the linearised bounds")
    )
    hypothesis = "balanced accuracy reach its chance value"
    if len(fit.joint.names) > 1:
        hypothesis = "a difference between two classifiers include zero"
    yield (
        f"the null hypothesis that the bounds on {hypothesis} was tested at the "
        f"{format_percent(fit.alpha)} level by inverting its confidence interval"
    )
    if analysis.kind == "multiclass" and len(fit.joint.names) > 2:
        yield (
            "a step-down adjustment over all pairs gave simultaneous limits for the ranks "
            "(Mogstad et al. 2024)"
        )


def _describe_estimates(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on which quantities are estimated, and whether as points or as bounds."""
    fit, description = get_tested_fit(analysis.fit), analysis.description
    subject = "each accuracy measure"
    if analysis.kind == "roc":
        subject = "each area under the ROC curve (with ties counted as one half)"
    elif isinstance(fit, JointFit) and analysis.kind in ("paired", "difference"):
        measure = "area under the ROC curve" if fit.joint.score_values else "accuracy"
        subject = f"each paired difference in {measure}"
    definition = "the least and greatest values that the data and the assumptions allow"
    if isinstance(fit, Fit | Pool):
        definition += " (Obradović 2024)"
    is_point = _is_point_identified(fit, description)
    if isinstance(fit, Pool):
        bounds = f"the medians of its sharp bounds, which are {definition}"
        yield f"{subject} was summarised across studies by {'its median' if is_point else bounds}"
    elif is_point:
        yield f"{subject} was then identified, and estimated as a single value"
    else:
        yield f"sharp bounds were estimated for {subject}: {definition}"
    if description.s and description.s.validation and not description.audited_count:
        yield "the estimates took the validation study's point estimates as known"
    if fit.has_rate_conflict if isinstance(fit, JointFit) else np.isnan(fit.bounds).all():
        yield "the sample frequencies violated the assumptions, so the estimates were undefined"


def _is_point_identified(fit: ModelFit, description: FitDescription) -> bool:
    """Return whether the assumptions, and any true labels, make the two bounds coincide."""
    if isinstance(fit, AuditFit):
        return fit.is_point
    if isinstance(fit, AuditedJointFit):
        return bool(fit.verified_fit)
    if isinstance(fit, DifferentialFit):
        lower, upper = fit.bounds.T
        return bool(np.allclose(lower, upper, equal_nan=True)) and not fit.has_rate_conflict
    if _has_prevalence_range(description) or (isinstance(fit, Fit) and fit.sample.completions):
        return False
    is_independent = not isinstance(fit, JointFit) and fit.restriction.identifies_point
    return _has_perfect_reference(fit) or (is_independent and len(fit.s.estimate_outline) == 1)


def _describe_intervals(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on the interval method, and on the sources of error that it includes."""
    fit, description = get_tested_fit(analysis.fit), analysis.description
    subject = f"confidence intervals ({format_percent(1 - fit.alpha)})"
    if isinstance(fit, Pool):
        yield (
            f"{subject} for the medians were derived from profile likelihoods of the mean logits, "
            "with allowances for the number of studies and for model error, and prediction "
            "intervals were computed for a new study"
        )
    else:
        yield (
            f"{subject} for the true values were computed by profile likelihood (Chen, Christensen "
            "and Tamer 2018) with a correction for small counts"
            f"{', and aligned with the test' if isinstance(fit, Fit) else ''}"
        )
    if (
        isinstance(fit, Fit)
        and fit.outcome.procedure
        and fit.outcome.procedure.compute_youden_interval
    ):
        yield (
            "where the test's own confidence region gave limits for Youden's index and balanced "
            "accuracy, those were used instead"
        )
    if description.effective_df is not None:
        is_jackknife = description.cluster_count and not description.has_external_variance
        yield (
            "all inference allowed for the design, and the intervals did so through design effects "
            f"(Rao and Scott 1984){' from a delete-one-cluster jackknife' if is_jackknife else ''}"
        )
    if isinstance(fit, Fit) and (gamma := fit.resolved_reference.gamma):
        yield (
            f"inference ranged over a {format_percent(1 - gamma)} Clopper-Pearson confidence "
            f"region for the accuracy of the reference, and {gamma:g} was added to the p-value and "
            "counted against the confidence level"
        )
    elif fit.s and fit.s.validation:
        yield "inference allowed for the sampling error of the validation study"


def _describe_hypotheses(analysis: _Analysis) -> Iterator[str]:
    """Yield a sentence on each null hypothesis and its level; none for an unknown model."""
    fit, kind = get_tested_fit(analysis.fit), analysis.kind

    def format_test(hypothesis: str, method: str = "") -> str:
        level = format_percent(fit.alpha)
        return f"the null hypothesis that {hypothesis} was tested at the {level} level{method}"

    is_point = _is_point_identified(fit, analysis.description)
    by_inversion = " by inverting its confidence interval"
    if isinstance(fit, AuditFit | DifferentialFit):
        bounds = "the bounds on Youden's index include zero"
        yield format_test("Youden's index is zero" if is_point else bounds, by_inversion)
    elif isinstance(fit, JointFit):
        if kind == "roc":
            yield format_test(
                "no threshold of a score is informative",
                f" by the largest one-sided likelihood-ratio statistic over up to {MAX_THRESHOLDS} "
                "thresholds, adjusted for that search (Miller and Siegmund 1982)",
            )
            yield (
                "the best threshold was the tested one with the highest lower bound on Youden's "
                "index, and its intervals were simultaneous over the thresholds, to allow for that "
                "selection"
            )
        if kind in ("roc", "paired", "difference") and len(fit.joint.names) > 1:
            difference = f"a paired difference{' in area' if fit.joint.score_values else ''}"
            yield format_test(
                f"{difference} is zero" if is_point else f"the bounds on {difference} include zero",
                by_inversion
                + ("" if fit.joint.score_values else ", with no adjustment across measures"),
            )
        if kind in ("roc", "paired") and len(fit.joint.names) > 2:
            method = "a step-down that allows for their correlation (Romano and Wolf 2005)"
            yield (
                "those p-values, but not the intervals, were adjusted over all pairs by "
                f"{method if can_estimate_joint_errors(fit) else "Holm's method"}, which also gave "
                "simultaneous limits for the ranks (Mogstad et al. 2024)"
            )
    else:
        subject = "the index test" + (" of the typical study" if isinstance(fit, Pool) else "")
        if fit.restriction.identifies_point or _has_perfect_reference(fit):
            hypothesis = f"{subject} is independent of the true condition"
            method = " under the random-effects model"
        else:
            hypothesis = (
                f"{subject} is a dilation (Obradović and Ziegler 2024), meaning that the bounds on "
                "Youden's index include zero,"
            )
            method = (
                " by the larger of two p-values: one from the random-effects model, and one from "
                "a t test of within-study estimates"
            )
        yield format_test(hypothesis, method if isinstance(fit, Pool) else "")


def _describe_dilation_test(analysis: _Analysis) -> Iterator[str]:
    """Yield sentences on the procedure that tested one table; none for any other fit."""
    fit = get_tested_fit(analysis.fit)
    if not isinstance(fit, Fit) or not (procedure := fit.outcome.procedure):
        return
    phrases = _TEST_PHRASES_UNDER_DESIGN if explanations.has_design(fit) else _TEST_PHRASES
    yield f"the p-value came from {phrases.get(procedure.name, f'the test {procedure.title!r}')}"
    if fit.restriction.shifts_null_boundary and procedure.name in _TESTS_OF_UNRESTRICTED_NULL:
        yield "the test did not use the restriction on dependence"
    if explanations.is_joint_in_s(fit):
        yield (
            "the statistic was minimised jointly over the accuracies of the reference, a procedure "
            "whose validity is conjectured but not proved"
        )
    elif fit.s.error_set:
        yield "the limit on the error rate was a constraint of the likelihood"
    elif not (
        fit.s.is_point or fit.resolved_reference.joined_counts or fit.restriction.identifies_point
    ):
        yield "the largest p-value over the accuracies of the reference was used"
    if _has_prevalence_range(analysis.description):
        yield "the largest p-value over the range of prevalence was used"


def _describe_group_difference(pair: GroupPair) -> Iterator[str]:
    """Yield sentences on the bounds, intervals and test of a difference between two groups."""
    if any(np.isfinite(fit.bounds).any() for fit in pair.fits):
        yield (
            f"sharp bounds (Obradović 2024) were estimated for each difference in accuracy, "
            f"{pair.names[0]} minus {pair.names[1]}, with the assumptions applied to each group "
            "separately"
        )
    if pair.failure:
        return
    dependence = "treating the groups as independent samples"
    if pair.shares_validation_study or not pair.is_design_known:
        dependence = "assuming the least favourable correlation between the groups"
    elif pair.covariance is not None:
        dependence = "allowing for the design-based correlation between the groups"
    if any(fit.sample.survey_design for fit in pair.fits):
        dependence += ", and with design effects (Rao and Scott 1984) in each"
    yield (
        f"confidence intervals ({format_percent(1 - pair.alpha)}) were computed by profile "
        "likelihood (Chen, Christensen and Tamer 2018) with a correction for small counts, "
        + dependence
    )
    yield (
        "the null hypothesis that the bounds on a difference include zero was tested at the "
        f"{format_percent(pair.alpha)} level by inverting its confidence interval, with no "
        "adjustment across measures or pairs of groups"
    )


def _describe_subgroups(subgroups: Subgroups, subgroup_count: int) -> Iterator[str]:
    """Yield sentences on the subgroups of a review, and on any test between them."""
    yield (
        f"the analysis was run separately for each subgroup of studies ({subgroup_count}, defined "
        f"by {_join_terms(list(map(str, subgroups.key_names)))})"
        + ", and for all studies together"
        * subgroups.has_overall
    )
    if subgroups.compared_count:
        df = subgroups.compared_count - 1
        yield (
            "differences between subgroups in sensitivity, specificity and Youden's index were "
            f"tested by a chi-squared statistic on {df} degree{'s' * (df > 1)} of freedom, both "
            "for equal apparent values and for a common true value within all subgroups' bounds"
        )


def _describe_failure(analysis: _Analysis) -> Iterator[str]:
    """Yield a sentence on why the fit has no test or intervals, if it has none."""
    fit = analysis.fit
    outcome = fit.failure if isinstance(fit, JointFit) else fit.outcome
    if outcome and outcome.verdict == Verdict.INCOMPATIBLE:
        yield "the data rejected the assumptions, so accuracy was not estimated or tested"
    elif not _has_estimate(fit):
        yield "the data were insufficient to estimate or test accuracy"
    elif not _has_inference(fit):
        yield "the sampling error could not be estimated, so there was no test or interval"


def _describe_adjustment(adjustment: str | None) -> str:
    """Return a sentence on multiple testing across a collection, given its adjustment's title."""
    if adjustment is None:
        return "no adjustment was made for the number of analyses"
    method = f"the {adjustment} method"
    if adjustment == ADJUSTMENTS[SEARCH]:
        method = (
            "a step-down procedure that allows for the correlation between thresholds (Miller and "
            "Siegmund 1982)"
        )
    return f"p-values, but not intervals, were adjusted for multiple testing by {method}"
