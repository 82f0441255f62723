"""Bounds and dilation tests for classifiers judged against an imperfect reference."""

__lazy_modules__ = [
    "dilstat.models.audit",
    "dilstat.models.joint",
    "dilstat.models.multiclass",
    "dilstat.results.audit",
    "dilstat.results.collection",
    "dilstat.results.comparison",
    "dilstat.results.differential",
    "dilstat.results.dilation_collection",
    "dilstat.results.groups",
    "dilstat.results.multiclass",
    "dilstat.results.paired",
    "dilstat.results.pooled",
    "dilstat.results.roc",
    "dilstat.results.sweep",
]

from dilstat import datasets
from dilstat.assumptions.odds_ratio import OddsRatio
from dilstat.assumptions.reference import Reference
from dilstat.inference.outcome import Verdict
from dilstat.messages.errors import DilstatWarning, NotEstimableError
from dilstat.models.audit import AuditModel
from dilstat.models.dilation import DilationModel, dilator_set
from dilstat.models.joint import PairedModel, ROCModel
from dilstat.models.multiclass import MulticlassModel
from dilstat.report.rich_text import Latex
from dilstat.report.table import Table
from dilstat.results.accuracy import MinimumTest
from dilstat.results.audit import AuditPlan, AuditResults
from dilstat.results.base import load
from dilstat.results.collection import ResultCollection
from dilstat.results.collection import ResultCollection as GroupedResults
from dilstat.results.comparison import compare
from dilstat.results.differential import DifferentialResults
from dilstat.results.dilation import DilationResults
from dilstat.results.dilation_collection import DilationCollection, ThresholdResults
from dilstat.results.groups import GroupDifference
from dilstat.results.multiclass import MulticlassResults
from dilstat.results.paired import Difference, PairedResults
from dilstat.results.pooled import PooledCollection, PooledResults
from dilstat.results.probabilities import PostTest, ScreenedPrevalence
from dilstat.results.result import Results
from dilstat.results.roc import BestThreshold, ROCResults
from dilstat.results.sets import ConfidenceSet, DilatorConfidenceSet, DilatorSet, IdentifiedSet
from dilstat.results.sweep import ReferenceGrid

__version__ = "0.3.0"

__all__ = [
    "AuditModel",
    "AuditPlan",
    "AuditResults",
    "BestThreshold",
    "ConfidenceSet",
    "Difference",
    "DifferentialResults",
    "DilationCollection",
    "DilationModel",
    "DilationResults",
    "DilatorConfidenceSet",
    "DilatorSet",
    "DilstatWarning",
    "GroupDifference",
    "GroupedResults",
    "IdentifiedSet",
    "Latex",
    "MinimumTest",
    "MulticlassModel",
    "MulticlassResults",
    "NotEstimableError",
    "OddsRatio",
    "PairedModel",
    "PairedResults",
    "PooledCollection",
    "PooledResults",
    "PostTest",
    "ROCModel",
    "ROCResults",
    "Reference",
    "ReferenceGrid",
    "ResultCollection",
    "Results",
    "ScreenedPrevalence",
    "Table",
    "ThresholdResults",
    "Verdict",
    "compare",
    "datasets",
    "dilator_set",
    "load",
]
