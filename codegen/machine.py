"""Compiles LLVM text to an object file or to assembly."""

import functools
from typing import Any

from fuse.codegen.builder import LINKED
from fuse.internals import free_pass_manager
from fuse.ir.target import Target

_X86_BASELINE = frozenset({"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})


@functools.cache
def feature_flags(target: Target) -> str:
    """Absent features are named too. LLVM would add them from the CPU's name, though a hypervisor may hide them."""
    import llvmlite.binding as llvm

    is_hosts = target.triple.partition("-")[0] == llvm.get_process_triple().partition("-")[0]
    # SSE4a's shuffles have no AVX encoding, and one of them among AVX instructions can cost hundreds of cycles.
    present = target.features - {"sse4a", "fma4", "xop"}
    absent = set(llvm.get_host_cpu_features() if is_hosts else ()) - present - _X86_BASELINE
    # The last word counts, and a feature brings those that it builds on.
    return ",".join([*(f"-{name}" for name in sorted(absent)), *(f"+{name}" for name in sorted(present))])


@functools.cache
def target_machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The code arrives optimised, so no IR passes run on ours. Level 0 aborts the process on AVX-512 masks.
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=feature_flags(target), opt=1, reloc="pic", codemodel="small"
    )


def _run_passes(module: Any, target: Target, only_inline: bool) -> None:
    import llvmlite.binding as llvm

    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # Unrolling would take the loop over lanes apart before the vectoriser sees it.
    options.loop_unrolling, options.loop_vectorization, options.slp_vectorization = False, True, False
    with llvm.create_pass_builder(target_machine(target), options) as builder:
        passes = llvm.create_new_module_pass_manager() if only_inline else builder.getModulePassManager()
        if only_inline:
            passes.add_always_inliner_pass()
        passes.run(module, builder)
        free_pass_manager(passes)


def _link(text: str, target: Target) -> Any:
    import llvmlite.binding as llvm

    # A context of its own, so that the module's types and constants are freed with it.
    context = llvm.create_context()
    module, *others = (_parse(part, context, target) for part in text.split(LINKED))
    for other in others:
        _run_passes(other, target, only_inline=False)
        names = [f.name for f in other.functions if not f.is_declaration and f.linkage == llvm.Linkage.external]
        module.link_in(other)
        for name in names:
            module.get_function(name).linkage = "internal"
    if others:
        _run_passes(module, target, only_inline=True)
    return module


def _parse(text: str, context: Any, target: Target) -> Any:
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(text, context)
    module.triple = target.triple
    module.data_layout = str(target_machine(target).target_data)
    module.verify()
    return module


def compile_object(text: str, target: Target) -> bytes:
    return bytes(target_machine(target).emit_object(_link(text, target)))


def compile_assembly(text: str, target: Target) -> str:
    return str(target_machine(target).emit_assembly(_link(text, target)))
