"""Limits on the size of inputs. Each is far above realistic use."""

MAX_LABELS = 1_000  # distinct values of an index or reference test
MAX_CLASSES = 100_000  # distinct labels in a column of a multiclass model
MAX_TABLES = 100_000  # classifiers or thresholds times groups, or studies
MAX_THRESHOLDS = 10_000
MAX_JOINT_TESTS = 500  # tests compared pairwise on the same rows
MAX_ENGINE_THRESHOLDS = 500  # each is a term of the query, and DuckDB nests at most 1,000
MAX_TOTALS = 20_000_000  # aggregated records that a query engine may return


def check_limit(size: int, limit: int, noun: str, remedy: str) -> None:
    """Raise if `size`, the number of `noun`, exceeds `limit`."""
    if size > limit:
        raise ValueError(f"There are {size:,} {noun}; the limit is {limit:,}. {remedy}")


def check_table_count(size: int) -> None:
    check_limit(size, MAX_TABLES, "tables to fit", "Use fewer groups, or fit them in parts.")


def check_test_count(size: int) -> None:
    check_limit(size, MAX_JOINT_TESTS, "tests to compare", "Compare a shortlist.")
