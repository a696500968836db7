import gzip
import lzma
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from affinfer.errors import InputError
from affinfer.genetics.formats.alleles import match_variants
from affinfer.genetics.formats.gwas import read_gwas
from affinfer.genetics.formats.variants import Variants

TARGET = Variants.of(
    id=["rs1", "rs2", "rs3"],
    chromosome=["1", "X", "MT"],
    position=[100, 2000, 30],
    effect_allele=["A", "C", "T"],
    other_allele=["G", "A", "C"],
)
# In each, rs1 has z = 2 for A, rs2 has z = 3 for A, rs3 has failed, and rs9 is not in the target.
FORMATS = {
    "GWAS-SSF": """chromosome base_pair_location effect_allele other_allele beta standard_error p_value n
        23 2000 A C 0.3 0.1 0.0027 500
        25 30 T C #NA #NA #NA 500
        2 100 A G 1 1 0.3 500
        1 100 A G 0.2 0.1 #NA 500""",
    "PLINK 2": """#CHROM POS ID REF ALT A1 TEST OBS_CT OR LOG(OR)_SE P
        1 100 rs1 G A A ADD 500 1.221402758 0.1 0.0455
        1 100 rs1 G A A sex 500 9 0.1 1e-9
        X 2000 rs2 A C A ADD 500 1.349858808 0.1 0.0027
        MT 30 rs3 C T T ADD 500 NA NA NA""",
    "REGENIE": """CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE LOG10P EXTRA
        1 100 1:100 A G 0.3 500 ADD -0.2 0.1 1.342 NA
        23 2000 rs2 C A 0.3 500 ADD 0.3 NA 2.568669 NA
        26 30 rs3 C T 0.3 500 ADD NA NA NA TEST_FAIL""",
    "GCTA": """SNP A1 A2 freq b se p N
        rs9 A G 0.1 1 1 0.3 500
        rs3 T C . . . . NA
        rs2 t g 0.1 0.3 0.1 0.0027 500
        rs1 A G NA 0.2 0.1 0.0455 500
        rs1 A G NA 0.2 0.1 0.0455 500""",
    "LDSC": """SNP A1 A2 Z N
        rs1 G A -2 500.0
        rs2 A C 3 500.0
        rs3 T C NA NA""",
    "daner": """SNP A1 A2 FRQ_A_200 FRQ_U_300 INFO OR P
        rs1 A G 0.2 0.2 0.9 1.2 0.04550026
        rs2 C A 0.2 0.2 0.9 0.7 0.002699796
        rs3 T C 0.2 0.2 0.1 1.1 0.5""",
    "SAIGE": """CHR POS MarkerID Allele1 Allele2 AF_Allele2 BETA SE N_case N_ctrl
        1 100 rs1 G A 0.3 0.2 0.1 200 300
        X 2000 rs2 C A 0.3 0.3 0.1 200 300
        MT 30 rs3 C T 0.3 NA NA 200 300""",
}


def joined(table, separator, ending="\n"):
    return "".join(separator.join(line.split()) + ending for line in table.splitlines())


SAVINGS = {
    "tabs": lambda table: joined(table, "\t"),
    "spaces, gzipped": lambda table: gzip.compress(joined(table, " ").encode()),
    "aligned": lambda table: table.replace(" ", "  "),
    "quoted": lambda table: ('"' + joined(table, '","', '"\r\n"'))[:-1],
    "spreadsheet": lambda table: "\ufeffMy study;;\r\n\r\n" + re.sub(r"(?<=\d)\.", ",", joined(table, ";", "\r\n")),
    "UTF-16, xz": lambda table: lzma.compress(joined(table, "\t", "\r\n").encode("utf-16")),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_one_answer(saved, name, saving):
    gwas = read_gwas(saved(SAVINGS[saving](FORMATS[name])), TARGET)
    match = match_variants(gwas.variants, TARGET)
    assert list(match.target) == [0, 1]
    assert_allclose(gwas.z[match.source] * match.sign, [2, -3], rtol=1e-6)
    assert list(gwas.n) == [500, 500]
    assert (gwas.format, gwas.n_rows) == (name, FORMATS[name].count("\n"))
    assert gwas.odds_ratios == (name in ("PLINK 2", "daner"))
    assert "Left out 1 row" in gwas.notes[0]


def test_real_files(shared):
    target = Variants.of(id=["rs11250701", "rs7085086", "rs13483499", "2"])
    raw, munged, plink, regenie = (
        read_gwas(shared / "formats" / name, target)
        for name in (
            "ldsc_input_daner.txt",
            "ldsc.sumstats",
            "plink2_with_covariate_rows.glm.linear",
            "regenie.regenie",
        )
    )
    assert_allclose([raw.z, raw.n], [munged.z, munged.n], rtol=1e-7)
    assert (plink.z[0], list(plink.variants.other_allele)) == (pytest.approx(-0.612843, rel=1e-5), ["G"])
    assert_allclose(regenie.z**2, [0.29872], rtol=1e-4)
    assert (regenie.variants.effect_allele[0], regenie.variants.frequency[0]) == ("1", 0.218623)


def test_a_p_value_too_small_for_a_float(saved):
    gwas = read_gwas(saved("SNP A1 A2 BETA P\nrs1 A G -1 2e-400\n"), TARGET)
    assert_allclose(special.log_ndtr(gwas.z) / np.log(10), -400)


@pytest.mark.parametrize(
    ("row", "n"),
    [("1.0;100.0;0.2;0.1;500.000", 500), ("1;100;0,2;0,1;12.000", 12_000), ("1;100;0.2;0.1;12,000", 12_000)],
)
def test_whole_numbers_as_programs_and_spreadsheets_write_them(saved, row, n):
    gwas = read_gwas(saved(f"A1;A2;CHR;BP;B;SE;N\nA;G;{row}\nT;C;MT;30;NA;NA;NA\n"), TARGET)
    assert (list(match_variants(gwas.variants, TARGET).target), list(gwas.z), list(gwas.n)) == ([0], [2], [n])


@pytest.mark.parametrize(
    "row", ["x;X;2000", "x;X;2.000", '"x";"X";"2000,0"', "x;X;2e+03", "x;X; 2 000", "rs2,rs7;;", '"a;b";X;2000']
)
def test_a_wanted_row_deep_in_a_file_is_found_however_it_is_written(saved, row):
    rows = "SNP;CHR;BP;A1;A2;Z\n" + "".join(f"x{j};2;{j};A;G;0,5\n" for j in range(3000, 6000))
    gwas = read_gwas(saved(f"{rows}{row};C;A;4,5\n"), TARGET)
    assert (list(gwas.z), gwas.n_rows) == ([4.5], 3001)


def test_sites_and_alleles_inside_ids(saved):
    rows = "variant beta se\n" + "".join(f"2:{j}:A:G 1 1\n" for j in range(3000, 6000)) + "chrX_2000_C_A 3 1\n"
    gwas = read_gwas(saved(rows), TARGET, {"effect_allele": "variant"})
    match = match_variants(gwas.variants, TARGET)
    assert (list(match.target), list(gwas.z * match.sign)) == ([1], [-3])


def test_a_gwas_vcf_whose_records_have_different_fields(saved):
    head = "##SAMPLE=<ID=s,TotalControls=800.0,TotalCases=200.0>\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT s\n"
    rows = "1 100 rs1 G A . PASS . ES:SE:LP:AF 0.2:0.1\nX 2000 . A C . PASS . SS:ES:SE:AF 900:-0.3:0.1:0.25\n"
    gwas = read_gwas(saved(joined(head + rows, "\t")), TARGET)
    found = [gwas.z, gwas.n, gwas.effective_n, gwas.variants.frequency]
    assert_allclose(found, [[2, -3], [1000, 900], [640, 640], [np.nan, 0.25]])


def test_line_numbers_and_rows_survive_many_batches(saved):
    rows = "SNP A1 A2 Z\n" + "".join(f"x{j} A G 1\n" for j in range(300_000))
    gwas = read_gwas(saved(rows + "rs2 C A 4\n"), TARGET)
    assert (list(gwas.z), gwas.n_rows) == ([4], 300_001)
    with pytest.raises(InputError, match="Line 300,002 has 'four' as its z"):
        read_gwas(saved(rows + "rs2 C A four\n"), TARGET)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("SNP REF ALT Z\nrs1 G A 1\n", "no column for the effect allele"),
        ("SNP A1 A2 P\nrs1 A G 0.1\n", "no column for a signed test"),
        ("CHR A1 A2 Z\n1 A G 1\n", "no column for the variant"),
        ("SNP A1 A2 Z Z\nrs1 A G 1 2\n", "two columns called Z"),
        ("SNP A1 A2 Z\n", "no rows"),
        ("SNP A1 A2 Z\nrs7 A G 1\n", "shares no variant .* It has rs7"),
        ("SNP A1 A2 Z N\nrs1 A G 1 9\nrs2 A C 1", "Line 3 has 4 fields"),
        ("SNP A1 A2 BETA P\nrs1 A G 1 7.3\n", "minus_log10_p=NAME"),
        ("SNP A1 A2 OR P\nrs1 A G -0.1 0.3\n", "holds log odds"),
        ("SNP A1 A2 trait Z\nrs1 A G hdl 1\nrs1 A G ldl 1\n", "several traits: hdl, ldl"),
        ("SNP A1 A2 TEST Z\nrs1 A G DOM 1\n", "no additive tests"),
        (gzip.compress(b"SNP A1 A2 Z\n" + b"rs1 A G 1\n" * 9999, mtime=0)[:-9], "cut short"),
        (b"PK\x03\x04....", "not a zip file"),
    ],
)
def test_refusals_name_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_gwas(saved(content), TARGET)
