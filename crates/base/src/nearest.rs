//! Suggests what an unknown name may have meant.

use crate::error::choices;
use crate::sort::ColdSort;

/// Longer names are not compared, which bounds the work for each.
const LONGEST: usize = 256;
const MOST_SUGGESTIONS: usize = 3;

/// How many edits make `name` of `candidate`, if that is few enough for a slip. Both are in lower case. A name without its
/// first scopes is one edit away.
fn distance(name: &str, candidate: &str) -> Option<usize> {
    if candidate.strip_suffix(name).is_some_and(|scopes| scopes.ends_with('/')) {
        return Some(1);
    }
    let most = name.len().div_ceil(4).min(4);
    let is_comparable = name.len() <= LONGEST && name.len().abs_diff(candidate.len()) <= most;
    is_comparable.then(|| strsim::osa_distance(name, candidate)).filter(|&edits| edits <= most && edits < name.len())
}

/// The end of a message about the unknown `name`: the nearest of `candidates` in brackets, or nothing if none is near.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().filter_map(|it| Some((distance(&name, &it.to_lowercase())?, it)));
    let mut near: Vec<(usize, &str)> = scored.collect();
    near.cold_sort();
    near.dedup();
    let Some(&(least, _)) = near.first() else { return String::new() };
    let best = near.iter().take_while(|(edits, _)| *edits <= least + 1).take(MOST_SUGGESTIONS);
    format!(" (nearest: {})", choices(best.map(|(_, candidate)| candidate)))
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn slips_and_missing_scopes_are_near_and_other_names_are_not() {
        let names = ["MatMul", "Mul", "x", "model/dense/Tanh"];
        assert_eq!(nearest("matmul", names), " (nearest: \"MatMul\")");
        assert_eq!(nearest("Mlu", names), " (nearest: \"Mul\")");
        assert_eq!(nearest("dense/Tanh", names), " (nearest: \"model/dense/Tanh\")");
        assert_eq!([nearest("y", names), nearest("Frobnicate", names), nearest("", names)], ["", "", ""]);
    }
}
