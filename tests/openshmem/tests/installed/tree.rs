//! The installed tree, through each way that a build finds it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;

use oxshmem_openshmem_tests::{Program, command, job, prefix, scratch, source, succeed};
use rstest::rstest;

/// Every function that the headers declare.
fn declared() -> BTreeSet<String> {
    let headers = ["shmem.h", "shmemx.h", "pshmem.h"];
    let text = headers
        .map(|name| fs::read_to_string(prefix().join("include").join(name)).unwrap())
        .concat();
    let heads =
        text.lines().filter_map(|line| line.strip_prefix("OXSHMEM_API ")?.split('(').next());
    heads.map(|head| head.rsplit([' ', '*']).next().unwrap().into()).collect()
}

#[rstest]
#[ignore = "needs an installed tree"]
fn every_declared_function_links(#[values("oshcc", "oshcc -static-liboxshmem")] wrapper: &str) {
    let names = declared();
    assert!(
        names.len() > 3000
            && names.contains("shmem_ctx_longdouble_g")
            && names.contains("pstart_pes")
    );
    let addresses: String = names.iter().map(|name| format!("(void (*)(void)){name},\n")).collect();
    let folder = scratch();
    let file = folder.path().join("all.c");
    let text = format!(
        "#include <pshmem.h>\n#include <shmemx.h>\nvoid (*volatile all[])(void) = {{\n{addresses}}};\n\
         int main(void) {{ return all[0] == 0; }}\n"
    );
    fs::write(&file, text).unwrap();
    succeed(&mut command(Program::build(wrapper, file).path()));
}

#[rstest]
#[case("liboxshmem.so", "--dynamic")]
#[case("liboxshmem.a", "--extern-only")]
#[ignore = "needs an installed tree"]
fn a_library_defines_no_other_names(#[case] library: &str, #[case] visible: &str) {
    let mut nm = command("nm");
    let listing =
        succeed(nm.args([visible, "--defined-only"]).arg(prefix().join("lib").join(library)));
    let declared = declared();
    let is_fortran = |name: &str| {
        name.ends_with('_') || name.starts_with("__wrap_") || name == name.to_uppercase()
    };
    let names = listing.lines().filter_map(|line| line.split(' ').nth(2));
    // rocSHMEM's headers call the entry points that start with the library's own name.
    let is_known =
        |name: &str| declared.contains(name) || is_fortran(name) || name.starts_with("oxshmem_");
    let others: Vec<_> = names.filter(|name| !is_known(name)).collect();
    assert!(listing.contains(" W shmem_long_p\n") && others.is_empty(), "{others:?}");
}

#[rstest]
#[case::wrappers(&["-DCMAKE_C_COMPILER=oshcc", "-DCMAKE_CXX_COMPILER=oshc++", "-DCMAKE_Fortran_COMPILER=oshfort"])]
#[case::package(&["-DUSE_PACKAGE=ON"])]
#[ignore = "needs an installed tree, CMake and gfortran"]
fn cmake_builds_all_three_languages(#[case] options: &[&str]) {
    let build = scratch();
    succeed(
        command("cmake").arg("-S").arg(source("cmake")).arg("-B").arg(build.path()).args(options),
    );
    succeed(command("cmake").arg("--build").arg(build.path()));
    for program in ["c", "cxx", "fortran"] {
        succeed(&mut job(2, build.path().join(program)));
    }
}

#[test]
#[ignore = "needs an installed tree and autoconf"]
fn autoconf_takes_the_wrapper() {
    let build = scratch();
    fs::copy(source("autoconf/configure.ac"), build.path().join("configure.ac")).unwrap();
    succeed(command("sh").args(["-c", "autoconf && ./configure CC=oshcc"]).current_dir(&build));
}

#[rstest]
#[case("pkg-config --cflags --libs oxshmem")]
#[case("oshcc --showme:compile; oshcc --showme:link")]
#[ignore = "needs an installed tree and pkg-config"]
fn printed_flags_build_a_program(#[case] query: &str) {
    let build = scratch();
    let mut shell = command("sh");
    shell
        .args(["-c", &format!("cc \"$0\" $({query})")])
        .arg(source("c/teams.c"))
        .current_dir(&build);
    succeed(shell.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig")));
    succeed(&mut job(2, build.path().join("a.out")));
}

#[test]
#[ignore = "needs an installed tree"]
fn the_tree_works_from_an_awkward_path() {
    let folder = scratch();
    let tree = folder.path().join("it's here, now");
    succeed(command("cp").arg("-a").arg(prefix()).arg(&tree));
    succeed(command(tree.join("bin/oshcc")).arg(source("c/teams.c")).current_dir(&folder));
    let program = folder.path().join("a.out");
    assert!(succeed(command("ldd").arg(&program)).contains("it's here, now/lib"));
    succeed(&mut job(2, program));
}

#[test]
#[ignore = "needs an installed tree"]
fn a_missing_compiler_is_named() {
    let output =
        command("oshfort").env("OXSHMEM_FC", "no-such-compiler").arg("-v").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success()
            && stderr.contains("no-such-compiler")
            && stderr.contains("OXSHMEM_FC")
    );
}

#[test]
#[ignore = "needs an installed tree, Python with its headers, and PyPI"]
fn shmem4py_builds_and_runs() {
    let environment = scratch();
    let python = environment.path().join("bin/python");
    succeed(command("python3").args(["-m", "venv"]).arg(environment.path()));
    succeed(
        command(&python)
            .args(["-m", "pip", "install", "--no-cache-dir", "shmem4py"])
            .env("CFLAGS", "-O0"),
    );
    let script = "from shmem4py import shmem
total, term = shmem.zeros(1, 'l'), shmem.full(1, shmem.my_pe() + 1, 'l')
shmem.sum_reduce(total, term, team=shmem.TEAM_WORLD.split_strided())
print(total[0], shmem.VENDOR_STRING.split()[0])";
    assert_eq!(succeed(job(3, python).args(["-c", script])), "6 oxshmem\n".repeat(3));
}

#[test]
#[ignore = "builds the library, and needs gfortran"]
fn the_tarball_works_for_any_user_in_an_empty_folder() {
    let folder = tempfile::tempdir().unwrap();
    let mut cargo = command(env!("CARGO"));
    let tarball = succeed(cargo.args(["xtask", "dist", "--output"]).arg(folder.path()));
    for file in ["c/teams.c", "c/check.h", "fortran/fixed.f"].map(source) {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    let mut shell = command("timeout");
    if folder.path().metadata().unwrap().uid() == 0 {
        const NOBODY: u32 = 65534;
        chown(&folder, Some(NOBODY), None).unwrap();
        shell.uid(NOBODY).gid(NOBODY);
    }
    let script = r#"tar --strip-components=1 -xf "$0"
        PATH=$PWD/bin:/usr/bin:/bin
        oshcc teams.c; oshrun -n 2 ./a.out
        oshfort fixed.f; oshrun -n 2 ./a.out
        oxshmem bench --sizes 8
        rocshmem_info"#;
    let report =
        succeed(shell.args(["120", "sh", "-ec", script, tarball.trim()]).current_dir(&folder));

    let header =
        fs::read_to_string(folder.path().join("include/rocshmem/rocshmem_config.h")).unwrap();
    let mut defines = header
        .lines()
        .filter_map(|line| line.split_once("#define ").or(line.split_once("#undef ")));
    let is_shown = |(_, rest): (_, &str)| {
        let (name, value) = rest.split_once(' ').unwrap_or((rest, ""));
        let has_value = value != "*/" && name != "ROCSHMEM_INSTALL_PREFIX";
        name.starts_with("OXSHMEM")
            || report
                .lines()
                .any(|line| line.contains(name) && (!has_value || line.ends_with(value)))
    };
    assert!(defines.clone().count() > 30);
    let head = command("git").args(["rev-parse", "HEAD"]).output().unwrap();
    let hash = String::from_utf8(head.stdout).unwrap();
    let hash = if head.status.success() { hash.trim() } else { "unknown" };
    assert!(header.contains(&format!("ROCSHMEM_GIT_HASH {hash:?}\n")), "{header}");
    let place = format!("{:?}", folder.path().canonicalize().unwrap());
    assert!(
        report.lines().any(|it| it.contains("_INSTALL_PREFIX") && it.ends_with(&place)),
        "{report}"
    );
    assert_eq!(defines.find(|&define| !is_shown(define)), None, "{report}");
}
