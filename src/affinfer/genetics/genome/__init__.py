"""Work over many variants at once: scans, LD, kinship and heritability."""
