//! Each module imports only those that `lib.rs` declares before it.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")].into_iter().filter(|file| file.exists()).collect(),
    }
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// The first name of each path from the crate's root, in code that is neither a comment nor a test.
fn roots(source: &str) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code: String = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let paths = code.split("crate::").skip(1).flat_map(|path| match path.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap_or_default().split(',').collect(),
        None => vec![path],
    });
    paths.map(|path| first_word(path).into()).collect()
}

#[test]
fn imports_point_one_way() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = std::fs::read_to_string(folder.join("lib.rs")).unwrap();
    let declared =
        root.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let modules: Vec<&str> = declared.map(first_word).collect();
    // A name that the root re-exports belongs to the module that it comes from.
    let owner = |name: &str| {
        let mut exports = root.lines().filter_map(|line| line.strip_prefix("pub use "));
        let export = exports.find(|export| export.split([':', '{', ',']).any(|item| first_word(item) == name));
        modules
            .iter()
            .position(|module| *module == export.filter(|_| !modules.contains(&name)).map_or(name, first_word))
    };
    let (mut backwards, mut seen) = (Vec::new(), 0);
    for (position, module) in modules.iter().enumerate() {
        for file in sources(&folder.join(module)).iter().filter(|file| !file.ends_with("tests.rs")) {
            for name in roots(&std::fs::read_to_string(file).unwrap()) {
                seen += 1;
                if owner(&name).is_none_or(|owner| owner > position) {
                    backwards.push(format!("{} imports {name}", file.display()));
                }
            }
        }
    }
    assert!(seen > 50 && backwards.is_empty(), "{backwards:#?}");
}
