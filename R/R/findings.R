#' The GRADE summary of findings
#'
#' The expected true and false results in a group of people, as GRADE's table gives them. Each count
#' is a bound or a confidence limit on the true sensitivity or specificity, times the people with or
#' without the condition. A difference between tests gives differences in those counts.
#'
#' @inheritParams compare_tests
#' @param x Any result or collection that has a sensitivity and a specificity.
#' @param prevalence One or more true prevalences where the test would be used.
#' @param per The number of people tested.
#' @param digits Decimals to show.
#' @return A [table][compare_tests].
#' @concept meta-analysis
#' @concept GRADE
#' @examplesIf dilstat_available()
#' result <- dilation_test(t ~ r, Mei2020, s = c(sensitivity = 0.9, specificity = 1))
#' summary_of_findings(result, prevalence = c(0.1, 0.3))
#' @export
summary_of_findings <- function(x, prevalence, per = 1000, digits = 0, index_name = NULL, reference_name = NULL) {
  call_method(
    check_result(x), "summary_of_findings", prevalence = unname(prevalence), per = unname(per), digits = digits,
    index_name = check_string(index_name, "index_name"), reference_name = check_string(reference_name, "reference_name")
  )
}
