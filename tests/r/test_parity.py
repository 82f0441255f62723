"""Every public Python name and option has an R counterpart, or a stated reason for having none."""

import inspect
import re
import shutil
import subprocess
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

import dilstat
from dilstat import AuditModel, DilationModel, PairedModel, ROCModel, datasets, simulation
from dilstat.r.error_translation import R_MEMBERS
from dilstat.r.objects import encode_object
from dilstat.r.recipes import get_parameters

PACKAGE = Path(__file__).parents[2] / "R"


class Exemption(NamedTuple):
    reason: str


IN_FRAME = Exemption("A column of as.data.frame().")
NO_MODEL = Exemption("R fits in one call, so the result's table or frame has the counts.")
IN_FORMULA = Exemption("A term of the formula.")
ARGUMENT = Exemption("It is what the user passed, and R keeps the call or the arguments.")

# The R function for a Python name, where it is not called the same. "$x" is a member of the list.
NAMES = {
    **dict.fromkeys(["to_frame", "to_dict", "record"], "as.data.frame"),
    "conf_int": "confint",
    "bounds": "tidy",
    "contains": "set_contains",
    "select": "[",
    "sweep": "sweep_reference",
    "pool": "pool_studies",
    "curve": "roc_bounds",
    "plan": "plan_audit",
    "estimates": "coef",
    "key_names": "$keys",
    "save": "save_result",
    "load": "load_result",
    "DilationModel": "dilation_test",
    "DilationModel.from_shares": ("survey_shares", "dilation_test"),
    "PairedModel": "paired_test",
    "ROCModel": "roc_test",
    "AuditModel": "audit_test",
    "MulticlassModel": "multiclass_test",
    "MulticlassModel.from_confusion_matrix": Exemption("Pass a table as data, with a formula."),
    "AuditModel.plan": ("plan_audit", "audit_test"),
    "AuditModel.counts": NO_MODEL,
    "DilationModel.counts": NO_MODEL,
    "compare": "compare_tests",
    "Latex": "raw_latex",
    "OddsRatio": "odds_ratio_limits",
    "plot_power": "plot.rejection_rates",
    "Design": "design",
    "Design.from_accuracy": "design_from_accuracy",
    "Reference": Exemption(
        "A named vector or list, such as c(sensitivity = 0.9, specificity = 1)."
    ),
    "Reference.from_validation": "reference_validation",
    "Reference.polygon": "reference_polygon",
    "Reference.segment": "reference_polygon",
    "Reference.disk": "reference_disk",
    "DilstatWarning": Exemption("The condition class dilstat_warning."),
    "NotEstimableError": Exemption("The condition class dilstat_not_estimable."),
    **{f"Table.as_{to}": "format" for to in ("text", "latex", "html", "csv", "markdown")},
    "Table.as_word": Exemption(
        "A python-docx object is of no use in R. save_table() writes .docx."
    ),
    "Table.edit": "edit_table",
    "Table.save": "save_table",
    "Table.notes": "table_notes",
    "Table.title": Exemption("The first line of format()."),
    "DilationResults.sample": "$table",
    "DilationResults.origin": "$data.name",
    "DilationResults.method_title": "$method",
    "DilationResults.method_reason": Exemption("A note of summary()."),
    "DilationResults.dependence": IN_FRAME,
    "DilationResults.least_favourable": IN_FRAME,
    "ResultCollection.alpha": IN_FRAME,
    "ResultCollection.notes": Exemption("table_notes(summary(x))."),
    "DilationCollection.by": ARGUMENT,
    "PooledCollection.overall": Exemption("pool_studies(x, by = character())."),
    "PairResults.pvalue": IN_FRAME,
    "PairResults.verdict": IN_FRAME,
    "ReferenceGrid.key_names": IN_FRAME,
    "ReferenceGrid.select": Exemption("A sweep is a data frame, so subset() selects its rows."),
    "Verdict": Exemption("A verdict is a string."),
    "ConfidenceSet.alpha": "$conf.level",
    "DilatorConfidenceSet.alpha": "$conf.level",
    "MinimumTest.to_frame": "tidy",
    **{f"MinimumTest.{name}": "$limits" for name in ("required", "estimate", "limit")},
    **{
        f"PostTest.{name}": Exemption("The rows with that result.")
        for name in ("positive", "negative")
    },
    **dict.fromkeys(
        ["PostTest.positive_interval", "PostTest.negative_interval", "ScreenedPrevalence.conf_int"],
        Exemption("The columns conf.low and conf.high."),
    ),
    **dict.fromkeys(
        ["BestThreshold.bounds", "BestThreshold.interval", "BestThreshold.measure"],
        Exemption("The columns that start with the measure's name."),
    ),
    "AuditPlan.to_frame": "$cells",
    "AuditPlan.to_dict": "$cells",
    "AuditPlan.summary": Exemption("In R the plan is itself the table."),
    **{
        f"BestThreshold.{name}": Exemption("The columns that end in _lower and _upper.")
        for stem in ("sensitivity", "specificity", "youden")
        for name in (stem, f"{stem}_interval")
    },
}
# Classes whose attributes R does not need, because it passes their arguments or uses strings.
PASSED_AS_ARGUMENTS = {"OddsRatio", "Reference", "Design", "Latex", "Verdict"}

# The R arguments that may stand for an option, where none is called the same.
OPTIONS = {
    "alpha": ("level", "conf.level"),
    "conf_int": ("conf.int",),
    "measures": ("parm", "measure"),
    "rng": ("seed",),
    "color": ("col",),
    "ax": ("add",),
    "eval_env": Exemption("A formula has its own environment."),
    "frame": ("x",),
    "data": ("x",),
    "rates": ("x",),
    "design": ("designs",),
    **dict.fromkeys(["unverified_positive", "unverified_negative"], ("x",)),
    **dict.fromkeys(["index_positive", "index_negative"], ("x",)),
    **{f"AuditModel.from_counts({cell})": ("x",) for cell in ("tp", "fp", "fn", "tn")},
    **{
        f"{model}({name})": IN_FORMULA
        for model in ("PairedModel", "ROCModel", "AuditModel", "DilationModel.from_scores")
        for name in ("t", "r", "score", "by")
    },
    **{f"MulticlassModel({name})": IN_FORMULA for name in ("t", "r", "by")},
    **{
        f"{model}{constructor}({name})": Exemption("Python takes it only to reject it.")
        for model, names in [
            ("PairedModel", ["dependence"]),
            (
                "MulticlassModel",
                ["positive", "negative", "indeterminate", "case_control_prevalence"],
            ),
            ("ROCModel", ["dependence"]),
            ("AuditModel", ["dependence", "case_control_prevalence"]),
        ]
        for constructor in ("", ".from_formula")
        for name in names
    },
    **dict.fromkeys(["start", "end", "vertices", "centre"], ("sensitivity",)),
    "GroupDifference.to_frame(measures)": Exemption("tidy() takes measures."),
    "DifferentialResults.sweep(options)": ("sensitivity",),
    "Design(shares)": ("tp",),
    **{f"ResultCollection.breakdown({name})": ("measure",) for name in ("args", "options")},
    "DilationCollection.review_plot(ax)": Exemption("It fills the current figure."),
}


@cache
def get_r_functions():
    """The arguments of each exported function and registered method."""
    code = """
    definitions <- new.env()
    for (file in dir(commandArgs(TRUE), full.names = TRUE)) for (line in parse(file, encoding = "UTF-8")) {
      if (is.call(line) && identical(line[[1]], as.name("<-"))) eval(line, definitions)
    }
    for (name in ls(definitions)) if (is.function(definitions[[name]])) cat(name, names(formals(definitions[[name]])), "\\n")
    cat("latex_options", definitions$latex_options, "\\n")
    """  # noqa: E501
    lines = subprocess.check_output(["Rscript", "-e", code, PACKAGE / "R"], text=True).splitlines()
    functions = {name: set(arguments) for name, *arguments in map(str.split, lines)}
    for name in ("format.dilation_table", "save_table"):  # their dots take these
        functions[name] |= functions["latex_options"]
    namespace = (PACKAGE / "NAMESPACE").read_text().replace('"', "")
    methods = re.findall(r"^S3method\((?:\w+::)?(.+),(.+)\)", namespace, re.M)
    public = [*re.findall(r"^export\((.+)\)", namespace, re.M), *map(".".join, methods)]
    return {name: functions[name] for name in public if name in functions}


@cache
def get_r_objects():
    """For each class of result, its R classes and the names of its members."""
    s = (0.95, 0.9)
    one = DilationModel(datasets.Mei2020.load_pandas(), s).fit()
    review = datasets.Harrison2015.load_pandas().tables
    studies = DilationModel.from_studies(review, s, by="version").fit()
    rows = datasets.CASS.load_pandas().data.assign(half=lambda d: d.index % 2)
    paired = PairedModel.from_formula("history + exercise ~ r | half", rows, s).fit()
    score = ROCModel.from_formula("history ~ r", rows, s).fit()
    audit = AuditModel.from_counts(tp=50, fp=20, fn=20, tn=90, audited=[9] * 4, cases=[8, 4, 4, 1])
    pools, audited, dilators = studies.pool(), audit.fit(), one.dilator_set()
    examples = [
        *(one, one.identified_set, one.conf_set(), dilators, dilators.conf_set(), one.summary()),
        *(one.post_test(), one.sweep(), one.test_minimum(sensitivity=0.5), studies, pools),
        *(pools.overall, paired, paired[0], paired[0].difference(), score, score.best_threshold()),
        studies.difference(*list(studies)[:2]),
        dilstat.MulticlassModel.from_confusion_matrix([[9, 1], [2, 8]], {"error_rate": 0}).fit(),
        *(audited, audited.plan(10), one.screened_prevalence(0.5)),
        DilationModel.from_scores("half", "r", s, thresholds=[1], data=rows).fit(),
        DilationModel(rows, {0: s, 1: s}, t="history", s_by="half").fit(),
    ]
    objects = {}
    for example in examples:
        attributes = encode_object(example, complete=False)[2]
        containers = [attributes, *([attributes["details"][2]] if "details" in attributes else [])]
        members = {name for container in containers for name in container["names"][1]}
        objects[type(example).__name__] = attributes["class"][1], members
    # The base class, and another name for a class.
    return objects | {
        "Results": objects["ROCResults"],
        "GroupedResults": objects["ResultCollection"],
    }


def iter_public_names():
    """Each public name with what it stands for, and the class that it belongs to."""
    for module in (dilstat, simulation):
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) or (
                inspect.isclass(value) and name not in get_r_objects()
            ):
                yield name, value, None
            if not inspect.isclass(value):
                continue
            members = {field.name for field in fields(value)} if is_dataclass(value) else set()
            for owner in value.__mro__:
                members |= set(vars(owner)) if owner.__module__.startswith("dilstat") else set()
            for member in sorted(member for member in members if not member.startswith("_")):
                attribute = getattr(value, member, None)
                if name not in PASSED_AS_ARGUMENTS or inspect.ismethod(attribute):
                    yield f"{name}.{member}", attribute, name


def get_lookup_keys(name, owner):
    """A subclass's member goes by its base's entry too."""
    member = name.rpartition(".")[2]
    bases = getattr(dilstat, owner, object).__mro__ if owner else ()
    return [name, *(f"{base.__name__}.{member}" for base in bases), member]


def get_r_arguments(name, owner):
    """Those of the counterpart; None for a member or a reason; KeyError if there is neither."""
    member = name.rpartition(".")[2]
    fallback = NAMES[owner] if owner and owner.endswith("Model") else member
    target = next((NAMES[key] for key in get_lookup_keys(name, owner) if key in NAMES), fallback)
    if isinstance(target, Exemption):
        return None
    classes, members = get_r_objects().get(owner, ([], set()))
    if isinstance(target, tuple):
        return set().union(*(get_r_functions()[each] for each in target))
    for function in [*(f"{target}.{each}" for each in classes), target]:
        if function in get_r_functions():
            return get_r_functions()[function]
    if "data.frame" in classes and target == "as.data.frame":
        return set()
    stored = target.removeprefix("$")
    if R_MEMBERS.get(stored, stored.replace("is_", "is.")) in members:
        return None
    raise KeyError(name)


def find_missing_counterparts(names):
    for name, value, owner in names:
        try:
            arguments = get_r_arguments(name, owner)
        except KeyError:
            yield name
            continue
        if arguments is None or not callable(value):
            continue
        for option, parameter in get_parameters(value).items():
            keys = [*(f"{key}({option})" for key in get_lookup_keys(name, owner)), option]
            others = next((OPTIONS[key] for key in keys if key in OPTIONS), ())
            expected = {"..."} if parameter.kind is parameter.VAR_KEYWORD else {option}
            if name == "dilator_set" and parameter.kind is parameter.VAR_KEYWORD:
                continue  # it passes on the options of DilationModel, as the next test checks
            if option != "self" and not isinstance(others, Exemption):
                yield from [f"{name}({option})"] * (not arguments & {*expected, *others})


@pytest.fixture(autouse=True)
def skip_without_r():
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")


def test_every_public_name_and_option_is_in_r():
    assert list(find_missing_counterparts(iter_public_names())) == []


def test_dilator_set_takes_the_options_of_one_table():
    options = set(inspect.signature(DilationModel).parameters) - {"s", "s_by", "dependence", "by"}
    assert options - get_r_functions()["dilator_set"] == set()


def test_new_name_or_option_is_detected():
    def summary(self, digits, novel): ...

    new = [("DilationResults.novel", None, "DilationResults"), ("novel", summary, None)]
    new.append(("DilationResults.summary", summary, "DilationResults"))
    assert list(find_missing_counterparts(new)) == [
        "DilationResults.novel",
        "novel",
        "DilationResults.summary(novel)",
    ]


def test_r_has_every_data_set():
    assert set(datasets.__all__) == {path.stem for path in (PACKAGE / "data").iterdir()}
