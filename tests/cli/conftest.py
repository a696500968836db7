from types import SimpleNamespace

import pytest

from affinfer.cli import main


@pytest.fixture
def affinfer(capsys):
    """Run a command in this process, check its exit status, and return its `out` and `err`."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def plants(shared):
    folder = shared / "arabidopsis"
    return "--bfile", folder / "arabidopsis", "--pheno", folder / "arabidopsis.pheno.tsv"
