"""The ways to run a workload, each at its best case; an engine imports its library only when constructed."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = Callable[..., Any]


def outputs(result: Any) -> tuple[Any, ...]:
    """A workload's result as a tuple, however many values it has."""
    return result if isinstance(result, tuple) else (result,)


class Engine:
    """Eager NumPy, and the defaults for engines that take and return NumPy arrays."""

    modules: ClassVar[tuple[str, ...]] = ("numpy",)
    distributions: ClassVar[tuple[str, ...]] = ("numpy",)

    @classmethod
    def is_installed(cls) -> bool:
        try:
            return all(importlib.util.find_spec(module) for module in cls.modules)
        except ModuleNotFoundError:  # the parent of a dotted name
            return False

    def place(self, array: Array) -> Any:
        """Move an argument to where the engine wants it. Not timed."""
        return array

    def compile(self, function: Function, args: Sequence[Any]) -> Function:
        """A callable that returns only when its results are complete. Counts towards the first call."""
        return function

    def fetch(self, output: Any) -> Array:
        """One output as a NumPy array. Not timed."""
        return np.asarray(output)


class Fuse(Engine):
    modules = ("fuse",)
    distributions = ("fuse-jit", "llvmlite")

    def __init__(self) -> None:
        from fuse import jit

        self.jit = jit

    def compile(self, function: Function, args: Sequence[Any]) -> Function:
        return self.jit(function, strict=True)


class Baseline(Fuse):
    """Another version of fuse, from the checkout that `FUSE_BASELINE` names."""

    @classmethod
    def is_installed(cls) -> bool:
        return "FUSE_BASELINE" in os.environ

    def __init__(self) -> None:
        sys.path.insert(0, os.environ["FUSE_BASELINE"])
        super().__init__()
        assert sys.modules["fuse"].__path__[0].startswith(sys.path[0]), "FUSE_BASELINE names no checkout of fuse"


class Torch(Engine):
    modules = distributions = ("torch",)

    def __init__(self) -> None:
        import torch._inductor.compile_fx  # seconds of imports that would otherwise land in the first call

        self.torch = torch

    def compile(self, function: Function, args: Sequence[Any]) -> Function:
        return self.torch.compile(function, dynamic=False)


class Jax(Engine):
    modules: ClassVar[tuple[str, ...]] = ("jax",)
    distributions: ClassVar[tuple[str, ...]] = ("jax", "jaxlib")

    def __init__(self) -> None:
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)
        # Every call is waited for, so handing it to another thread could only add latency.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.jax = jax

    def place(self, array: Array) -> Any:
        return self.jax.device_put(array).block_until_ready()

    def compile(self, function: Function, args: Sequence[Any]) -> Function:
        jitted = _jax_jit(function)

        # `jax.block_until_ready` walks a tree, which costs as much as a small kernel.
        def call(*args: Any) -> Any:
            result = jitted(*args)
            for output in outputs(result):
                output.block_until_ready()
            return result

        return call


class Iree(Jax):
    """Compiles the StableHLO that JAX produces."""

    modules = ("jax", "iree.compiler", "iree.runtime")
    distributions = ("jax", "iree-base-compiler", "iree-base-runtime")
    flags = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-opt-level=O3",
        "--iree-input-demote-f64-to-f32=false",
        # The embedded loader has no float64 `sin` or `cos`; a system library finds them in libm.
        "--iree-llvmcpu-link-embedded=false",
    )

    def __init__(self) -> None:
        super().__init__()
        from iree import compiler, runtime

        if threads := os.environ.get("OMP_NUM_THREADS"):
            runtime.flags.parse_flags(f"--task_topology_max_group_count={threads}")
        self.compiler, self.runtime = compiler, runtime
        self.config = runtime.Config("local-task")

    def place(self, array: Array) -> Any:
        return self.runtime.asdevicearray(self.config.device, array)

    def compile(self, function: Function, args: Sequence[Any]) -> Function:
        types = [self.jax.ShapeDtypeStruct(arg.shape, arg.dtype) for arg in args]
        text = _jax_jit(function).lower(*types).as_text()
        binary = self.compiler.compile_str(text, input_type="stablehlo", extra_args=self.flags)
        module = self.runtime.VmModule.copy_buffer(self.config.vm_instance, binary)
        main: Function = self.runtime.load_vm_module(module, self.config).main
        return main

    def fetch(self, output: Any) -> Array:
        return np.array(output.to_host())


def _jax_jit(function: Function) -> Any:
    """`jax.jit` of the same source with `np` bound to `jax.numpy`."""
    import jax

    return jax.jit(getattr(_copy_of_module(function.__module__, jax.numpy), function.__name__))


@functools.cache
def _copy_of_module(name: str, numpy: Any) -> Any:
    """A second copy of a module with another `np`, which the functions that a workload calls see too."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module)["np"] = numpy
    return module


ENGINES: dict[str, type[Engine]] = {
    "numpy": Engine,
    "fuse": Fuse,
    "baseline": Baseline,
    "jax": Jax,
    "torch": Torch,
    "iree": Iree,
}
