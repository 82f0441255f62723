"""Results whose tests run on first use, and only to the detail that the caller needs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from dilstat.assumptions.reference import Reference
from dilstat.fitting import can_defer, fit_tables, specify_fits
from dilstat.inference.dilation.exact import EXACT
from dilstat.inference.dilation.fit import Fit, FitSpecification
from dilstat.inference.dilation.procedure import Detail
from dilstat.inference.options import FitOptions, Seed
from dilstat.tables.sample import AnnotatedSample


class DeferredResults[Result](Mapping[Any, Result]):
    """Results whose tests run, in full, when one of them is first read. Pooling reads none."""

    def __init__(
        self,
        specifications: dict[Any, FitSpecification],
        run: Callable[[Detail], list[Fit]],
        create_result: Callable[[Fit], Result],
    ) -> None:
        self.specifications, self._run, self._create_result = specifications, run, create_result
        self._results: dict[Any, Result] = {}
        self._detail = Detail.DECISION  # of `_results`, unless that is empty

    def compute_results(self, detail: Detail = Detail.ALL) -> dict[Any, Result]:
        """Return the results with at least this `detail`: the most detailed yet computed."""
        if not self._results or self._detail < detail:
            if EXACT not in next(iter(self.specifications.values())).options.method.candidates:
                detail = Detail.ALL  # only the exact test is much faster with less
            results = map(self._create_result, self._run(detail))
            self._results = dict(zip(self.specifications, results, strict=True))
            self._detail = detail
        return self._results

    def __getitem__(self, key: Hashable) -> Result:
        return self.compute_results()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.specifications)

    def __len__(self) -> int:
        return len(self.specifications)


def fit_lazily[Result](
    create_result: Callable[[Fit], Result],
    tables: Mapping[Any, AnnotatedSample],
    references: Sequence[Reference],
    options: FitOptions,
    rng: Seed,
    progress: bool | None,
) -> Mapping[Any, Result]:
    """Return each table's result, deferred unless `progress` is True or `can_defer` is false.

    Errors in the options are raised now.
    """
    arguments = list(tables.values()), references, options, rng
    deferred = DeferredResults(
        dict(zip(tables, specify_fits(*arguments), strict=True)),
        partial(fit_tables, *arguments, progress),
        create_result,
    )
    return deferred if can_defer(options, rng) and not progress else deferred.compute_results()
