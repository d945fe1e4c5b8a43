//! Each function of the header has a wrapper in each binding, or a reason in bindings/unwrapped.txt.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Each binding's name, the folder of its wrappers, their extension, and what begins a line of comment.
const BINDINGS: [(&str, &str, &str, &[&str]); 3] = [
    ("cpp", "include/graphstate", "hpp", &["//"]),
    ("java", "bindings/java/src/main/java/org/graphstate", "java", &["//", "/*", "*"]),
    ("python", "bindings/python/src/graphstate", "py", &["#", "\"\"\""]),
];

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
}

/// The words of a binding's code.
fn used(folder: &str, extension: &str, comments: &[&str]) -> BTreeSet<String> {
    let paths = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(|it| it.unwrap().path());
    let code: String = paths.filter(|path| path.extension().is_some_and(|it| it == extension)).map(read).collect();
    let lines = code.lines().filter(|line| !comments.iter().any(|start| line.trim_start().starts_with(start)));
    lines.flat_map(words).map(String::from).collect()
}

/// The functions that have a reason to have no wrapper in `binding`.
fn excused<'a>(reasons: &'a str, binding: &str) -> BTreeSet<&'a str> {
    let mut functions = BTreeSet::new();
    for paragraph in reasons.split("\n\n").filter(|paragraph| !paragraph.starts_with('#')) {
        let (heading, listed) = paragraph.split_once('\n').unwrap();
        let (bindings, reason) = heading.split_once(": ").unwrap();
        assert!(!reason.is_empty());
        if words(bindings).any(|it| it == binding) {
            functions.extend(listed.split_whitespace());
        }
    }
    functions
}

#[test]
fn each_function_has_a_wrapper_or_a_reason() {
    let (header, reasons) = (read("include/graphstate.h"), read("bindings/unwrapped.txt").replace('\r', ""));
    let declarations = header.lines().filter(|line| line.starts_with("gs_status ") || line.starts_with("const char *"));
    let functions: BTreeSet<_> = declarations.filter_map(|line| words(line.split_once('(')?.0).last()).collect();
    assert!(functions.contains("gs_plan_run") && functions.contains("gs_version"));
    for (binding, folder, extension, comments) in BINDINGS {
        let used = used(folder, extension, comments);
        let unwrapped: BTreeSet<_> = functions.iter().copied().filter(|&name| !used.contains(name)).collect();
        let excused = excused(&reasons, binding);
        let (lacking, stale) = (&unwrapped - &excused, &excused - &unwrapped);
        assert!(lacking.is_empty(), "{binding} has no wrapper, and bindings/unwrapped.txt no reason, for {lacking:?}");
        assert!(stale.is_empty(), "bindings/unwrapped.txt lists {stale:?}, which {binding} wraps or the header lacks");
    }
}
