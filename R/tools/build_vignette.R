# Usage, with dilstat installed: Rscript R/tools/build_vignette.R, from the repository's root.
# Installing from a directory builds no vignette, so the repository holds the built one and its index.
stopifnot(dilstat::dilstat_available())
dir.create("R/inst/doc", showWarnings = FALSE)
dir.create("R/build", showWarnings = FALSE)
files <- dir("R/vignettes", "\\.Rmd$", full.names = TRUE)
for (file in files) rmarkdown::render(file, output_dir = "R/inst/doc", quiet = TRUE)
titles <- vapply(files, function(file) rmarkdown::yaml_front_matter(file)$title, "", USE.NAMES = FALSE)
index <- data.frame(File = basename(files), Title = titles, PDF = sub("Rmd$", "html", basename(files)), R = "")
index$Depends <- index$Keywords <- rep(list(character()), length(files))
saveRDS(index, "R/build/vignette.rds")
