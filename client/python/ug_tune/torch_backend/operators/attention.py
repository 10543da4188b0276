"""Fused attention and its gradient, for all of PyTorch's CPU and CUDA forms."""

import torch

from .._integers import Integer, at_most, divide, exact_quotient
from .._values import Index, Mask, Unsupported, Value, cast, computed_in, constant, finest, text_of
from .._writer import Loops, Writer
from .table import Call, lowers, read

FORMS = [
    f"_scaled_dot_product_{form}"
    for form in (
        "flash_attention_for_cpu",
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
    )
]

# Of one head, in a gradient: 1 MiB. More are recomputed, so that memory is linear in the length.
MOST_STORED_SCORES = 512 * 512


class Attention:
    """Its loops are the batch, the heads, the queries, the keys, and two kinds of features."""

    def __init__(self, w: Writer, call: Call) -> None:
        self.w, self.call = w, call
        self.query, self.key, self.value = q, k, v = call["query"], call["key"], call["value"]
        self.bias: Value | None = call.get("attn_mask", call.get("attn_bias"))
        self.dtype = computed_in(q.dtype)
        if call.fixed("dropout_p") or call.get("return_debug_mask"):
            raise Unsupported("it draws random numbers")
        self.group: Integer = exact_quotient(q.shape[1], k.shape[1]) or 0
        if q.rank != 4 or self.group == 0 or k.shape[:3] != v.shape[:3] or q.shape[0] != k.shape[0]:
            raise Unsupported("its operands are broadcast")
        is_cuda_flash = "flash" in call.name and "cpu" not in call.name
        if call["is_causal"] and is_cuda_flash and q.shape[2] != k.shape[2]:
            raise Unsupported("its causal mask starts at the last query")
        heads = finest(k.digits[1], q.digits[1]) if self.group == 1 else (k.shape[1], self.group)
        digits = q.digits[0], heads, q.digits[2], (k.shape[2],), q.digits[3], v.digits[3]
        self.loops = w.loops(digits)
        self.at = dict(zip("bhijde", self.loops.index, strict=True))
        self.at["g"] = divide(self.at["h"], self.group)[0]
        w.count_work(self.over("bhijd"))
        self.scale = f"rsqrt({read(q.shape[3], [], self.dtype)})"
        if call["scale"] is not None:
            self.scale = read(call["scale"], [], self.dtype)

    def over(self, letters: str) -> Loops:
        return self.loops.only(map("bhijde".index, letters))

    def index(self, letters: str) -> Index:
        return [self.at[letter] for letter in letters]

    def read(self, value: Value, letters: str) -> str:
        return value.read(self.index(letters), self.dtype)

    def define(self, letters: str, text: str) -> str:
        return self.read(self.w.define(self.over(letters), self.dtype, text), letters)

    def narrowed(self, text: str) -> str:
        """Rounded as FlashAttention does, which lets a product use tensor cores."""
        return cast(cast(text, self.dtype, self.query.dtype), self.query.dtype, self.dtype)

    def dot(self, letter: str, left: str, right: str, recomputes: bool = False) -> str:
        loops = self.over(letter)
        text = loops.fold("sum", f"{left} * {right}")
        return f"recompute({text})" if recomputes and loops.names else text

    def scores(self, recomputes: bool = False) -> tuple[str, list[str]]:
        """Their text, and the tests that they count."""
        factors = self.read(self.query, "bhid"), self.read(self.key, "bgjd")
        text = f"{self.dot('d', *factors, recomputes)} * {self.scale}"
        tests = [f"{self.at['j']} <= {self.at['i']}"] if self.call["is_causal"] else []
        if self.bias is not None:
            bias = self.bias.term(self.index("bhij"))
            if isinstance(bias, Mask):
                tests.append(bias.test)
            elif self.bias.dtype == torch.bool:
                tests.append(text_of(bias, torch.bool, torch.bool))
            else:
                text += f" + {text_of(bias, self.bias.dtype, self.dtype)}"
        return text, tests


def _masked(tests: list[str], text: str, otherwise: str) -> str:
    for test in tests:
        text = f"select({test}, {text}, {otherwise})"
    return text


@lowers(" ".join(FORMS))
def attention(w: Writer, call: Call) -> list[Value | None]:
    a = Attention(w, call)
    text, tests = a.scores()
    keys = a.over("j")
    score = a.define("bhij", _masked(tests, text, "-inf"))
    peak = a.define("bhi", keys.fold("max", score))
    term = a.define("bhij", f"exp({score} - {peak})")
    terms = a.define("bhi", keys.fold("sum", term))
    mean = f"{keys.fold('sum', f'{a.narrowed(term)} * ' + a.read(a.value, 'bgje'))} / {terms}"
    # A query that may see no key gives zeros.
    seen = [] if a.bias is None else [f"{peak} != -inf"]
    result = w.define(a.over("bhie"), call.dtype, _masked(seen, mean, "0"))
    logs = w.define(a.over("bhi"), a.dtype, _masked(seen, f"{peak} + log({terms})", "0"))
    # Some forms pad the logarithms, and what follows them serves only dropout.
    results: list[Value | None] = [result]
    for layout in call.results[1:]:
        results.append(layout and constant(0, layout.dtype, layout.shape))
    if (layout := call.results[1]) is not None and 0 not in layout.shape:
        digits = *logs.digits[:2], *((n,) for n in layout.shape[2:])
        results[1] = Value(a.dtype, digits, lambda index: logs.at(index[:3]))
    return results


def _gradients_of_scores(a: Attention) -> tuple[str, str]:
    """The weights, and the gradient of the scores."""
    recomputes = not at_most(a.over("ij").count, MOST_STORED_SCORES)
    text, tests = a.scores(recomputes)
    logs: Value = a.call["logsumexp"]
    log = logs.read([*a.index("bhi"), *[0] * (logs.rank - 3)], a.dtype)
    upstream = a.read(a.call[0], "bhie")
    weight = a.define("bhij", _masked(tests, f"exp({text} - {log})", "0"))
    mean = a.define("bhi", a.dot("e", upstream, a.read(a.call["out"], "bhie")))
    of_weight = a.dot("e", upstream, a.read(a.value, "bgje"), recomputes)
    text = f"{weight} * ({of_weight} - {mean}) * {a.scale}"
    return weight, a.define("bhij", _masked(tests, text, "0"))


@lowers(" ".join(f"{form}_backward" for form in FORMS))
def attention_backward(w: Writer, call: Call) -> list[Value | None]:
    if len(call.results) > 3 and call.results[3] is not None:
        raise Unsupported("its bias needs a gradient")
    a = Attention(w, call)

    def gradient(outer: Loops, inner: Loops, left: str, right: str) -> Value:
        return w.define(outer, call.dtype, inner.fold("sum", f"{a.narrowed(left)} * {right}"))

    weight, of_score = _gradients_of_scores(a)
    of_query = gradient(a.over("bhid"), a.over("j"), of_score, a.read(a.key, "bgjd"))
    if not at_most(a.over("ij").count, MOST_STORED_SCORES):
        # The readers that go by columns get scores of their own.
        a = Attention(w, call)
        weight, of_score = _gradients_of_scores(a)
    # The queries of a group of heads all add to the gradient of its keys and values.
    heads, queries = a.over("h"), a.over("i")
    if a.group != 1:
        (groups, members), (group, member) = heads.digits[0], heads.axes[0]
        heads = Loops(((groups,),), ((group,),))
        queries = Loops(((members,),), ((member,),)) + queries
    outer = a.over("b") + heads
    of_key = gradient(outer + a.over("jd"), queries, of_score, a.read(a.query, "bhid"))
    of_value = gradient(outer + a.over("je"), queries, weight, a.read(call[0], "bhie"))
    return [of_query, of_key, of_value, *[None] * (len(call.results) - 3)]
