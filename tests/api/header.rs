use std::path::Path;

#[test]
fn the_checked_in_header_is_current() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/graphstate.h"));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include/graphstate.h");
    crate::support::assert_current(&path, generated);
}
