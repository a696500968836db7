# Fit FOLDER/gwas.tsv by LDpred2-auto with the LD of FOLDER/panel, as its manual advises. Write the weights, and the seconds of the fit.
suppressMessages(library(bigsnpr))
arguments <- commandArgs(TRUE)
folder <- arguments[1]
set.seed(1)
panel <- snp_attach(snp_readBed(file.path(folder, "panel.bed"), tempfile()))
gwas <- read.delim(file.path(folder, "gwas.tsv"))
columns <- match(gwas$rsid, panel$map$marker.ID)
varies <- snp_MAF(panel$genotypes, ind.col = columns) > 0
gwas <- gwas[varies, ]
columns <- columns[varies]

start <- proc.time()
place <- panel$map$physical.pos[columns] + 2e8 * panel$map$chromosome[columns]
ld <- snp_cor(panel$genotypes, ind.col = columns, size = 1000, infos.pos = place, ncores = as.integer(arguments[2]))
effects <- data.frame(beta = gwas$beta, beta_se = gwas$standard_error, n_eff = gwas$n)
chains <- snp_ldpred2_auto(
  as_SFBM(ld, compact = TRUE), effects, h2_init = snp_ldsc2(ld, effects)[["h2"]], vec_p_init = seq_log(1e-4, 0.2, 30),
  allow_jump_sign = FALSE, shrink_corr = 0.95, ncores = as.integer(arguments[2])
)
spread <- sapply(chains, function(chain) diff(range(chain$corr_est)))
kept <- which(spread > 0.95 * quantile(spread, 0.95, na.rm = TRUE))
weights <- rowMeans(sapply(chains[kept], function(chain) chain$beta_est))
writeLines(format((proc.time() - start)[["elapsed"]]), file.path(folder, "seconds"))
write.table(data.frame(rsid = gwas$rsid, weight = weights), file.path(folder, "ldpred2.tsv"), row.names = FALSE, sep = "\t")
