"""Frozen values from outside the package.

Tables are (tp, fp, fn, tn), and s is (specificity, sensitivity).
"""

# Bounds from a linear programme, and the paper's test at 5% from long simulations, as in
# make_values.py (critical values are good to 0.01; None is a p-value below 1e-6). The first five
# tables are those of Obradović and Ziegler (2024), section 4.
# table, s, sensitivity bounds, specificity bounds, statistic, critical value, p-value
# fmt: off
BCS_VALUES = [
    ((580, 308, 21, 105), (1, 0.9),
     (0.86855241, 0.96855241), (0.11039795, 0.30327343), 0.0, 1.11, 1.0),
    ((113, 25, 21, 120), (1, 0.9),
     (0.75895522, 0.85895522), (0.80785653, 0.92228864), 39.626834, 4.547, None),
    ((657, 97, 43, 203), (0.9, 0.9),
     (0.84266667, 0.976), (0.512, 0.912), 30.486984, 3.803, None),
    ((203, 43, 97, 657), (0.9, 0.9),
     (0.512, 0.912), (0.84266667, 0.976), 35.957785, 5.197, None),
    ((203, 43, 97, 657), (0.95, 0.95),
     (0.6008, 0.7808), (0.89046154, 0.95969231), 83.368832, 5.29, None),
    ((30, 20, 20, 30), (0.9, 0.9),
     (0.5, 0.7), (0.5, 0.7), 0.0, 0.877, 1.0),
    ((155, 95, 95, 155), (0.9, 0.9),
     (0.52, 0.72), (0.52, 0.72), 0.272617, 1.191, 0.259),
    ((35, 15, 15, 35), (0.9, 0.9),
     (0.6, 0.8), (0.6, 0.8), 1.440617, 1.619, 0.0638),
    ((14, 36, 36, 14), (0.9, 0.9),
     (0.18, 0.38), (0.18, 0.38), 2.115752, 1.772, 0.0325),
    ((580, 308, 21, 105), (1, 0.93),
     (0.89750416, 0.96750416), (0.16250512, 0.28550962), 3.038913, 2.663, 0.0365),
    ((301000, 199000, 199000, 301000), (0.9, 0.9),
     (0.502, 0.702), (0.502, 0.702), 5.409614, 1.921, 0.000708),
]
# fmt: on

# Counts from published accuracy studies. Several come from a review's extraction sheet.
PUBLISHED_TABLES = {
    "Pilarowski 2021 BinaxNOW overall": (15, 0, 11, 845),
    "Pollock 2021 BinaxNOW overall": (132, 5, 25, 1219),
    "Pollock 2021 BinaxNOW asymptomatic": (40, 4, 17, 913),
    "Allan-Blitz 2021 BinaxNOW unknown symptoms NP": (0, 0, 0, 3),
    "Siddiqui 2021 BinaxNOW Ct<25": (113, 0, 4, 0),
    "Surasi 2021 BinaxNOW racetrack": (55, 0, 72, 642),
    "Cattelan 2022 LumiraDx neurological symptoms": (1, 0, 0, 1),
    "Abusrewil 2021 AMP antigen": (6, 0, 1, 8),
    "Joseph 1995 Strongyloides serology vs stool": (38, 87, 2, 35),
    "Pulse oximetry later screen": (8, 3, 3, 21769),
    "Population antigen screen, verified subsample (J Clin Med 2021;10:3854)": (214, 7, 3, 657),
    "Pai 2004 TB pleuritis NAAT study 1": (11, 1, 14, 75),
    "Pai 2004 TB pleuritis NAAT study 3": (8, 0, 1, 16),
}
