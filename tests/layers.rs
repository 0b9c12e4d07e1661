//! Checks that the modules of `src/` import each other in one direction, as `docs/architecture.md`
//! describes.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as the test would")]

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// A module may import from its own row, and from the rows above it in this list.
const LAYERS: &[&[&str]] = &[
    &["failpoint", "meter", "options", "proof", "secrets", "workers"],
    &["state"],
    &["listing", "pipeline"],
    &["replication"],
    &["engine"],
    &["tables"],
    &["mutation"],
    &["watch"],
    &["consumer", "projection"],
    &["logs", "offload", "signing", "upkeep"],
    &["audit", "catalog", "store"],
    &["internal", "lib"],
];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn source_files(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| source_files(&entry.unwrap().path())).collect()
}

/// Returns the names that follow `crate::` in code, also inside `crate::{...}`.
fn imported_names(source: &str) -> BTreeSet<String> {
    let code: String = source.lines().filter(|it| !it.trim_start().starts_with("//")).collect();
    let first_word = |text: &str| -> String {
        text.trim_start().chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect()
    };
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        names.insert(first_word(path));
        let mut depth = 0;
        for (position, character) in path.char_indices() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                _ => {}
            }
            if depth <= 0 {
                break;
            }
            if depth == 1 && matches!(character, '{' | ',') {
                names.insert(first_word(&path[position + 1..]));
            }
        }
    }
    names.remove("");
    names
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "use crate::{\n a::{b, c},\n D,\n};\n// crate::e\nfn f() { crate::g::h(1, i) }";
    assert_eq!(Vec::from_iter(imported_names(source)), ["D", "a", "g"]);
}

#[test]
fn no_module_imports_from_a_higher_layer_or_from_the_crate_root() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for file in source_files(&src) {
        let relative = file.strip_prefix(&src).unwrap();
        // A unit test may open a whole store.
        if relative.ends_with("tests.rs") {
            continue;
        }
        let module = Path::new(relative.iter().next().unwrap()).file_stem().unwrap();
        let own_layer = layer_of(module.to_str().unwrap()).expect("every module has a layer");
        for name in imported_names(&fs::read_to_string(&file).unwrap()) {
            if layer_of(&name).is_none_or(|layer| layer > own_layer) {
                violations.push(format!("{} imports crate::{name}", relative.display()));
            }
        }
    }
    assert_eq!(violations, Vec::<String>::new());
}
