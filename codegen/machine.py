"""Compiles LLVM text to an object file or to assembly."""

import functools
from typing import Any

from fuse.ir.target import Target


@functools.cache
def target_machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    # The code arrives optimised, so no IR passes run. Level 0 aborts the process on AVX-512 masks.
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=features, opt=1, reloc="pic", codemodel="small"
    )


def _parse(text: str, target: Target) -> Any:
    import llvmlite.binding as llvm

    # A context of its own, so that the module's types and constants are freed with it.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(target_machine(target).target_data)
    module.verify()
    return module


def compile_object(text: str, target: Target) -> bytes:
    return bytes(target_machine(target).emit_object(_parse(text, target)))


def compile_assembly(text: str, target: Target) -> str:
    return str(target_machine(target).emit_assembly(_parse(text, target)))
