# Writes this folder's files, whose values are all invented: Rscript write.R
library(haven)

i <- 1:45
stage <- i %% 3 + 1
cohort <- tibble::tibble(
  id = 1e10 + i,
  label = labelled(ifelse(i %% 9 == 0, tagged_na("a"), stage), c(CN = 1, MCI = 2, AD = 3)),
  sex = factor(ifelse(i %% 2 == 0, "female", "male")),
  age = 60L + (i * 7L) %% 23L,
  thickness = ifelse(i == 2, NA, (300 - 20 * stage + (i * 11) %% 37) / 100),
  mood = labelled_spss(ifelse(i == 3, 66, i %% 5 + 1), c(never = 1, always = 5), na_values = 66),
  seen = as.Date("2020-01-01") + i
)
attr(cohort$age, "label") <- "Age in years"
saveRDS(cohort, "cohort.rds")
sites <- data.frame(site = c("a", "b"))
save(sites, cohort, file = "cohort.rda", compress = "xz")

cohort$label <- as.character(as_factor(cohort$label))
cohort$label[is.na(cohort$label)] <- ""
cohort$sex <- as.character(cohort$sex)
cohort$mood <- ifelse(i == 3, tagged_na("B"), i %% 5 + 1)
write_sas(cohort, "cohort.sas7bdat")

kinds <- data.frame(
  grade = ordered(c("worse", "fine", NA), c("fine", "worse", "worst")),
  arm = factor(c("b", "a", "b")),
  carrier = c(TRUE, NA, FALSE),
  town = c("Umeå", iconv("Genève", "UTF-8", "latin1"), NA),
  count = c(1L, NA, 100000L),
  at = as.POSIXct(c("2020-06-01 00:30:00", NA, "2020-12-01 09:00:00"), "Europe/Paris"),
  score = labelled_spss(c(1.5, -7, 3), na_range = c(-9, -1)),
  row.names = c("P01", "P02", "P03")
)
kinds$z <- scale(c(1, 2, 3))
kinds$notes <- list(1, "a", NULL)
saveRDS(kinds, "kinds.rds")
saveRDS(c(a = 1, b = 2), "vector.rds")
