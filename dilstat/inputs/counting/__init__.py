"""Count encoded columns into 2 x 2 tables, or into joint tables of several tests."""
