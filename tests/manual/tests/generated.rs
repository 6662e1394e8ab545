//! The tables that come from the code. `UPDATE_EXPECT=1 cargo test -p oxshmem-manual` rewrites them.

use expect_test::expect_file;
use oxshmem::{features, settings};

const MARK: &str =
    "<!-- Generated from here on: UPDATE_EXPECT=1 cargo test -p oxshmem-manual -->\n";

fn check(page: &str, heads: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let by_hand = text.split_once(MARK).unwrap().0;
    let rows: String = rows.map(|row| format!("| {} |\n", row.join(" | "))).collect();
    let (heads, rule) = (heads.join(" | "), "---|".repeat(heads.len()));
    expect_file![path].assert_eq(&format!("{by_hand}{MARK}\n| {heads} |\n|{rule}\n{rows}"));
}

fn code(names: &[&str], between: &str) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(between)
}

#[test]
fn the_features_page_is_current() {
    let rows = features::TABLE.iter().map(|it| {
        let default = if it.is_default { "On" } else { "" };
        vec![
            code(&[it.name], ""),
            default.into(),
            it.help.into(),
            code(it.needs, ", "),
            code(it.define.as_slice(), ""),
        ]
    });
    check("features.md", &["Feature", "Default", "Effect", "Brings", "Define"], rows);
}

#[test]
fn the_settings_page_is_current() {
    let rows = settings::TABLE.iter().map(|it| {
        vec![code(it.names, "<br>"), it.help.into(), it.expected.into(), it.default.into()]
    });
    check("settings.md", &["Variable", "Effect", "Takes", "Default"], rows);
}
