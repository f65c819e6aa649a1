"""The processor that code is made for."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm


class Target(NamedTuple):
    """LLVM's names for a processor, and its vector `registers`, each of so many `floats`."""

    triple: str
    cpu: str
    features: str
    floats: int
    registers: int

    @classmethod
    def of(cls, triple: str, cpu: str, features: str) -> Target:
        """AVX-512, AVX and AVX2, or else the four floats that Arm and every x86-64 have."""
        has = features.split(",")
        floats = 16 if "+avx512f" in has else 8 if {"+avx", "+avx2"} & set(has) else 4
        return cls(triple, cpu, features, floats, 16 if triple.startswith("x86") and floats < 16 else 32)

    @property
    def has_pairs(self) -> bool:
        """Whether it multiplies pairs of bfloat16."""
        return "+avx512bf16" in self.features.split(",")

    def compile(self, module: Any) -> tuple[Any, Any]:
        """The module as LLVM's own, and the machine that makes code of it."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(self.triple).create_target_machine(self.cpu, self.features, opt=1, jit=True)
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        parsed = llvm.parse_assembly(str(module))
        parsed.verify()
        # The code is written as it should run, so the slow optimiser has nothing to do but put variables in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))
        return parsed, machine


@cache
def host() -> Target:
    """This machine's."""
    return Target.of(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
