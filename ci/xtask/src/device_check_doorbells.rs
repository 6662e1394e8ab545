//! A NIC acts on a doorbell at once, so all that it announces must be visible to the system first.

use std::collections::HashSet;

use anyhow::{Result, ensure};

enum Step<'a> {
    Doorbell,
    Fence,
    /// Any other store, or a call.
    Store,
    Function,
    Label(&'a str),
    /// The labels that it may go to, and whether it may go on to the next line.
    Jump(Vec<&'a str>, bool),
    Other,
}

/// Counts the doorbells. On every path to one, a fence must come after the last store.
fn count<'a>(code: &'a str, comment: &str, step_of: impl Fn(&'a str) -> Step<'a>) -> Result<usize> {
    let lines = code.lines().map(|line| line.split(comment).next().unwrap_or_default().trim());
    let steps: Vec<_> = lines.map(|line| (line, step_of(line))).collect();
    // The labels that some path comes to without a fence, each with the number of its function.
    let mut open = HashSet::new();
    loop {
        let (known, mut doorbells, mut function, mut is_fenced) = (open.len(), 0, 0, false);
        for (number, (line, step)) in (1..).zip(&steps) {
            match step {
                Step::Doorbell => {
                    ensure!(is_fenced, "line {number}: no system fence comes before `{line}`");
                    (doorbells, is_fenced) = (doorbells + 1, false);
                }
                Step::Fence => is_fenced = true,
                Step::Store => is_fenced = false,
                Step::Function => (function, is_fenced) = (function + 1, false),
                Step::Label(label) => is_fenced &= !open.contains(&(function, *label)),
                Step::Jump(labels, goes_on) => {
                    open.extend(
                        labels.iter().filter(|_| !is_fenced).map(|label| (function, *label)),
                    );
                    is_fenced |= !goes_on;
                }
                Step::Other => {}
            }
        }
        if open.len() == known {
            return Ok(doorbells);
        }
    }
}

/// Counts and checks the stores to a device in PTX.
pub fn in_ptx(ptx: &str) -> Result<usize> {
    count(ptx, "//", |line| {
        let has = |start: &str| line.split_whitespace().any(|word| word.starts_with(start));
        let labels =
            || line.split([' ', '\t', ',', ';']).filter(|word| word.starts_with("$L")).collect();
        match line {
            "fence.acq_rel.sys;" | "fence.sc.sys;" => Step::Fence,
            _ if has("st.mmio") => Step::Doorbell,
            _ if ["st.", "atom.", "red.", "call"].into_iter().any(has) => Step::Store,
            _ if has(".func") || has(".entry") => Step::Function,
            _ if line.ends_with(':') => Step::Label(line.trim_end_matches(':')),
            // The lines of a jump table have only labels.
            _ => Step::Jump(labels(), !line.starts_with("bra") && line != "ret;"),
        }
    })
}

/// The same in the LLVM IR of AMD code.
pub fn in_ir(ir: &str) -> Result<usize> {
    count(ir, ";", |line| {
        let has = |wanted: &str| line.split_whitespace().any(|word| word == wanted);
        let labels =
            || line.split("label %").skip(1).filter_map(|rest| rest.split([',', ' ']).next());
        match line.split(',').next().unwrap_or_default() {
            "fence release" | "fence acq_rel" | "fence seq_cst" => Step::Fence,
            _ if line.starts_with("store atomic volatile ") => Step::Doorbell,
            _ if has("call") && line.contains("@llvm.") && !line.contains("@llvm.mem") => {
                Step::Other
            }
            _ if ["store", "atomicrmw", "cmpxchg", "call"].into_iter().any(has) => Step::Store,
            _ if has("define") => Step::Function,
            _ if line.ends_with(':') => Step::Label(line.trim_end_matches(':')),
            _ => Step::Jump(
                labels().collect(),
                !["br", "ret", "]", "unreachable"].into_iter().any(has),
            ),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doorbell_in_ptx_needs_its_fence() {
        let ring = |before: &str| {
            in_ptx(&format!("{before}\n{{ st.mmio.relaxed.sys.global.u64 [%at], 1; }}"))
        };
        assert_eq!(ring("fence.acq_rel.sys;\nbra $L1;\n$L2:\nret;\n$L1:").unwrap(), 1);
        assert_eq!(ring("fence.acq_rel.sys;\n// inline asm\nor.b64 %rd1, %rd2, 1;").unwrap(), 1);
        for bad in [
            "",
            "fence.acq_rel.gpu;",
            "@%p1 fence.acq_rel.sys;",
            "@%p1 bra $L1;\nfence.acq_rel.sys;\n$L1:",
            "fence.acq_rel.sys;\n$L1:\n@%p1 bra $L2;\nst.u32 [%rd1], 1;\nbra $L1;\n$L2:",
            "fence.acq_rel.sys;\nst.v4.b32 [%rd1], {%r1, %r2, %r3, %r4};",
            "fence.acq_rel.sys;\nst.mmio.relaxed.sys.global.u32 [%rd1], 1;",
        ] {
            assert!(ring(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_doorbell_in_ir_needs_its_fence() {
        let ring = |before: &str| {
            in_ir(&format!("{before}\nstore atomic volatile i64 1, ptr %p monotonic"))
        };
        assert_eq!(ring("fence release, !noalias !1\n%a = or i64 %b, 1").unwrap(), 1);
        for bad in [
            "fence acquire",
            "fence syncscope(\"agent\") release",
            "br i1 %c, label %3, label %12\n3:\nfence release\nbr label %12\n12: ; preds = %3",
            "fence release\nstore <4 x i32> %v, ptr %q",
        ] {
            assert!(ring(bad).is_err(), "{bad}");
        }
    }
}
