"""The tests of dilation, their decision rules, and the joint confidence sets.

A test is a `Procedure` that runs on a `Batch` of 2 x 2 tables; `registry` lists them (`lr`,
`exact`, `bcs`, `rsw`, `goodman`). `verdicts` turns their p-values into verdicts, and `fit` holds
one table's results.

The notation is that of docs/method.md. The index test is t, the reference r and the truth y. Cells
are in the order (tp, fp, fn, tn). The reference's accuracy is s = (s0, s1), its specificity and
sensitivity, with error rates e0 = 1 - s0 and e1 = 1 - s1.
"""
