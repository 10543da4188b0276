"""Products of matrices and vectors."""

import torch

from .._values import Unsupported, Value, finest
from .._writer import Writer
from .table import Call, lowers, scaled

# The dimensions of both factors and of the result.
FORMS = {
    "mm addmm _int_mm": ("mk", "kn", "mn"),
    "bmm baddbmm": ("bmk", "bkn", "bmn"),
    "addbmm": ("bmk", "bkn", "mn"),
    "mv addmv": ("mk", "k", "m"),
    "dot vdot": ("k", "k", ""),
}


@lowers(" ".join(FORMS))
def product(w: Writer, call: Call) -> Value:
    if call.dtype == torch.bool:
        raise Unsupported("it is a product of bools")
    *forms, kept = next(form for names, form in FORMS.items() if call.name in names.split())
    adds = "beta" in call.arguments
    factors = list(zip((call[int(adds)], call[1 + adds]), forms, strict=True))
    letters = list(dict.fromkeys(kept + "".join(forms)))
    loops = w.loops(
        finest(*(value.digits[form.index(letter)] for value, form in factors if letter in form))
        for letter in letters
    )
    w.count_work(loops)
    at = dict(zip(letters, loops.index, strict=True))
    term = " * ".join(value.read([at[c] for c in form], call.compute) for value, form in factors)
    outer = loops.only(range(len(kept)))
    text = loops.without(range(len(kept))).fold("sum", term)
    if adds:
        text = scaled(text, call["alpha"], call.compute)
        # With a beta of 0, even a NaN is ignored.
        if call["beta"] != 0:
            text += (
                f" + {scaled(call[0].read(outer.index, call.compute), call['beta'], call.compute)}"
            )
    return w.define(outer, call.dtype, text)
