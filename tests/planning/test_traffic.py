from griffin_serve.planning.traffic import hbm_traffic

PROGRAM = """
%pick (a: bf16[1000,10], b: s32[2]) -> bf16[2,10] {
  ROOT %g = bf16[2,10]{1,0} gather(%a, %b), offset_dims={1}
}
%put (a: bf16[1000,10], b: bf16[2,10]) -> bf16[1000,10] {
  ROOT %s = bf16[1000,10]{1,0} scatter(%a, %b), to_apply=%x
}
ENTRY %main (table: bf16[1000,10], w: f32[100], rows: s32[2]) -> f32[100] {
  %table = bf16[1000,10]{1,0:T(8,128)(2,1)} parameter(0)
  %w = f32[100]{0} parameter(1)
  %rows = s32[2]{0:S(1)} parameter(2)
  %start = (f32[100]{0:S(1)}, f32[100]{0}, u32[]{:S(2)}) copy-start(%w)
  %near = f32[100]{0:S(1)} copy-done(%start)
  %picked = bf16[2,10]{1,0:S(1)} fusion(%table, %rows), kind=kCustom, calls=%pick
  %updated = bf16[1000,10]{1,0} fusion(%table, %picked), kind=kCustom, calls=%put
  %copied = bf16[1000,10]{0,1} copy(%updated)
  %kernel = f32[100]{0} custom-call(%near), backend_config={"bytes_accessed":"1400"}
  ROOT %sum = f32[100]{0} add(%near, %kernel)
}
"""


def test_each_kind_of_instruction_counts_what_it_moves():
    prefetch, gather, scatter, copy, kernel, add = 400, 40, 40, 40_000, 1000, 800
    assert hbm_traffic(PROGRAM) == prefetch + gather + scatter + copy + kernel + add
