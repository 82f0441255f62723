"""The paper's three applications."""

from dilstat import DilationModel, Reference, datasets

pcr = Reference(sensitivity=0.9, specificity=1.0)
records = Reference(sensitivity=0.9, specificity=0.9)

for dataset, data, reference in [
    (datasets.Ai2020, datasets.Ai2020.load_pandas(), pcr),
    (datasets.Mei2020, datasets.Mei2020.load_pandas(), pcr),
    (datasets.GermanCredit, datasets.GermanCredit.load_pandas(positive="bad"), records),
]:
    print(f"\n{dataset.TITLE}\n")
    print(DilationModel(data, s=reference).fit().summary())
