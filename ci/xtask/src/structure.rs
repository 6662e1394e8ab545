//! Tests that the workspace is as `features.toml` and `docs/architecture.md` say.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::features::Table;
use crate::project::{cargo, output, root};

fn packages() -> Vec<Value> {
    let text = output(cargo().args(["metadata", "--format-version=1", "--no-deps"])).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["packages"].as_array().unwrap().clone()
}

fn texts(list: &Value) -> BTreeSet<&str> {
    list.as_array().unwrap().iter().map(|entry| entry.as_str().unwrap()).collect()
}

#[test]
fn the_manifests_have_the_tables_features() {
    let (table, packages) = (Table::read().unwrap(), packages());
    for package in ["oxshmem", "oxshmem-cli", "oxshmem-bindings"] {
        let features = &packages.iter().find(|it| it["name"] == package).unwrap()["features"];
        let names = features.as_object().unwrap().keys().map(String::as_str);
        let names: BTreeSet<_> = names.filter(|&name| name != "default").collect();
        assert_eq!(names, table.names().collect(), "{package}");
        assert_eq!(texts(&features["default"]), table.defaults().collect(), "{package}");
        for &name in &names {
            let listed = texts(&features[name]);
            let needs = listed.intersection(&names).copied();
            if package == "oxshmem" {
                assert_eq!(needs.collect::<BTreeSet<_>>(), table.needs(name).collect(), "{name}");
            } else {
                assert!(listed.contains(&*format!("oxshmem/{name}")), "{package}: {name}");
                assert!(
                    table.with_needs(needs).is_subset(&table.with_needs([name])),
                    "{package}: {name}"
                );
            }
        }
    }
}

/// rocSHMEM's build switches.
const SWITCHES: &str = "PROFILE BUILD_DEBUG_TRACE_HOST BUILD_DEBUG_TRACE_DEVICE BUILD_DEBUG_DEVICE \
    USE_RO USE_IPC USE_GDA USE_SDMA USE_THREADS USE_SHARED_CTX USE_WF_COAL USE_HEAP_DEVICE_FINEGRAIN \
    USE_HEAP_DEVICE_UNCACHED USE_HEAP_DEVICE_COARSEGRAIN USE_HEAP_DEVICE_VMM_POSIX \
    USE_HEAP_DEVICE_VMM_FABRIC USE_FUNC_CALL USE_HDP_FLUSH USE_HDP_FLUSH_HOST_SIDE GDA_IONIC GDA_BNXT \
    GDA_MLX5 USE_SINGLE_NODE";

#[test]
fn each_of_rocshmems_switches_is_the_feature_of_its_name() {
    let feature = |define: &str| {
        let name = define.replace("USE_", "").replace("BUILD_", "").replace("HEAP_DEVICE", "HEAP");
        name.to_lowercase().replace('_', "-")
    };
    let table = Table::read().unwrap();
    let found: BTreeSet<_> =
        table.defines().map(|(name, define)| (name.to_owned(), define)).collect();
    assert_eq!(found, SWITCHES.split(' ').map(|define| (feature(define), define)).collect());
}

#[test]
fn crates_depend_only_on_rows_above_their_own() {
    let page = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Folder")).skip(2);
    let cells = rows.map_while(|line| line.split('|').nth(1)).enumerate();
    let folders: Vec<_> = cells
        .flat_map(|(row, cell)| {
            cell.split('`').skip(1).step_by(2).map(move |it| (it.trim_end_matches("/*"), row))
        })
        .collect();
    let row_of = |path: &Value| {
        let path = Path::new(path.as_str()?).strip_prefix(root()).unwrap();
        let matching = folders.iter().filter(|(folder, _)| path.starts_with(folder));
        Some(
            matching
                .max_by_key(|(folder, _)| folder.len())
                .unwrap_or_else(|| panic!("{path:?} has no row"))
                .1,
        )
    };
    let mut checked = 0;
    for package in packages() {
        let own = row_of(&package["manifest_path"]).unwrap();
        for needed in
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev")
        {
            let Some(row) = row_of(&needed["path"]) else { continue };
            assert!(row <= own, "{} depends on {}", package["name"], needed["name"]);
            checked += 1;
        }
    }
    assert!(checked > 50);
}
