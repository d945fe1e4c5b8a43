//! Writes a table of the C API from its header, so that the `calls` target reaches every function.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const HEADER: &str = "../include/graphstate.h";

fn main() {
    println!("cargo::rerun-if-changed={HEADER}");
    let (header, mut table) = (fs::read_to_string(HEADER).unwrap(), String::from("&["));
    for declaration in header.split("\ngs_status ").skip(1) {
        let (name, params) = declaration.split_once(");").unwrap().0.split_once('(').unwrap();
        let (mut types, mut args) = (String::new(), String::new());
        for param in params.split(',').filter(|param| *param != "void") {
            let param = param.replace("struct ", "");
            let (ty, name) = param.split_at(param.rfind([' ', '*']).unwrap() + 1);
            let (rust, value) = match ty.trim() {
                "float" => ("f32", "draw.float() as f32".into()),
                "double" => ("f64", "draw.float()".into()),
                "int32_t" => ("i32", format!("draw.integer({name:?}) as i32")),
                ty => ("i64", format!("draw.argument({ty:?}, {name:?})")),
            };
            write!(types, "_: {rust},").unwrap();
            write!(args, "{value},").unwrap();
        }
        let call = format!("unsafe extern \"C\" {{ fn {name}({types}) -> i32; }} unsafe {{ {name}({args}) }}");
        writeln!(table, "({name:?}, |draw| {{ _ = &draw; {call} }}),").unwrap();
    }
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("calls.rs"), table + "]").unwrap();
}
