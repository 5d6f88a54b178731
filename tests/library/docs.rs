//! The manual's topologies are valid and its links lead somewhere. Its Rust is compiled as doc tests.

use std::path::{Path, PathBuf};

use handoff::config::TopologyFile;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = manual
        .chain([root.join("README.md")])
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// What stands between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open)
        .skip(1)
        .map(move |rest| rest.split(close).next().unwrap())
}

#[test]
fn every_topology_in_the_manual_passes_check() {
    let mut checked = 0;
    for (path, text) in pages() {
        for block in between(&text, "```yaml\n", "```") {
            // The default embedder is not in every build.
            let embedder = if block.contains("router:") {
                "embedder: openai-chat:any"
            } else {
                ""
            };
            let outcome = TopologyFile::parse(&path, &format!("{block}{embedder}"))
                .and_then(|file| file.check(4000));
            outcome.unwrap_or_else(|error| panic!("{error}"));
            checked += 1;
        }
    }
    assert!(checked >= 5, "only {checked} were found");
}

#[test]
fn every_link_in_the_manual_leads_to_a_file_and_a_heading() {
    for (path, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            assert!(target.exists(), "{} links to {link}", path.display());
            if !anchor.is_empty() {
                let headings = std::fs::read_to_string(target)
                    .unwrap()
                    .to_lowercase()
                    .replace(' ', "-");
                assert!(
                    headings.contains(&format!("#-{anchor}\n")),
                    "{} links to {link}",
                    path.display()
                );
            }
        }
    }
}
