//! Each layer of the node imports only from those below it, so there is no circle either.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

fn files_in(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| files_in(&entry.unwrap().path())).collect()
    } else {
        Vec::from_iter(path.extension().filter(|it| *it == "rs").map(|_| path.to_owned()))
    }
}

/// What `source`, which is `depth` modules below the crate's root, names outside `allowed`.
fn trespasses(source: &str, depth: usize, allowed: &[&str]) -> Vec<String> {
    let is_inline = |before: &str| before.contains("\nmod tests {");
    let absolute = source.match_indices("crate::").filter(|(at, _)| {
        let mut name = source[at + "crate::".len()..].split(|it: char| !it.is_alphanumeric());
        !allowed.contains(&name.next().unwrap())
    });
    let to_root = "super::".repeat(depth);
    let relative = source.match_indices(&to_root).filter(|(at, _)| {
        !is_inline(&source[..*at]) || source[at + to_root.len()..].starts_with("super")
    });
    absolute
        .chain(relative)
        .map(|(at, _)| source[at..].lines().next().unwrap().to_owned())
        .collect()
}

#[test]
fn no_import_points_upward() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(src.join("lib.rs")).unwrap();
    let layers: Vec<&str> =
        lib.lines().filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert_eq!((layers[0], layers[layers.len() - 1]), ("model", "node"));

    for (height, layer) in layers.iter().enumerate() {
        for file in files_in(&src.join(layer)) {
            let depth = file.strip_prefix(&src).unwrap().iter().count()
                - usize::from(file.ends_with("mod.rs"));
            let found = trespasses(&fs::read_to_string(&file).unwrap(), depth, &layers[..=height]);
            assert_eq!(found, [""; 0], "in {}", file.display());
        }
    }
}

#[test]
fn every_way_of_reaching_upward_is_caught() {
    for source in [
        "use crate::node::Node;",
        "use crate::{Node};",
        "crate::Node::open()",
        "use super::super::node;",
    ] {
        assert_eq!(trespasses(source, 2, &["model"]).len(), 1, "{source}");
    }
    assert_eq!(trespasses("use crate::model::Row; use super::Table;", 2, &["model"]), [""; 0]);
}
