from pytest import approx, mark

from profagent._probe.schema import Items
from sampled import FORWARD_PASS, library
from synthetic import GpuTrace, logged, savings


def computing(operator="aten::addmm", rows=128, **facts):
    def step(trace):
        trace.work(8000, operator)
        trace.work(2000, "aten::gelu")

    log, facts = {"items": [Items(1, rows, 0, 0, rows * 4096)]}, {"cpu_has_bf16": False} | facts
    return savings(logged(GpuTrace().steps(step), log=log, stacks={FORWARD_PASS: 1}, **facts)).get("emulated_precision")


@mark.parametrize(
    ("facts", "saved"), [({"dtype": "bfloat16"}, 0.6), ({"autocast": "bfloat16"}, 0.6), ({"dtype": "float16"}, 0.7)]
)
def test_16_bits_are_slow_without_their_instructions(facts, saved):
    assert computing(**facts) == approx(saved, abs=0.02)


@mark.parametrize("but", [{"cpu_has_bf16": True}, {"cpu_has_bf16": None}, {"rows": 1}, {"dtype": "float32"}])
def test_not_on_other_cpus_nor_for_single_rows(but):
    assert computing(**{"dtype": "bfloat16"} | but) is None


def test_medium_precision_slows_only_fused_attention():
    fused = "aten::_scaled_dot_product_flash_attention_for_cpu"
    assert computing(fused, bf16_products=True) == approx(0.7, abs=0.02)
    assert computing(fused) is None and computing(bf16_products=True) is None


def test_without_a_window_it_takes_a_sign_of_attention_and_has_no_price():
    attention = library("net/layers.py", "Attention.forward") + FORWARD_PASS
    facts = {"cpu_has_bf16": False, "bf16_products": True}
    assert savings(logged(stacks={attention: 10}, **facts)) == {"emulated_precision": None}
    assert savings(logged(stacks={FORWARD_PASS: 10}, **facts)) == {}
