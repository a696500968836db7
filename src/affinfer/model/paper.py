"""Several fits side by side, as a paper prints them. maketables lays the table out, through its plug-in interface."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from affinfer.errors import InputError, import_extra
from affinfer.family import FAMILIES
from affinfer.files import PathLike, write_file
from affinfer.inference.intervals import Inference
from affinfer.model.fitted import Fitted
from affinfer.model.prediction import r_squared

SUFFIXES = (".tex", ".docx")
_LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
_LATEX |= {"|": "textbar"}
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Tabulated(Fitted):
    """What `maketables.ETable` asks of a fit, so that it can stand beside other packages' models."""

    __maketables_default_stat_keys__ = property(
        lambda fit: ["N", "r2" if FAMILIES[fit.family].linear else "pseudo_r2", "se_type"]
    )
    __maketables_depvar__ = property(lambda fit: fit.outcome)
    __maketables_fixef_string__ = property(
        lambda fit: "+".join(each.name.replace("+", " plus ") for each in fit.layout.design.groupings) or None
    )

    __maketables_coef_table__ = property(lambda fit: fit._coef_table.copy())

    @cached_property
    def r_squared(self) -> float:
        """The share of the outcome's variance that is explained, fixed effects included; or of a family's deviance."""
        return r_squared(self)

    @cached_property
    def _every_interval(self) -> Inference:
        return self.intervals(np.arange(len(self.terms)), self.terms, 0.95, "two-sided")

    @cached_property
    def _coef_table(self) -> Any:
        """maketables asks for it a dozen times."""
        names = {"estimate": "b", "std_error": "se", "statistic": "t", "p_value": "p"}
        names |= {"conf_low": "ci95l", "conf_high": "ci95u"}
        table = self._every_interval.to_pandas().set_index("term").rename_axis("Coefficient")
        return table[list(names)].rename(columns=names)

    def __maketables_stat__(self, key: str) -> Any:
        if key == ("r2" if FAMILIES[self.family].linear else "pseudo_r2"):
            return self.r_squared
        clusters = self.variance.n_units if self.variance.clustered and not self.options.serial else None
        kind = re.split(r",| \(", self.variance.name)[0] + ", clustered" * (clusters is not None)
        return {"N": self.n_obs, "n_clusters": clusters, "se_type": kind.replace("auto", "robust")}.get(key)


def table(
    fits: Tabulated | Sequence[Tabulated] | Mapping[str, Tabulated], path: PathLike | None = None, **options: Any
) -> Any:
    """Set fits side by side, and return the `maketables.ETable`. It needs the `papers` extra.

    Parameters
    ----------
    fits : list of Fit, or a dict whose keys head the columns
    path : optional
        A file to write: LaTeX if it ends in .tex, and Word if in .docx. All names and labels are plain text in it.
    **options
        Those of `maketables.ETable`, such as `labels`, `keep`, `caption` and `coef_fmt`.
    """
    suffix = None if path is None else check_suffix(path)
    maketables = import_extra("maketables", "papers", "A table for a paper")
    listed = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, Sequence) else [fits])
    if not listed or not all(isinstance(fit, Tabulated) for fit in listed):
        raise InputError("Give results of af.fit, as a list or as a dict whose keys head the columns.")
    errors = np.concatenate([fit._every_interval.std_error for fit in listed])
    # The smallest standard error keeps two digits.
    digits = int(np.clip(1 - np.floor(np.log10(errors.min(initial=1, where=errors > 0))), 3, 8))
    digits = options.pop("digits", digits)
    defaults: dict[str, Any] = {"coef_fmt": f"b:.{digits}f* \n (se:.{digits}f)"}
    defaults |= {"model_heads": list(map(str, fits))} if isinstance(fits, Mapping) else {}
    made = maketables.ETable(listed, **defaults | options)
    if path is None:
        return made
    written = maketables.ETable(listed, **defaults | options)
    _reword(written, _escaped if suffix == ".tex" else _printable)
    if suffix == ".tex":
        write_file(path, str(written.make("tex")))
    else:
        written.make("docx").save(content := io.BytesIO())
        write_file(path, content.getvalue())
    return made


def check_suffix(path: PathLike) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"A table's file must end in .tex for LaTeX or .docx for Word, not {Path(path).name!r}.")
    return suffix


def _reword(made: Any, change: Callable[[object], str]) -> None:
    made.df = made.df.rename(index=change, columns=change)
    made.notes, made.caption = change(made.notes), made.caption and change(made.caption)


def _printable(text: object) -> str:
    """Neither Word nor LaTeX can hold a control character."""
    return _UNPRINTABLE.sub(" ", str(text))


def _escaped(text: object) -> str:
    """maketables passes names through as LaTeX, in which a name such as gdp_pc or 5% would break the table."""

    def command(match: re.Match[str]) -> str:
        return f"\\{_LATEX[match[0]]}{{}}" if match[0] in _LATEX else "\\" + match[0]

    return re.sub(r"^(?=[\[*])", "{}", re.sub(r"[\\~^<>|&%$#_{}]", command, _printable(text)))
