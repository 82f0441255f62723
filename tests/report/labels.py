"""Labels with characters that need escaping in at least one output format."""

SPECIAL_LABELS = [
    "A&E_site 5%",
    "<script>",
    "=1+1",
    "[x]",
    'Zürich, "north"',
    "$a^b$ {c} #1 ~\\input{none}",
    "*bold* | `code` --",
    "(a) ≥ 5 µg, β",
    "+44",
    "@user",
    "-x",
    "1. first",
]
