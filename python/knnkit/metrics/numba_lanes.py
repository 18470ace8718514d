"""Runs a scalar function of two rows on many rows at once, one in each SIMD lane.

A sum along one row cannot be vectorised without changing its rounding. A loop over rows can, since
each lane then does just what the scalar function does. LLVM vectorises innermost loops only, so the
function's own loops, whose lengths are constants, are unrolled first. Numba offers no way to ask
for either, hence this work on its output. The caller checks the result, and does without it if
anything here fails.
"""

import graphlib
import itertools
import re
from typing import Any

import llvmlite.binding as llvm  # type: ignore[import-untyped]

LANES = 16
# Unrolled code beyond this length takes seconds to compile, and leaves the instruction cache.
_MOST_INSTRUCTIONS = 6000

# What every lane can do at once. Anything else would gain nothing, and make LLVM print a remark.
_LANEWISE = re.compile(
    r"(%\S+ = )?(f?(add|sub|mul|neg)|fdiv|[fi]cmp|and|x?or|shl|[al]shr|select|phi|freeze|br|ret"
    r"|load|store|getelementptr|bitcast|fpext|fptrunc|trunc|[sz]ext|[su]itofp|fpto[su]i"
    r"|(tail )?call [^@]*@llvm\.(f?abs|sqrt|floor|ceil|copysign|[su]?(min|max)(num|imum)?"
    r"|experimental\.noalias|assume))\b"
)
_FAST_MATH = re.compile(r" (fast|reassoc|contract|arcp|afn|nnan|ninf|nsz)(?= )")

# `dereferenceable` lets a lane that has raised, or has skipped a branch, go on loading.
_KERNEL = """
define i32 @{kernel}(ptr noalias dereferenceable({row_bytes}) align {itemsize} %query,
    ptr noalias dereferenceable({tile_bytes}) align {itemsize} %tile,
    ptr noalias dereferenceable({array_bytes}) align 8 %arrays,
    double %cutoff, ptr noalias %out) nofree nosync {{
start:
  %result = alloca double
  %exception = alloca ptr
  %statuses = alloca <{lanes} x i32>
  br label %loop
loop:
  %lane = phi i64 [0, %start], [%next, %loop]
  %row = getelementptr inbounds [{itemsize} x i8], ptr %tile, i64 %lane
  store double 0.0, ptr %result
  %status = call i32 @"{pair}"(ptr %result, ptr %exception,
      ptr %query, ptr %row, ptr %arrays, double %cutoff) alwaysinline
  %slot = getelementptr inbounds i32, ptr %statuses, i64 %lane
  store i32 %status, ptr %slot
  %distance = load double, ptr %result
  %place = getelementptr inbounds double, ptr %out, i64 %lane
  store double %distance, ptr %place
  %next = add nuw nsw i64 %lane, 1
  %done = icmp eq i64 %next, {lanes}
  br i1 %done, label %end, label %loop, !llvm.loop !1000000
end:
  %all = load <{lanes} x i32>, ptr %statuses
  %failed = call i32 @llvm.vector.reduce.or.v{lanes}i32(<{lanes} x i32> %all)
  ret i32 %failed
}}
declare i32 @llvm.vector.reduce.or.v{lanes}i32(<{lanes} x i32>)
!1000000 = distinct !{{!1000000, !1000001, !1000002}}
!1000001 = !{{!"llvm.loop.unroll.disable"}}
!1000002 = !{{!"llvm.loop.vectorize.width", i32 8}}
"""
_UNROLL = """
!1000000 = distinct !{!1000000, !1000001}
!1000001 = !{!"llvm.loop.unroll.full"}
"""
_serial_numbers = itertools.count()


def _assembly(pair: Any) -> str:
    """Return a dispatcher's code, with square roots in the form that LLVM can vectorise."""
    assembly: str = pair.inspect_llvm(pair.signatures[0])
    assembly = assembly.replace("call double @sqrt(", "call double @llvm.sqrt.f64(")
    return assembly.replace("call float @sqrtf(", "call float @llvm.sqrt.f32(")


def calls_out(pair: Any) -> bool:
    """Tell whether a dispatcher allocates or uses a library, which rules out `vectorise`."""
    (compiled,) = pair.overloads.values()
    function = llvm.parse_assembly(_assembly(pair)).get_function(compiled.fndesc.mangled_name)
    return bool(re.search(r"call [^@\n]*@(?!llvm\.)", str(function)))


def vectorise(pair: Any, dim: int, itemsize: int, array_bytes: int) -> tuple[int, object] | None:
    """Return the address of a kernel over a tile and what keeps it loaded, if `pair` allows one.

    `pair` is a dispatcher with one signature, ``(query, row, arrays, cutoff)``, whose row is a
    column of a ``(dim, LANES)`` tile.
    """
    from numba.core.compiler_lock import global_compiler_lock  # internal, so it may be gone

    (compiled,) = pair.overloads.values()
    name, kernel = compiled.fndesc.mangled_name, f"knnkit_lanes_{next(_serial_numbers)}"
    with global_compiler_lock:
        # Exact arithmetic is one meaning of fastmath, and the only one that all lanes must share.
        unrolled = _unroll(_FAST_MATH.sub("", _assembly(pair)))
        if not _is_lanewise(unrolled.get_function(name)):
            return None
        loop = _KERNEL.format(
            kernel=kernel,
            pair=name,
            lanes=LANES,
            itemsize=itemsize,
            row_bytes=dim * itemsize,
            tile_bytes=dim * itemsize * LANES,
            array_bytes=array_bytes,
        )
        module = llvm.parse_assembly(_mark_branches(str(unrolled), "") + loop)
        module.get_function(name).linkage = "internal"
        library = compiled.library.codegen.create_library(kernel)
        library.add_llvm_module(module)
        return library.get_pointer_to_function(kernel), library


def _mark_branches(assembly: str, metadata: str) -> str:
    """Replace each branch's metadata. A loop's options are on the branch that closes it."""
    return re.sub(r"(?m)^(  br [^!\n]*?)(, !.*)?$", rf"\1{metadata}", assembly)


def _unroll(assembly: str) -> Any:
    module = llvm.parse_assembly(_mark_branches(assembly, ", !llvm.loop !1000000") + _UNROLL)
    passes = llvm.create_new_module_pass_manager()
    passes.add_loop_unroll_pass()
    passes.add_simplify_cfg_pass()
    machine = llvm.Target.from_default_triple().create_target_machine()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def _is_lanewise(function: Any) -> bool:
    """Tell whether a function is short and has no loops, no vectors and no calls."""
    lines = [line.strip() for line in str(function).splitlines() if line.startswith("  ")]
    if len(lines) > _MOST_INSTRUCTIONS:
        return False
    if not all(_LANEWISE.match(line) and not re.search(r"<\d+ x ", line) for line in lines):
        return False
    successors = {}
    for block in function.blocks:
        *_, branch = block.instructions
        successors[block] = [x for x in branch.operands if x.value_kind.name == "basic_block"]
    try:
        graphlib.TopologicalSorter(successors).prepare()
    except graphlib.CycleError:
        return False
    return True
