//! Which backend and which NIC a job gets, and what it is told of the others.

use oxshmem::backends::{examine, survey};
use oxshmem::settings::Backend;
use oxshmem::{Settings, World};

use crate::machine::{MAKES, Machine, assert_has, built, job, settings, unforced};

fn routes(nodes: &[usize], settings: &Settings) -> Vec<(Backend, String)> {
    let route = |world: World| Ok((world.backend().unwrap(), world.route_description()));
    job(nodes, settings, route).unwrap()
}

fn nics(nodes: &[usize], variables: &[(&str, &str)]) -> Vec<String> {
    let device = |(_, route): (_, String)| route.split(':').next().unwrap().to_owned();
    routes(nodes, &settings(variables)).into_iter().map(device).collect()
}

#[test]
fn the_order_is_ipc_gda_ro_unless_one_is_forced() {
    Machine::with(&["ionic_0"]).run(|_| {
        assert_eq!(routes(&[0, 0], &unforced())[0].0, Backend::Ipc);
        let gda = "ionic_0:1 (ionic, 400 Gb/s, distance SYS)";
        assert_eq!(routes(&[0, 1], &unforced())[1], (Backend::Gda, gda.into()));
        assert_eq!(
            survey(&unforced())[1..],
            [(Backend::Gda, Ok(gda.into())), (Backend::Ro, Err("gda comes first".into()))]
        );
        let forced = settings(&[("ROCSHMEM_BACKEND", "RO")]);
        assert_eq!(routes(&[0, 1], &forced)[0], (Backend::Ro, "ofi".into()));
        assert_eq!(survey(&forced)[1], (Backend::Gda, Err("ROCSHMEM_BACKEND is ro".into())));
    });
}

#[test]
fn without_a_nic_gda_is_passed_over_quietly_or_refused_if_forced() {
    let stderr = Machine::with(&[]).run(|_| {
        assert_eq!(routes(&[0, 1], &unforced())[0].0, Backend::Ro);
        let refusal = job(&[0, 1], &settings(&[]), |_| Ok(())).unwrap_err().to_string();
        assert_has(
            &refusal,
            &["spans 2 nodes and ROCSHMEM_BACKEND is gda, but there is no InfiniBand"],
        );
    });
    assert_eq!(stderr.unwrap_or_default(), "");
}

#[test]
fn only_the_makes_that_are_built_are_used() {
    Machine::with(&MAKES).run(|_| {
        for (nic, feature) in MAKES.into_iter().zip(["gda-mlx5", "gda-bnxt", "gda-ionic"]) {
            let is_on = oxshmem::features::TABLE.iter().any(|it| it.name == feature && it.is_on);
            let outcome = job(&[0, 1], &settings(&[("ROCSHMEM_USE_IB_HCA", nic)]), World::finalize);
            assert_eq!(outcome.is_ok(), is_on, "{nic}: {outcome:?}");
            _ = outcome.inspect_err(|why| assert_has(&why.to_string(), &[feature]));
        }
    });
}

#[test]
fn the_pes_of_a_node_spread_over_the_nics_that_the_settings_allow() {
    Machine::with(&["bnxt_re0", "bnxt_re1", "bnxt_re2", "ionic_0"]).run(|_| {
        let bnxt = [("ROCSHMEM_GDA_PROVIDER", "BNXT")];
        assert_eq!(nics(&[0, 0, 0, 1], &bnxt), ["bnxt_re0", "bnxt_re1", "bnxt_re2", "bnxt_re0"]);
        let list = [("ROCSHMEM_HCA_LIST", "^bnxt_re0, ionic_0")];
        assert_eq!(nics(&[0, 0, 1], &list), ["bnxt_re1", "bnxt_re2", "bnxt_re1"]);
        assert_eq!(nics(&[0, 1], &[("ROCSHMEM_USE_IB_HCA", "bnxt_re2")]), ["bnxt_re2"; 2]);
        assert_eq!(nics(&[0, 1], &[("ROCSHMEM_GDA_PROVIDER", "pensando")]), ["ionic_0"; 2]);

        let mixed = settings(&[("ROCSHMEM_HCA_LIST", "bnxt_re0,ionic_0")]);
        let refusal = job(&[0, 0, 1], &mixed, |_| Ok(())).unwrap_err().to_string();
        assert_has(&refusal, &["bnxt_re0:1 (192.0.2.", "ionic_0:1 (192.0.2.", "different makes"]);
    });
}

#[test]
fn each_port_that_is_passed_over_has_its_reason() {
    let machine = Machine::with(&["bnxt_re0", "bnxt_re1", "ionic_0", "mlx5_0", "rxe0"])
        .set("bnxt_re0", "fw_ver", "233.2.99.0")
        .set("bnxt_re1", "lacks_atomics", "")
        .set("mlx5_0", "lacks_atomics", "");
    // A library of that name without the direct verbs, as rdma-core's own is.
    let library = machine.root().join("libionic.so");
    std::fs::remove_file(&library).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let other = maps.split_whitespace().find(|word| word.contains("libibverbs.so")).unwrap();
    std::os::unix::fs::symlink(other, library).unwrap();
    machine.run(|_| {
        assert_has(
            &examine(Backend::Gda, &unforced()).unwrap_err(),
            &[
                "bnxt_re0:1: its firmware 233.2.99.0 is older than 233.2.104.0",
                "bnxt_re1:1: it has no PCIe atomics",
                "ionic_0:1: libionic.so lacks ionic_dv_get_ctx; one that has it comes with AMD's",
                "mlx5_0:1: it has no atomics",
                "rxe0:1: it is not an mlx5, bnxt or ionic NIC",
            ],
        );
        assert_eq!(
            nics(&[0, 1], &[("ROCSHMEM_GDA_OVERRIDE_NIC_FIRMWARE_CHECK", "1")]),
            ["bnxt_re0"; 2]
        );
    });
}

#[test]
#[ignore = "needs oxshmem-cli built with the features of this package"]
fn the_doctor_proves_each_make_and_says_what_is_missing() {
    let doctor = |machine: &Machine| {
        let output =
            machine.command(&built("oxshmem")).args(["doctor", "--only", "gda"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for nic in crate::machine::MAKES {
        let passed = format!("gda host passed {nic}:1");
        assert_has(
            &doctor(&Machine::with(&[nic])),
            &["ACTIVE, firmware 233.2.104.0", &passed, "1 passed, 0 failed"],
        );
    }
    let machine = Machine::with(&["bnxt_re0"]);
    std::fs::remove_file(machine.root().join("libbnxt_re.so")).unwrap();
    assert_has(
        &doctor(&machine),
        &["cannot load libbnxt_re.so, which comes with Broadcom's", "0 passed, 0 failed"],
    );
}
