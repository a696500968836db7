"""Whatever is done to a file, its reader gives a result or an `InputError`."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pgenlib
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from affinfer.errors import InputError
from affinfer.genetics.formats.alleles import match_variants
from affinfer.genetics.formats.filters import filter_variants
from affinfer.genetics.formats.genetic_covariances import read_genetic_covariances
from affinfer.genetics.formats.genotypes import open_genotypes
from affinfer.genetics.formats.gwas import read_gwas
from affinfer.genetics.formats.phenotypes import read_covariates, read_labels, read_traits
from affinfer.genetics.formats.scores import read_score

FILES = {
    "c.bed": b"\x6c\x1b\x01\x38\x0b",
    "c.bim": b"1 rs1 0 5 A G\nX rs2 0 9 C G\n",
    "c.fam": b"f a 0 0 1 -9\nf b 0 0 2 -9\ng c 0 0 2 -9\n",
    "c.pvar": b"##x\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n1\t5\trs1\tG\tA\tR2=0.9\nX\t9\trs2\tG\tC\t.\n",
    "c.psam": b"#FID IID SEX\nf a 1\nf b 2\ng c NA\n",
    "c.vcf": b'##fileformat=VCFv4.2\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    b'##FORMAT=<ID=DS,Number=A,Type=Float,Description="">\n'
    b"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\n"
    b"1\t5\trs1\tG\tA\t.\t.\tR2=0.9\tGT:DS\t0/1:1.1\t1|1:2\n1\t9\t.\tG\tC,T\t.\t.\t.\tGT\t0/2\t1\n",
    "keep": b"f a\ng c\n",
    "extract": b"rs1\nrs2\n",
    "pheno": b"FID IID y site\nf a 1.5 x\nf b -9 y\ng c 3 x\n",
    "bare": b"f\ta\t1.5\nf\tb\t-9\ng\tc\t3\n",
    "gwas": b"CHR,BP,SNP,A1,A2,FRQ,OR,SE,P,N,TEST\n1,5,rs1,A,G,0.2,1.1,0.1,0.3,99,ADD\n"
    b"23,9,.,C,G,0.1,0.9,NA,1e-400,99,ADD\n",
    "score": b"#pgs_id=s\n#variants_number=2\nrsID\teffect_allele\teffect_weight\tis_dominant\thm_chr\thm_pos\n"
    b"rs1\tA\t0.5\tFalse\t1\t5\nrs2\tC\t1\tTrue\tX\t9\n",
    "covariances": b"score covariance se\ns 0.1 0.2\nt NA NA\n",
    "log": b"Total Observed scale gencov: 0.02 (0.01)\nSummary of Genetic Correlation Results\n"
    b"p1 p2 rg gcov_int_se\ny s.sumstats 0.5 0.1\n",
}
PIECES = [
    b"",
    b" ",
    b"\t",
    b"\n",
    b"\r",
    b",",
    b";",
    b'"',
    b"#",
    b"\0",
    b"\xff",
    b"\x1f\x8b",
    "é".encode(),
    b".",
    b"NA",
]
PIECES += [b"0", b"-1", b"inf", b"nan", b"1e999", b"9" * 30, b"IID", b"A,T", b"\n\n", b"line"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    with pgenlib.PgenWriter(bytes(folder / "c.pgen"), 3, 2, False) as writer:
        writer.append_biallelic_batch(np.array([[2, 1, 0], [0, 1, 2]], np.int8))
    return folder


def use(path: Path):
    prefix, name = path.with_name("c"), path.name
    if name.startswith("c."):
        source = {"vcf": path} if name == "c.vcf" else {"pfile" if name.startswith("c.p") else "bfile": prefix}
        genotypes = filter_variants(open_genotypes(**source))[0]
        match_variants(genotypes.variants, genotypes.variants)
        return genotypes.filled(), genotypes.samples.order()
    genotypes = open_genotypes(bfile=prefix, keep=path if name == "keep" else None)
    if name in ("keep", "extract"):
        return genotypes.extract(path.with_name("extract"))[0]
    if name in ("pheno", "bare"):
        samples = genotypes.samples
        return read_traits(path, samples), read_covariates(path, samples), read_labels(path, samples, "IID")
    if name in ("gwas", "score"):
        published = read_gwas(path, genotypes.variants) if name == "gwas" else read_score(path)
        return match_variants(published.variants, genotypes.variants)
    return read_genetic_covariances(path, [read_score(path.with_name("score"))])


@pytest.mark.parametrize("name", [*FILES, "c.pgen"])
@given(data=st.data())
def test_only_input_errors_come_out(folder, name, data):
    path = folder / name
    original = path.read_bytes()
    tokens = re.findall(rb"[\w.]+|.", original, flags=re.DOTALL)
    edits = st.tuples(st.integers(0, len(tokens) - 1), st.sampled_from([0, 1, 1, 1, 3, 999]), st.sampled_from(PIECES))
    for start, length, piece in data.draw(st.lists(edits, min_size=1, max_size=3)):
        tokens[start : start + length] = [piece]
    try:
        path.write_bytes(b"".join(tokens))
        with suppress(InputError):
            use(path)
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("name", FILES)
def test_the_undamaged_files_are_read(folder, name):
    assert use(folder / name)


def test_a_compressed_pvar_is_read(folder):
    for suffix in ("pgen", "psam"):
        (folder / f"z.{suffix}").write_bytes((folder / f"c.{suffix}").read_bytes())
    (folder / "z.pvar.zst").write_bytes(pa.compress(FILES["c.pvar"], "zstd", asbytes=True))
    variants = open_genotypes(pfile=folder / "z").variants
    assert (list(variants.id), list(variants.effect_allele), variants.quality[0]) == (["rs1", "rs2"], ["A", "C"], 0.9)
