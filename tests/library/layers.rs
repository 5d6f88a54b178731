//! The shape of the source, as `ARCHITECTURE.md` promises it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 14] = [
    "base",
    "model",
    "conversation",
    "budget",
    "team",
    "report",
    "journal",
    "routing",
    "plan",
    "observe",
    "effects",
    "flow",
    "api",
    "internal",
];

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("crates")
}

/// Each Rust file under a folder, with its text less the comment lines.
fn code_under(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(code_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code: Vec<_> = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect();
            files.push((path, code.join("\n")));
        }
    }
    files
}

fn code_of(layer: &str) -> Vec<(PathBuf, String)> {
    code_under(&crates().join("runtime/src").join(layer))
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .next()
        .unwrap()
}

#[test]
fn the_runtime_is_made_of_its_layers_alone() {
    let entries = fs::read_dir(crates().join("runtime/src")).unwrap();
    let found: BTreeSet<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();

    let expected: BTreeSet<_> = LAYERS
        .into_iter()
        .chain(["lib.rs"])
        .map(String::from)
        .collect();
    assert_eq!(found, expected);
}

#[test]
fn a_layer_imports_only_from_those_above_it() {
    for (position, layer) in LAYERS.into_iter().enumerate() {
        for (path, code) in code_of(layer) {
            for after in code.split("crate::").skip(1) {
                let imported = first_word(after);
                assert!(
                    LAYERS[..=position].contains(&imported),
                    "{path:?} imports `{imported}`"
                );
                assert_ne!((layer, imported), ("flow", "journal"), "in {path:?}");
            }

            // `super` must not be a way round to the crate's root.
            let is_top = path.ends_with(format!("{layer}/mod.rs"));
            let way_out = if is_top {
                "\nuse super::"
            } else {
                "super::super::"
            };
            assert!(!code.contains(way_out), "{path:?} has {way_out:?}");
        }
    }
}

#[test]
fn only_effects_takes_a_key_takes_a_hold_or_has_the_journal() {
    // What does each, and the layer that defines it.
    let doors = [
        (".following()", "base"),
        (".reserve(", "budget"),
        ("Journal", "journal"),
        ("Lease", "journal"),
    ];

    for (door, home) in doors {
        let has_door = |layer: &&str| code_of(layer).iter().any(|(_, code)| code.contains(door));
        let users: Vec<_> = LAYERS
            .into_iter()
            .filter(has_door)
            .filter(|&layer| layer != home)
            .collect();

        // A store implements the lease, and only the journal holds one.
        let allowed = if door == "Lease" {
            "internal"
        } else {
            "effects"
        };
        assert_eq!(users, [allowed], "the layers that have `{door}`");
    }
}

#[test]
fn no_type_has_its_methods_in_more_than_four_files() {
    for entry in fs::read_dir(crates()).unwrap() {
        let mut files_by_type: BTreeMap<String, BTreeSet<PathBuf>> = BTreeMap::new();
        for (path, code) in code_under(&entry.unwrap().path().join("src")) {
            for line in code
                .lines()
                .filter(|line| line.starts_with("impl") && !line.contains(" for "))
            {
                let after_generics = match line.strip_prefix("impl ") {
                    Some(rest) => rest,
                    None => line.split_once("> ").map_or("", |(_, rest)| rest),
                };
                let files = files_by_type
                    .entry(first_word(after_generics).into())
                    .or_default();
                files.insert(path.clone());
            }
        }
        for (name, files) in files_by_type {
            assert!(files.len() <= 4, "`{name}` has methods in {files:#?}");
        }
    }
}
