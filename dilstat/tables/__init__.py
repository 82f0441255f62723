"""The count table, and the views of it that are fitted: 2 x 2, joint and audited."""
