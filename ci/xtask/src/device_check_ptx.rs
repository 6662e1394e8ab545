//! The scope of atomics and fences in PTX.

use anyhow::Result;

use crate::device_check::verdict;

/// What follows the fence of `arch::fence_within_pe`, on which no other PE relies.
const WITHIN_ONE_PE: &str = ".gpu; // within one PE";

/// Counts the atomics and fences, all of which must have `.sys` unless peers cannot reach the
/// memory. A volatile access cannot state a scope, so it never passes.
pub fn check_scopes(ptx: &str) -> Result<usize> {
    let (mut atomics, mut fences, mut narrow) = (0, 0, Vec::new());
    for (number, line) in ptx.lines().enumerate() {
        let code = line.split("//").next().unwrap_or_default();
        for opcode in code.split([';', '{', '}']).filter_map(opcode) {
            let Some((name, modifiers)) = opcode.split_once('.') else { continue };
            // `shared::cta` is a kind of `shared`.
            let has = |wanted: &[&str]| modifiers.split(['.', ':']).any(|m| wanted.contains(&m));
            let count = match name {
                // A proxy fence orders a thread's own accesses with its copy engine's.
                _ if has(&["shared", "local", "proxy"]) => continue,
                "fence" if line.ends_with(WITHIN_ONE_PE) => continue,
                "atom" | "red" => &mut atomics,
                "ld" | "st" if has(&["relaxed", "acquire", "release", "volatile"]) => &mut atomics,
                "fence" | "membar" => &mut fences,
                _ => continue,
            };
            if has(&["sys"]) {
                *count += 1;
            } else {
                narrow.push(format!("line {}: {}", number + 1, code.trim()));
            }
        }
    }
    verdict(atomics, fences, &narrow)
}

/// The first word after any label and predicate.
fn opcode(statement: &str) -> Option<&str> {
    statement.split_whitespace().find(|word| !word.ends_with(':') && !word.starts_with('@'))
}

#[cfg(test)]
mod tests {
    use super::check_scopes;

    const GOOD: &str = "
        { .reg .b64 a; cvta.to.global.u64 a, %rd1; atom.relaxed.sys.global.add.u64 %rd2, [a], 1; }
        ld.acquire.sys.b64 %rd1, [%rd2]; // atom.add.u64
        fence.acq_rel.sys;
        fence.acq_rel.gpu; // within one PE
        atom.shared::cta.add.u32 %r1, [%r2], 1;
        ld.volatile.shared.b32 %r1, [%r2];
        barrier.red.and.pred p, 0, p;
        ld.cg.v4.u32 {%r1, %r2, %r3, %r4}, [%rd1];
    ";

    #[test]
    fn system_scope_and_private_memory_pass() {
        assert_eq!(check_scopes(GOOD).unwrap(), 3);
    }

    #[test]
    fn each_narrow_instruction_is_shown() {
        for bad in [
            "atom.add.u64 %rd1, [%rd2], 1;",
            "@!%p1 red.relaxed.gpu.global.add.u64 [sys], 1;",
            "$L1: membar.gl;",
            "fence.acq_rel.gpu;",
            "fence.acq_rel.cta; // within one PE",
            "fence.sc.cta; // .sys",
            "{ .reg .b64 a; st.release.gpu.b64 [a], 1; }",
            "ld.relaxed.cluster.b32 %r1, [%rd1];",
            "ld.volatile.global.b32 %r1, [%rd1];",
        ] {
            let message = check_scopes(&format!("{GOOD}\n{bad}")).unwrap_err().to_string();
            assert!(message.starts_with("1 instructions") && message.contains(&bad[..9]), "{bad}");
        }
    }

    #[test]
    fn code_without_atomics_proves_nothing() {
        assert!(check_scopes("fence.sc.sys; ret;").unwrap_err().to_string().contains("no atomic"));
    }
}
