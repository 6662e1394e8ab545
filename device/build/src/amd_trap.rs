//! Keeps traps from crashing LLVM 22 on gfx11.
//!
//! There LLVM emulates a trap, and then leaves the pseudo-instructions of the function's later
//! blocks unexpanded. So traps move to a function that has no other block.

use crate::Target;

const TRAP: &str = "call void @llvm.trap(";
const APART: &str = "
define internal void @oxshmem_trap_apart() cold noinline noreturn nounwind {
  call void @llvm.trap()
  unreachable
}
";

pub(crate) fn is_emulated(target: Target) -> bool {
    target.name().starts_with("gfx11")
}

/// The AMD LLVM IR `module` with its traps in a function of their own, as gfx11 needs them.
pub fn with_traps_apart(module: &str) -> String {
    let definition = if module.contains(TRAP) { APART } else { "" };
    module.replace(TRAP, "call void @oxshmem_trap_apart(") + definition
}
