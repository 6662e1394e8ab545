//! Compiles a real kernel crate. Run with `--ignored` where rust-src and clang are installed.

use std::fs;
use std::path::Path;

use oxshmem_build::{Artifacts, Error, Kernels};

fn fixture() -> Kernels {
    Kernels::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixture"))
}

fn compile(kernels: &Kernels, target: &str) -> Result<Artifacts, Error> {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    kernels.compile(target.parse()?, scratch.parent().unwrap(), &scratch.join("oxshmem-build"))
}

#[test]
#[ignore = "needs rust-src"]
fn ptx_takes_structs_by_value_and_traps_on_panic() {
    let artifacts = compile(&fixture(), "sm_90").unwrap();
    let ptx = fs::read_to_string(artifacts.code).unwrap();
    for expected in [".version 8.4", ".target sm_90", ".align 8 .b8 by_value_param_1[32]", "trap;"]
    {
        assert!(ptx.contains(expected), "no `{expected}` in:\n{ptx}");
    }
    assert!(!ptx.contains(".func"), "panic code was kept:\n{ptx}");
    for input in ["fixture/src/lib.rs", "fixture/Cargo.toml"] {
        assert!(artifacts.inputs.iter().any(|path| path.ends_with(input)), "{input}");
    }
    assert!(!Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixture/Cargo.lock").exists());
}

#[test]
#[ignore = "needs rust-src and clang"]
fn amd_code_takes_structs_by_value() {
    let code = fs::read(compile(&fixture(), "gfx942").unwrap().code).unwrap();
    assert!(code.starts_with(b"\x7fELF"));
    assert!(String::from_utf8_lossy(&code).contains("by_value.kd"));
    // MessagePack metadata: a byte, the struct at offset 8, and four bytes at offset 40.
    // The other kernel has a byte and two pairs.
    for size in [b".kernarg_segment_size\x2c", b".kernarg_segment_size\x28"] {
        assert!(code.windows(size.len()).any(|bytes| bytes == size));
    }
}

#[test]
#[ignore = "needs rust-src and clang"]
fn a_kernel_that_may_panic_compiles_for_gfx11() {
    let code = fs::read(compile(&fixture(), "gfx1100").unwrap().code).unwrap();
    assert!(String::from_utf8_lossy(&code).contains("panics_early.kd"));
}

#[test]
#[ignore = "needs rust-src and clang"]
fn an_undefined_symbol_is_named() {
    for target in ["sm_90", "gfx942"] {
        let error = compile(&fixture().name("bad").feature("unresolved"), target).unwrap_err();
        assert!(error.to_string().contains("defined_nowhere"), "{error}");
    }
}

#[test]
fn a_missing_crate_is_named() {
    let error = compile(&Kernels::new("no/such/folder"), "sm_90").unwrap_err();
    assert!(error.to_string().contains("no/such/folder"), "{error}");
}
