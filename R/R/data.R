#' Published comparisons of a test with an imperfect reference
#'
#' * `Ai2020`: chest CT against RT-PCR for COVID-19, in 1,014 patients.
#' * `Mei2020`: an AI model of chest CT, symptoms, exposure history and laboratory tests against
#'   RT-PCR, in 279 patients. The counts are reconstructed from the
#'   study, and give the statistic in Obradović and Ziegler (2024).
#' * `GermanCredit`: a neural network's rating against the label of 1,000 loans; 1 is a good risk.
#' * `BinaxNOW`: an antigen test against RT-PCR, in three samples.
#' * `Cecil1996`: SPECT against coronary angiography, which only 471 of the 2,688 patients had, so that it shows
#'   verification bias.
#' * `Mbita`: serology against stool microscopy for schistosomiasis, in children of 30 villages.
#' * `Harrison2015`: the IQCODE questionnaire against a diagnosis of dementia, in a review's 13 studies.
#'
#' @format All but `BinaxNOW` and `Harrison2015` have a row for each observation, with the index test `t` and the
#'   reference `r` as 0, 1 or `NA`, and in `Mbita` the `village`.
#'   `BinaxNOW` has a row for each `study`, with the counts `tp`, `fp`,
#'   `fn` and `tn`. So has `Harrison2015`, with the questionnaire's `version`, `items` and `cutoff`,
#'   and the criteria of the `reference`.
#' @source Obradović and Ziegler (2024), Binary Classifiers as Dilations, Tables 7 and 9, after Ai
#'   et al. (2020), *Radiology* 296, E32-E40, and Abakarim et al. (2018); Mei et al. (2020),
#'   *Nature Medicine* 26, 1224-1228; Obradović (2024), *Journal of Econometrics* 244, 105842;
#'   Cecil et al. (1996), The importance of work-up (verification) bias correction in assessing the
#'   accuracy of SPECT thallium-201 testing for the diagnosis of coronary artery disease, *Journal of
#'   Clinical Epidemiology* 49, 735-742; counts by village from <https://github.com/ben-arnold/mbita-schisto> (CC0);
#'   Harrison et al. (2015), *Cochrane Database of Systematic Reviews*, CD010772, at second hand from
#'   Cerullo et al. (2023), *BMC Medical Research Methodology* 23, 127.
#' @examples
#' table(Ai2020)
#' @name datasets
"Ai2020"

#' @rdname datasets
#' @format NULL
"Mei2020"

#' @rdname datasets
#' @format NULL
"GermanCredit"

#' @rdname datasets
#' @format NULL
"BinaxNOW"

#' @rdname datasets
#' @format NULL
"Cecil1996"

#' @rdname datasets
#' @format NULL
"Mbita"

#' @rdname datasets
#' @format NULL
"Harrison2015"

#' Several tests or scores on the same rows
#'
#' * `CASS`: a `history` of chest pain and an `exercise` stress test against angiography, `r`, in 871
#'   patients of the Coronary Artery Surgery Study.
#' * `Carcinoma`: whether each of seven pathologists, `A` to `G`, found carcinoma in 118 slides. No
#'   reading is known to be right.
#' * `MbitaScores`: two antibody levels, `sea` and `sm25`, as the lower edges of their classes,
#'   against stool microscopy, `r`, for the children of [Mbita], with their `village` and its `arm`.
#'
#' @format A row for each observation. Results are 0, 1 or `NA`.
#' @source Weiner et al. (1979), at second hand from the package testCompareR; Agresti (2002), at
#'   second hand from the package poLCA; counts by class from
#'   <https://github.com/ben-arnold/mbita-schisto> (CC0).
#' @examples
#' ftable(CASS)
#' @name paired_datasets
"CASS"

#' @rdname paired_datasets
#' @format NULL
"Carcinoma"

#' @rdname paired_datasets
#' @format NULL
"MbitaScores"

#' The COMPAS risk score against re-arrest
#'
#' 6,172 defendants who were screened within 30 days of arrest. See [difference()] for a fairness analysis.
#'
#' @format A row for each defendant, with `race`, `sex`, the `decile_score` from 1 to 10, and
#'   `two_year_recid`, which is 1 after another arrest within two years.
#' @source ProPublica (2016). Counted from compas-scores-two-years.csv, at
#'   <https://github.com/propublica/compas-analysis>. The source states no licence; only aggregate
#'   counts are included.
#' @concept fairness
#' @examples
#' with(Compas, table(race, two_year_recid))
"Compas"
