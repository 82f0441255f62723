"""Build and read the R package's objects in the R that rpy2 embeds."""

import os
from typing import Any

from dilstat.messages.language import set_r_language
from dilstat.r.objects import encode_object
from dilstat.r.recipes import run_recipe
from dilstat.r.serialization import serialize_node
from dilstat.results.storage.codec import VERSION, from_json


def to_r(result: object) -> Any:
    """The R object that the R package returns for the same result.

    Parameters
    ----------
    result : any fitted result or collection
        Or what a method of one returns: a set, a summary, a comparison or post-test probabilities.
        R cannot compute more from those: pass the result too.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> from dilstat.r import to_r
    >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    >>> list(to_r(result).rclass)
    ['dilation_test', 'htest']
    """
    with set_r_language():  # notes name R's functions
        node = encode_object(result)
    robjects = _import_robjects()
    with robjects.default_converter.context() as converter:  # whichever the caller has set
        data = robjects.rinterface.ByteSexpVector.from_memoryview(memoryview(serialize_node(node)))
        return converter.rpy2py(robjects.rinterface.baseenv["unserialize"](data))


def from_r(result: object) -> Any:
    """The Python object for a result, collection, set or table that the R package made.

    Examples
    --------
    >>> from dilstat import DilationModel, datasets
    >>> from dilstat.r import from_r, to_r
    >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    >>> from_r(to_r(result)).pvalue == result.pvalue
    True
    """
    rinterface, members = _import_robjects().rinterface, {}
    if isinstance(result, rinterface.ListSexpVector):
        container = rinterface.baseenv["attr"](result, "details") or result
        names = rinterface.baseenv["names"](container) or ()
        members = {name: rinterface.baseenv[".subset2"](container, name) for name in names}
    if not members.get("recipe"):
        raise TypeError(
            "from_r() takes a result made by dilation_test() or to_r(), as an rpy2 object; "
            f"got {type(result).__name__}, which holds none."
        )
    if (version := members["format.version"][0]) > VERSION:
        raise ValueError(
            f"The result has format version {version}, and this dilstat reads up to "
            f"{VERSION}. Update dilstat."
        )
    return run_recipe(from_json(members["recipe"][0]))


def save_rds(result: object, path: str | os.PathLike[str]) -> None:
    """Write a result to an .rds file, which R opens with ``readRDS`` and no Python.

    Examples
    --------
    >>> import tempfile
    >>> from dilstat import DilationModel, datasets
    >>> from dilstat.r import read_rds, save_rds
    >>> result = DilationModel(datasets.Ai2020.load_pandas(), s=(1, 0.9)).fit()
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_rds(result, f"{directory}/ct.rds")
    ...     read_rds(f"{directory}/ct.rds").verdict
    'dilation not rejected'
    """
    _import_robjects().rinterface.baseenv["saveRDS"](to_r(result), os.fspath(path))


def read_rds(path: str | os.PathLike[str]) -> Any:
    """The result in an .rds file written by R's ``saveRDS`` or by `save_rds`.

    Examples
    --------
    >>> from dilstat.r import read_rds
    >>> read_rds("ct.rds").summary()  # doctest: +SKIP
    """
    return from_r(_import_robjects().rinterface.baseenv["readRDS"](os.fspath(path)))


def _import_robjects() -> Any:
    """Return the module ``rpy2.robjects``, which starts R."""
    try:
        from rpy2 import robjects
    except Exception as error:  # without a matching R, rpy2 raises other errors than ImportError
        raise ImportError(
            f"This needs R and rpy2, which could not be imported ({error}). "
            "Install R 4.5 or later, then dilstat's extra 'r'."
        ) from error
    return robjects
